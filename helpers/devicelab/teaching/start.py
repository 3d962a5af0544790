"""Give a learner their own copy of the lessons, and open JupyterLab there."""

import contextlib
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from devicelab.base.course import DEFAULT_COPY, FIRST_LESSON
from devicelab.base.errors import LabError
from devicelab.base.files import temporary_folder
from devicelab.experiment.keeper import Keeper
from devicelab.experiment.launcher import launch
from devicelab.teaching.copies import copy_lessons

# Defaults for JupyterLab. Without them, a link to the glossary opens its Markdown source in an editor.
JUPYTER_CONFIG = Path(__file__).parent / "jupyter_config"
LOAD_EXTENSION = "--ext=devicelab.lesson.ipython_extension"  # an argument for the kernel
SHUTDOWN_SECONDS = 10  # if we are killed, for JupyterLab to finish a save and to shut its kernels down


def start(folder: str | Path = DEFAULT_COPY, *jupyter_options: str) -> int:
    """Bring the lessons in `folder` up to date, and run JupyterLab there, on localhost. Return its exit status.

    A file that you have changed or run is never touched: its newer version is put beside it, as NAME.new.ipynb.
    `jupyter_options` are more arguments for JupyterLab, such as "--no-browser" or "--port=8890".
    """
    require("jupyterlab", "ipykernel")
    folder = Path(folder).expanduser().resolve()
    print(copy_lessons(folder), file=sys.stderr)
    print(f"Your lessons are in {folder}. Press Ctrl-C twice to stop.", file=sys.stderr)
    command = [sys.executable, "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{FIRST_LESSON}"]
    command += [f"--ServerApp.root_dir={folder}", "--ServerApp.ip=localhost", "--allow-root", *jupyter_options]
    with (
        temporary_folder() as scratch,
        Keeper(scratch, grace_seconds=SHUTDOWN_SECONDS) as keeper,
        launch(command, keeper, cwd=folder, env=_jupyter_environment(scratch)).process as server,
    ):
        signal.signal(signal.SIGTERM, lambda *_: server.terminate())
        while True:
            with contextlib.suppress(KeyboardInterrupt):  # JupyterLab hears Ctrl-C too, and asks before it stops
                return server.wait()


def _jupyter_environment(scratch: Path) -> dict[str, str]:
    """Variables under which the course's kernel, written to `scratch`, wins over any other that is called "python3"."""
    from ipykernel.kernelspec import write_kernel_spec

    write_kernel_spec(scratch / "kernels" / "python3", extra_arguments=[LOAD_EXTENSION])
    return os.environ | {
        "JUPYTER_PREFER_ENV_PATH": "1",  # our widgets' scripts, and not those from a `pip install --user`
        "JUPYTER_PATH": os.pathsep.join(filter(None, [str(scratch), os.getenv("JUPYTER_PATH")])),
        "JUPYTER_CONFIG_PATH": os.pathsep.join(filter(None, [os.getenv("JUPYTER_CONFIG_PATH"), str(JUPYTER_CONFIG)])),
    }


def require(*modules: str) -> None:
    """A light install of devicelab has the tools, but not what it takes to run notebooks."""
    missing = [name for name in modules if find_spec(name) is None]
    if missing:
        raise LabError(f"This needs {', '.join(missing)}. Install devicelab with its extra: devicelab[course]")
