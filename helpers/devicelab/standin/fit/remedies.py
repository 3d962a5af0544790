"""Estimate the peak after each remedy, by scaling the uses that it would shrink and finding the highest moment again.

So a remedy that only uncovers a second peak, as a smaller batch uncovers the optimizer's, is not oversold.
"""

from collections import Counter
from collections.abc import Callable

from devicelab.standin.consumers.history import UPDATE, Life, mib_at_each_tick, mib_of

PIECES = 4  # of a batch
MIXED_SHARE = 0.65  # of the activations: norms, softmax and the loss stay in float32
CHECKPOINTED_SHARE = 0.2  # of the layers' activations: their inputs, and all of one layer
MIN_LAYERS = 4  # activations of one kind that are alive together, before they count as a stack of layers
MIN_SCORES_LENGTH = 128  # a smaller square softmax is hardly attention worth fusing
ADAPTER_SHARE = 0.02  # of the weights that are still trained
BYTES_AT_8_BITS = 1
BYTES_AT_4_BITS = 0.6  # with their scales, and the layers that are left alone

Scale = Callable[[Life], float]


def peaks_mib(lives: list[Life], at_peak: list[Life]) -> dict[str, float]:
    """For each remedy that applies, by its cause in findings.toml."""
    trains = any(life.in_backward for life in lives)
    scales = _for_training(lives, at_peak) if trains else _for_inference(lives, at_peak)
    scores = {life.tensor.shape[-2:] for life in lives if _is_attention_softmax(life)}
    scales["unfused-attention"] = _activations(
        0, lambda life: len(life.tensor.shape) > 2 and life.tensor.shape[-2:] in scores
    )
    peaks = {cause: float(mib_at_each_tick(lives, scale).max()) for cause, scale in scales.items()}
    if trains:  # with accumulation, the gradients are there all the time
        gradients = mib_of("gradients", lives)
        smaller = mib_at_each_tick(lives, _activations(1 / PIECES)) - gradients
        peaks["large-batch"] = float(smaller.max() + gradients.max())
    return peaks


def _for_training(lives: list[Life], at_peak: list[Life]) -> dict[str, Scale]:
    def is_training_state(life: Life) -> bool:
        return life.part in ("gradients", "optimizer") or life.op == UPDATE

    def leaner_state(life: Life) -> float:
        return BYTES_AT_8_BITS / life.tensor.element_bytes if life.part == "optimizer" else life.op != UPDATE

    def mixed(life: Life) -> float:
        if life.part == "weights":
            return 1.5  # with their 16-bit copies
        return MIXED_SHARE if life.part == "activations" else 1

    scales: dict[str, Scale] = {
        "optimizer-temporaries": lambda life: life.op != UPDATE or life.part == "optimizer",
        "all-weights-trained": lambda life: ADAPTER_SHARE if is_training_state(life) else 1,
        "large-weights": _quantized,
    }
    if any(life.part == "optimizer" for life in lives):
        scales["large-optimizer-state"] = leaner_state
    if not any(life.tensor.dtype in ("float16", "bfloat16") for life in lives):
        scales["float32-training"] = mixed
    if not any(life.in_backward and life.with_autograd for life in lives):  # which would be a recomputation
        scales["all-activations-kept"] = _activations(CHECKPOINTED_SHARE, _in_a_stack_of_layers(at_peak))
    trained = mib_of("gradients", lives).max()
    weights = mib_of("weights", lives).max()
    del scales["large-weights" if trained > weights / 2 else "all-weights-trained"]  # only frozen ones can be quantized
    return scales


def _for_inference(lives: list[Life], at_peak: list[Life]) -> dict[str, Scale]:
    stacked = _in_a_stack_of_layers(at_peak)
    scales = {
        "large-inference-batch": _activations(1 / PIECES),
        "large-weights": _quantized,
        "graph-in-inference": _activations(0, lambda life: life.with_autograd and stacked(life)),
    }
    if any(
        life.part == "weights" and life.tensor.dtype == "float32" and len(life.tensor.shape) > 1 for life in at_peak
    ):
        scales["float32-inference"] = lambda life: 0.5 if life.tensor.dtype == "float32" else 1
    return scales


def _activations(share: float, which: Callable[[Life], bool] = lambda life: True) -> Scale:
    return lambda life: share if life.part == "activations" and which(life) else 1


def _in_a_stack_of_layers(at_peak: list[Life]) -> Callable[[Life], bool]:
    counts = Counter((life.op, life.tensor.shape) for life in at_peak)
    return lambda life: not life.in_backward and counts[life.op, life.tensor.shape] >= MIN_LAYERS


def _is_attention_softmax(life: Life) -> bool:
    is_square = len(life.tensor.shape) > 2 and life.tensor.shape[-1] == life.tensor.shape[-2] >= MIN_SCORES_LENGTH
    return is_square and life.op in ("_softmax", "_safe_softmax")


def _quantized(life: Life) -> float:
    return BYTES_AT_4_BITS / life.tensor.element_bytes if life.part == "weights" else 1
