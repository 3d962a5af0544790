"""macOS's sandbox, the one behind `sandbox-exec`. It can only deny."""

import ctypes
import socket

from devicelab.sandbox.layout import Layout
from devicelab.sandbox.working_copy import move_to_working_copy

PROFILE = b"""
(version 1)
(allow default)
(deny file-write* network-outbound)
(allow file-write* (subpath (param "SCRATCH")) (subpath (param "SHARED")) (subpath "/dev"))
(allow network-outbound (remote tcp (param "PROXY")) (subpath (param "SHARED")))
"""


def enter(layout: Layout) -> socket.socket:
    """Return the socket on which the proxy is to listen."""
    move_to_working_copy(layout)
    listener = socket.create_server(("127.0.0.1", 0))
    proxy = f"localhost:{listener.getsockname()[1]}".encode()
    words = (b"SCRATCH", bytes(layout.scratch), b"SHARED", bytes(layout.shared), b"PROXY", proxy, None)
    parameters, error = (ctypes.c_char_p * len(words))(*words), ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init_with_parameters(PROFILE, ctypes.c_uint64(0), parameters, ctypes.byref(error)):
        raise OSError((error.value or b"it was refused").decode(errors="replace"))
    return listener
