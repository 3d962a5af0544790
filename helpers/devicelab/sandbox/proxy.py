"""The script's only way to the network: an HTTP proxy that serves downloads, until the run has its first result."""

import base64
import contextlib
import http.client
import http.server
import selectors
import shutil
import socket
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from typing import Any

CHUNK_BYTES = 2**20
TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.05
ONE_HOP_HEADERS = ("connection", "proxy-connection", "keep-alive", "transfer-encoding")


class Proxy(http.server.ThreadingHTTPServer):
    """It serves from a thread, until `close`."""

    def __init__(self, listener: socket.socket, is_closed: Callable[[], bool]) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.is_closed = listener, is_closed
        self.refused_hosts: set[str] = set()
        threading.Thread(target=self.serve_forever, args=(POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        self.is_closed = lambda: True
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The script sees the connection break, and it alone knows whether that matters."""


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"
    error_message_format, error_content_type = "%(message)s", "text/plain"  # libraries quote it in their errors

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        self.close_connection = True
        self.address = urllib.parse.urlsplit(f"//{self.path}" if self.command == "CONNECT" else self.path)
        is_download = self.command in ("GET", "HEAD") and self.address.scheme == "http"
        if self.server.is_closed() or not (is_download or self.command == "CONNECT"):
            self._note_refusal()
            self.send_error(403, "Refused by devicelab's sandbox")
            return False
        return True

    def _note_refusal(self) -> None:
        self.server.refused_hosts.add(self.address.hostname or "the network")

    def do_GET(self) -> None:
        request = urllib.request.Request(self.path, headers=_lasting(self.headers), method=self.command)
        try:
            response = urllib.request.build_opener().open(request, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            self.send_response_only(response.status)
            self.send_header("Connection", "close")
            for name, value in _lasting(response.headers).items():
                self.send_header(name, value)
            if "Content-Length" in response.headers or self.command == "HEAD":
                self.end_headers()
                shutil.copyfileobj(response, self.wfile)
            else:
                self._send_in_chunks(response)

    def _send_in_chunks(self, response: Any) -> None:
        """Without the last chunk, the script knows that a download broke off."""
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while data := response.read(CHUNK_BYTES):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    do_HEAD = do_GET

    def do_CONNECT(self) -> None:
        """What goes through is encrypted, so it is stopped by when it is sent, and not by what it is."""
        with _connect(self.address.hostname or "", self.address.port or 443) as server:
            self.send_response_only(200)
            self.end_headers()
            with selectors.DefaultSelector() as selector:
                selector.register(self.connection, selectors.EVENT_READ, (self.connection, server))
                selector.register(server, selectors.EVENT_READ, (server, self.connection))
                while True:
                    source, target = selector.select()[0][0].data
                    data = source.recv(CHUNK_BYTES)
                    if not data:
                        return
                    if target is server and self.server.is_closed():  # asked after the read, so nothing late slips by
                        self._note_refusal()
                        return
                    target.sendall(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Standard error is the script's."""


def _lasting(headers: Any) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in ONE_HOP_HEADERS}


def _connect(host: str, port: int) -> contextlib.closing[socket.socket]:
    """Through the user's own proxy, if they have one."""
    own_proxy = urllib.request.getproxies().get("https")
    if not own_proxy or urllib.request.proxy_bypass(host):
        return contextlib.closing(socket.create_connection((host, port), TIMEOUT_SECONDS))
    address, headers = urllib.parse.urlsplit(own_proxy if "//" in own_proxy else f"//{own_proxy}"), {}
    if address.username:
        login = urllib.parse.unquote_to_bytes(f"{address.username}:{address.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    connection = http.client.HTTPConnection(address.hostname or "", address.port, timeout=TIMEOUT_SECONDS)
    connection.set_tunnel(host, port, headers)
    connection.connect()
    return contextlib.closing(connection.sock)
