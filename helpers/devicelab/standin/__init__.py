"""CUDA with no GPU, and the tools that run PyTorch code on it. This is the part that follows PyTorch's releases."""
