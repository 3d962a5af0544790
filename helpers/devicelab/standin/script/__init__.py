"""Run a user's PyTorch script, unmodified, under an observer. `syncs` and `fit` each supply one."""
