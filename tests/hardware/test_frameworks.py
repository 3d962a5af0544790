from devicelab.hardware.card import Card
from devicelab.hardware.frameworks import Framework, builds_without_cuda


def test_a_card_that_the_build_cannot_use_gets_the_command():
    cards = [Card("GeForce RTX 3060", "NVIDIA")]
    (found,) = builds_without_cuda([Framework("torch", "2.9", "CPU", None)], cards)
    assert "python run.py --gpu" in found.fix
    assert builds_without_cuda([Framework("torch", "2.9", "CUDA", "13.0")], cards) == []
