"""What the witness, the replay UI and the archive share: a socket, a server on it, and a log of JSON lines."""

from __future__ import annotations

import asyncio
import json
import logging
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from keelmark.proof.errors import KeelmarkError
from keelmark.proof.line import format_time

MAX_CONNECTIONS = 4096
MAX_HEADER_BYTES = 64 << 10


def log_event(event: Mapping[str, object]) -> None:
    with suppress(OSError):  # A full log must not stop the service.
        sys.stderr.write(json.dumps({"time": format_time(time.time_ns()), **event}) + "\n")


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The socket and its address. Port 0 takes any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=MAX_CONNECTIONS)
    except OSError as error:
        raise KeelmarkError(f"cannot listen on {host}, port {port}: {error.strerror}. Try another --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply's body waits for an ACK.
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


class _BoundedHeaders(HttpToolsProtocol):
    """httptools is the quicker of uvicorn's parsers, but would collect headers without end."""

    _header_bytes = 0  # Received since the last byte of a body, or the end of the last request.

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self.send_400_response("The request's headers are too long.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


def _is_a_fault(record: logging.LogRecord) -> bool:
    """That a stop cut a request short is none."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, asyncio.CancelledError) and "graceful shutdown" not in str(record.msg)


def run_app(app: Callable[..., Any], listener: socket.socket, *, grace: int, **settings: Any) -> None:
    """Until SIGINT or SIGTERM, and `grace` seconds more for open requests. `settings` go to uvicorn.

    Only a proxy on loopback is believed about a client's address.
    """
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http=_BoundedHeaders,
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        backlog=MAX_CONNECTIONS,
        timeout_graceful_shutdown=grace,
        **settings,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    uvicorn.Server(config).run([listener])
