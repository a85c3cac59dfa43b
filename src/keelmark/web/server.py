"""Runs the replay UI on loopback."""

from __future__ import annotations

import gc
import signal
import socket
import sys
from contextlib import suppress

from keelmark.proof.errors import KeelmarkError
from keelmark.serving import listen, run_app
from keelmark.web.app import create_app
from keelmark.web.backend import Backend
from keelmark.web.local import LocalHost

DEFAULT_PORT = 8470


class LocalServer:
    """It takes connections from the moment it is made, so `url` can be handed out before `run`."""

    def __init__(self, backend: Backend, port: int | None) -> None:
        self._host = LocalHost(backend)
        self._socket, address = _listen(port)
        self.url = f"{address}/?token={self._host.token}"

    def run(self) -> None:
        # A long session is read in a thread: requests get their turn sooner, and its events are not rescanned.
        sys.setswitchinterval(0.001)
        gc.set_threshold(100_000, 20, 100)
        # uvicorn raises the signal again once it has closed. Python's own handler would wait for a long read.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        run_app(create_app(self._host), self._socket, grace=1, lifespan="off")


def _listen(port: int | None) -> tuple[socket.socket, str]:
    with suppress(KeelmarkError):
        if port is None:
            return listen("127.0.0.1", DEFAULT_PORT)
    return listen("127.0.0.1", port or 0)
