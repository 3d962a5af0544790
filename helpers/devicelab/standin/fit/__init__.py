"""Predict the GPU memory of a PyTorch program, by running it on the stand-in with shapes only."""
