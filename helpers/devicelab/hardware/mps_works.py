"""Whether PyTorch can really use Apple's GPU."""


def mps_works() -> bool:
    """Say whether PyTorch can compute on Apple's GPU, by trying it. This imports PyTorch, and starts that GPU.

    `torch.backends.mps.is_available()` is true in a virtual Mac too, such as GitHub's runners, where work then fails.
    """
    import torch

    if not torch.backends.mps.is_available():
        return False
    try:
        ones = torch.ones(2, 2, device="mps")
        return (ones @ ones).tolist() == [[2, 2], [2, 2]]
    except RuntimeError:
        return False
