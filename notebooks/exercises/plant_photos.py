"""A case: training only the last layer takes as much GPU memory as training the whole model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import devicelab as lab
from devicelab.lesson.exercise_file import Edits, shared_check
from devicelab.lesson.feedback import Feedback

HINTS = (
    "`lab.fit(plant_photos, sandbox=False)` says what the peak is made of. Should a frozen model have that?",
    "After a step, look at `backbone[0].weight.grad`.",
    "A module has no `requires_grad`. Its parameters have, and Python lets you set any name on an object.",
)
LESSON = (
    "The backbone was never frozen, so every activation was kept for gradients that nobody used. "
    "The results were right all along, which is why no test caught it."
)
MAX_TIMES_THE_SOUND_PEAK = 1.5  # the starter's is over 3


def starter() -> list[float]:
    """Cause: ?"""
    import torch
    from torch import nn

    lab.use_gpu()
    torch.manual_seed(0)
    layers: list[Any] = [nn.Conv2d(3, 8, 3, padding=1)]
    for _ in range(8):
        layers += [nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 8, 1)]
    backbone: Any = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten()).cuda()
    backbone.eval()
    backbone.requires_grad = False
    head = nn.Linear(128, 5).cuda()
    optimizer = torch.optim.Adam(head.parameters(), lr=0.01)

    losses = []
    for _ in range(3):
        photos, species = torch.rand(32, 3, 96, 96).cuda(), torch.randint(5, (32,)).cuda()
        loss = nn.functional.cross_entropy(head(backbone(photos)), species)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


NAMED = {"Cause: ?": "Cause: needless gradients"}

solution = Edits(NAMED | {"requires_grad = False": "requires_grad_(False)"})
right_no_grad = Edits(NAMED | {"head(backbone(photos))": "head(torch.no_grad()(backbone)(photos))"})
wrong_only_named = Edits(NAMED)
wrong_detaches_too_late = Edits(NAMED | {"backbone(photos)": "backbone(photos).detach()"})
wrong_smaller_batch = Edits(NAMED | {"rand(32,": "rand(4,", "(32,)": "(4,)"})


def peak_mib(job: Callable[[], list[float]]) -> tuple[list[float], float]:
    import torch

    lab.use_gpu(stand_in=True)  # even beside a real GPU, so that all learners get the same check
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    losses = job()
    return losses, (torch.cuda.max_memory_allocated() - before) / 2**20


def check(answer: Callable[..., Any]) -> Feedback:
    return shared_check(Path(__file__).with_name("_case.py"))(
        answer,
        "plant_photos",
        LESSON,
        unit="MiB on the stand-in GPU",
        measure=peak_mib,
        # A job with no memory there has not used the GPU.
        is_mended=lambda figure, sound: 0 < figure < MAX_TIMES_THE_SOUND_PEAK * sound,
    )
