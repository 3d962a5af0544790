"""Widgets and their output, kept working through a reloaded page or a lost kernel by the scripts in scripts/."""

import os
import uuid
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from devicelab.display.output_area import OutputArea
from devicelab.display.render import macros
from devicelab.display.shell import JUPYTER_SERVER_VARIABLE, notebook_shell

CSS_CLASS = "devicelab-controls"  # the styles in blocks.html look for it


class _WithoutKernel:
    def __init__(self, text: str) -> None:
        self._text = text

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, Any]:
        return {"text/html": str(macros().without_kernel(self._text)), "text/plain": self._text}


class Controls:
    """Shows `widget` at once. While no kernel stands behind it, `without_kernel` says how to bring it back."""

    def __init__(self, widget: Any, without_kernel: str) -> None:
        from IPython.display import display

        widget.add_class(CSS_CLASS)
        # A viewer with no widgets shows the plain text, which would be the widget's repr.
        display(widget._repr_mimebundle_() | {"text/plain": ""}, raw=True)
        self._watcher = page_script("notice_shutdown")
        self._area = LastingArea()
        self.say_without_kernel(without_kernel)

    def say_without_kernel(self, text: str) -> None:
        self._area.show(_WithoutKernel(text))


class LastingArea(OutputArea):
    """For what a control changes long after its cell has run, even once the page has been reloaded.

    A page learns an output's display id only by seeing the output arrive, so a reloaded page ignores updates to it.
    Widgets do reconnect, but are not saved with the notebook. So each update also goes to a widget that is never
    shown, whose script writes it into the ordinary output.
    """

    def __init__(self) -> None:
        super().__init__()
        self._name, self._version = uuid.uuid4().hex, 0
        self._messenger = page_script("lasting_area")

    def _publish(self, data: dict[str, Any], metadata: dict[str, Any]) -> None:
        from jupyter_client.jsonutil import json_clean

        self._version += 1
        metadata = metadata | {"devicelab": {"area": self._name, "version": self._version}}
        super()._publish(data, metadata)
        if self._messenger:
            self._messenger.value = json_clean({"output_type": "display_data", "data": data, "metadata": metadata})


def page_script(name: str) -> Any:
    """A widget that runs scripts/NAME.js, which can read its `value`. None on other hosts, and in a light install."""
    if notebook_shell() is None or JUPYTER_SERVER_VARIABLE not in os.environ or find_spec("anywidget") is None:
        return None
    return _widget_class(name)()


@cache
def _widget_class(name: str) -> Any:
    import anywidget
    import traitlets

    class PageScript(anywidget.AnyWidget):
        _esm = (Path(__file__).parent / "scripts" / f"{name}.js").read_text(encoding="utf-8")
        value = traitlets.Dict().tag(sync=True)

    return PageScript
