"""Runs the replay UI on loopback."""

from __future__ import annotations

import errno
import gc
import signal
import socket
import sys

import uvicorn

from keelmark.proof.errors import KeelmarkError
from keelmark.web.app import create_app
from keelmark.web.backend import Backend
from keelmark.web.local import LocalHost

DEFAULT_PORT = 8470


class LocalServer:
    """It takes connections from the moment it is made, so `url` can be handed out before `run`."""

    def __init__(self, backend: Backend, port: int | None) -> None:
        self._host = LocalHost(backend)
        self._socket = _listen(port)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/?token={self._host.token}"

    def run(self) -> None:
        # A long session is read in a thread: requests get their turn sooner, and its events are not rescanned.
        sys.setswitchinterval(0.001)
        gc.set_threshold(100_000, 20, 100)
        # uvicorn raises the signal again once it has closed. Python's own handler would wait for a long read.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        config = uvicorn.Config(create_app(self._host), log_level="error", lifespan="off", timeout_graceful_shutdown=1)
        uvicorn.Server(config).run([self._socket])


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        cause = "is in use" if error.errno == errno.EADDRINUSE else "is not allowed"
        raise KeelmarkError(f"port {port} {cause}; name another with --port, or leave that out") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
