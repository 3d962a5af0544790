"""What `fit` puts into each of the script's processes."""

import os
from collections.abc import Callable

from devicelab.standin.state import STAND_IN
from devicelab.standin.switch import play_card
from devicelab.tools.fit import checkpoints
from devicelab.tools.fit.history import History
from devicelab.tools.fit.summary import summarize
from devicelab.tools.fit.usage import Usage
from devicelab.tools.sandbox.sandbox import TRACKERS_OFF
from devicelab.tools.script.process import ObservedProcess


def observe(process: ObservedProcess) -> Callable[[], Usage | None]:
    history, steps = History(process.job.card), process.steps
    play_card(history, shapes_only=True)
    STAND_IN.card_is_fixed = True
    checkpoints.save_safetensors_without_values()
    if process.job.sandbox:
        checkpoints.map_large_checkpoints()
    else:
        os.environ.update(TRACKERS_OFF)  # even so, nobody wants made-up losses on a dashboard

    def stop_if_it_only_predicts() -> None:
        if not (steps.has_optimizer or steps.has_begun):
            process.stop()

    history.on_steady = stop_if_it_only_predicts
    steps.listeners.append(lambda moment, optimizer: history.mark(moment, optimizer, steps.done))
    return lambda: summarize(history, steps.done, steps.has_optimizer) if history.pid == os.getpid() else None
