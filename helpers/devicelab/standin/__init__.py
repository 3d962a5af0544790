"""CUDA with no GPU, and the tools that run PyTorch code on it. This is the part that follows PyTorch's releases.

    script -> adapter/ -> events.py -> consumers/ -> fit/, syncs/

docs/architecture.md has the design, and docs/stand-in-gpu.md the limits.
"""
