"""Return the same vector for each document, without memory that grows far faster than the vectors do."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import devicelab as lab
from devicelab.lesson.exercise_file import Edits
from devicelab.lesson.feedback import Feedback

if TYPE_CHECKING:
    from torch import Tensor

Encoder = Callable[["Tensor"], "Tensor"]

HINTS = (
    "No graph is recorded here. Each batch leaves behind as much as all of `hidden`. What could still refer to it?",
    "Compare `summary.nbytes` with `summary.untyped_storage().nbytes()`, the memory that it keeps alive.",
    "A slice is a view, which shares the whole tensor's memory, and so does its `detach()`. Keep a copy.",
)

BATCHES, DOCUMENTS, TOKENS, WIDTH = 30, 16, 256, 256
VECTORS_MIB = DOCUMENTS * WIDTH * 4 / 2**20  # of one batch, in float32
MAX_MIB_PER_BATCH = 1.0  # a quarter of one batch's hidden states, and far more than its vectors
TOLERANCE = 1e-5  # for float32 values below 1


def starter(encoder: Encoder, batches: "Tensor") -> "Tensor":
    import torch

    vectors = []
    with torch.no_grad():
        for tokens in batches:
            hidden = encoder(tokens)
            hidden = torch.tanh(hidden)
            summary = hidden[:, 0]
            vectors.append(summary.detach())
    return torch.cat(vectors)


def solution(encoder: Encoder, batches: "Tensor") -> "Tensor":
    import torch

    vectors = []
    with torch.no_grad():
        for tokens in batches:
            hidden = encoder(tokens)
            hidden = torch.tanh(hidden)
            summary = hidden[:, 0]
            vectors.append(summary.clone())
    return torch.cat(vectors)


def right_slice_first(encoder: Encoder, batches: "Tensor") -> "Tensor":
    import torch

    vectors = []
    with torch.no_grad():
        for tokens in batches:
            hidden = encoder(tokens)
            vectors.append(torch.tanh(hidden[:, 0]))
    return torch.cat(vectors)


right_python_lists = Edits(
    {
        "vectors.append(summary.clone())": "vectors.extend(summary.tolist())",
        "torch.cat(vectors)": "torch.tensor(vectors)",
    },
    base="solution",
)
wrong = Edits({"summary.detach())": "summary.cpu())\n            del hidden, summary"})
wrong_copies_the_whole = Edits({"hidden[:, 0]": "hidden.clone()[:, 0]"})
wrong_other_vectors = Edits({"hidden[:, 0]": "hidden.mean(dim=1)"})
wrong_all_at_once = Edits(
    {"tokens in batches": "tokens in [batches.flatten(end_dim=1)]"}, base="solution"
)


def embed_all(answer: Callable[..., object]) -> bool:
    """Return whether the vectors are right. Each call of the encoder is a stage."""
    import torch

    layer = torch.nn.Embedding(num_embeddings=1000, embedding_dim=WIDTH)
    batches = torch.randint(high=1000, size=(BATCHES, DOCUMENTS, TOKENS))

    def in_context(tokens: "Tensor") -> "Tensor":
        """As in a real encoder, each token's state depends on the whole document."""
        states: Tensor = layer(tokens)
        return states + states.mean(dim=1, keepdim=True)

    def encoder(tokens: "Tensor") -> "Tensor":
        with lab.stage("step"):
            return in_context(tokens)

    with torch.no_grad():
        expected = torch.cat([torch.tanh(in_context(tokens)[:, 0]) for tokens in batches])

    got = answer(encoder, batches)
    if not isinstance(got, torch.Tensor) or (got.shape, got.dtype) != (
        expected.shape,
        expected.dtype,
    ):
        return False
    return torch.allclose(got, expected, atol=TOLERANCE)


def check(answer: Callable[..., object]) -> Feedback:
    # With this threshold glibc gives a freed tensor back at once, so that whatever grows is really held.
    run = lab.fresh(embed_all, answer, env={"MALLOC_MMAP_THRESHOLD_": 65536})
    if not run.value:
        return Feedback(
            False, "It no longer returns the same tensor, with one vector for each document."
        )
    readings = [
        stage.memory_mib for name, stage in run.items() if name.partition(" (")[0] == "step"
    ]
    if len(readings) < BATCHES:
        text = f"It encoded {BATCHES} batches in fewer calls ({len(readings)}), which takes more memory at once."
        return Feedback(False, text)
    calls_per_batch = len(readings) / BATCHES
    mib_per_batch = max(lab.growth(readings).mib_per_step * calls_per_batch, 0)
    bars = {
        "growth": mib_per_batch,
        "allowed": MAX_MIB_PER_BATCH,
        "the vectors themselves": VECTORS_MIB,
    }
    if mib_per_batch > MAX_MIB_PER_BATCH:
        text = (
            f"The vectors are right, but memory grows by {mib_per_batch:.1f} MiB with each batch."
        )
        return Feedback(False, text, bars, "MiB a batch")
    return Feedback(True, "The vectors are right, and little else is kept.", bars, "MiB a batch")
