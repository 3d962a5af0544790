"""What `fit` puts into each of the script's processes."""

import os
from collections.abc import Callable

from devicelab.sandbox.sandbox import TRACKERS_OFF
from devicelab.standin.adapter import switch
from devicelab.standin.consumers.history import History
from devicelab.standin.device import DEVICE
from devicelab.standin.events import EVENTS
from devicelab.standin.fit.summary import Usage, summarize
from devicelab.standin.script.process import ObservedProcess


def observe(process: ObservedProcess) -> Callable[[], Usage | None]:
    switch.play_card(process.job.card, shapes_only=True, can_fill=False)
    from devicelab.standin.adapter import checkpoints  # only now that PyTorch has been checked

    DEVICE.card_is_fixed = True
    checkpoints.save_safetensors_without_values()
    if process.job.sandbox:
        checkpoints.map_large_checkpoints()
    else:
        os.environ.update(TRACKERS_OFF)  # even so, nobody wants made-up losses on a dashboard

    def stop_if_it_only_predicts() -> None:
        if not (steps.has_optimizer or steps.has_begun):
            process.stop()

    history, steps = History(on_steady=stop_if_it_only_predicts), process.steps
    EVENTS.consumers.append(history)
    return lambda: summarize(history, steps.done, steps.has_optimizer) if history.pid == os.getpid() else None
