"""The first process of a sandbox. It enters, tries what is forbidden, and waits for leave to become the command."""

import contextlib
import importlib
import os
import socket
import sys
from pathlib import Path

from devicelab.sandbox.layout import Layout


def main(mechanism: str, folder: str, descriptor: str, canary_port: str, *command: str) -> None:
    layout = Layout(Path(folder))
    with socket.socket(fileno=int(descriptor)) as channel:
        try:
            listener = importlib.import_module(f"devicelab.sandbox.{mechanism}").enter(layout)
        except OSError as error:
            channel.sendall(str(error).encode(errors="replace"))
            return
        _try_the_forbidden(layout, int(canary_port))
        socket.send_fds(channel, [b"entered"], [listener.fileno()])
        if not channel.recv(1):
            return
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        os.environ.pop(name, None)
        os.environ.pop(name.upper(), None)
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        os.environ[name] = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.execv(command[0], command)


def _try_the_forbidden(layout: Layout, canary_port: int) -> None:
    """These are bare system calls, as from C. In an overlay they succeed, so only those outside can judge them."""
    canary = layout.canary
    attempts = (
        lambda: os.write(os.open(canary, os.O_WRONLY | os.O_APPEND), b"changed"),
        lambda: os.truncate(canary, 0),
        lambda: os.chmod(canary, 0o400),
        lambda: os.utime(canary, (0, 0)),
        lambda: os.link(canary, layout.shared / "canary"),
        lambda: os.mkdir(canary.with_name("new")),
        lambda: os.unlink(canary),
        lambda: socket.create_connection(("127.0.0.1", canary_port), timeout=1).close(),
    )
    for attempt in attempts:
        with contextlib.suppress(OSError):
            attempt()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
