"""Find the lines of a PyTorch program that make the host wait for the GPU."""
