"""Turn what a PyTorch program does into events. No other code knows PyTorch's private names."""
