"""One end of the HTTP proxy: a socket, and the state of HTTP/1.1 on it."""

from __future__ import annotations

import select
import socket
from typing import Any

import h11

MAX_HEAD_BYTES = 256 << 10
_READ_BYTES = 1 << 18


class PeerError(Exception):
    """The peer hung up, or broke the protocol."""

    def __init__(self, peer: Peer, cause: object) -> None:
        super().__init__(str(cause))
        self.peer = peer


class Peer:
    def __init__(self, connection: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        connection.settimeout(None)  # A stream may be silent for as long as it likes.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.socket = connection
        self.http = h11.Connection(role, MAX_HEAD_BYTES)

    def send(self, *events: Any) -> None:
        try:
            self.socket.sendall(b"".join([self.http.send(event) or b"" for event in events]))
        except (OSError, h11.LocalProtocolError) as error:
            raise PeerError(self, error) from None

    def ready(self) -> Any:
        """The next event among the bytes already read, or None."""
        try:
            event = self.http.next_event()
        except h11.RemoteProtocolError:
            # Its own message would quote what was sent, which may be a header.
            raise PeerError(self, "the connection closed early, or what came was not HTTP/1.1") from None
        if type(event) is h11.ConnectionClosed or event is h11.PAUSED:
            raise PeerError(self, "the connection was closed")
        return None if event is h11.NEED_DATA else event

    def receive(self, watching: Peer | None = None) -> Any:
        """Wait for the next event. If `watching` hangs up meanwhile, raise its PeerError."""
        while (event := self.ready()) is None:
            if watching is None or self.socket in readable(self.socket, watching.socket):
                self._read(wait=watching is None)
            elif not watching._read(wait=True) or len(watching.http.trailing_data[0]) > MAX_HEAD_BYTES:
                raise PeerError(watching, "the connection was closed")
        return event

    def _read(self, *, wait: bool) -> bool:
        """False at the end of input."""
        secure = type(self.socket) is not socket.socket
        try:
            data = _read_tls(self.socket) if secure and not wait else self.socket.recv(_READ_BYTES)
        except OSError as error:
            raise PeerError(self, error) from None
        if data is not None:
            self.http.receive_data(data)
        return data != b""

    def reuse(self) -> bool:
        """Get ready for another exchange. False if the connection cannot carry one."""
        if self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
            return True
        return False


def readable(*sockets: socket.socket, wait: bool = True) -> list[socket.socket]:
    events = select.poll()
    for each in sockets:
        events.register(each, select.POLLIN)
    files = [file for file, _ in events.poll(None if wait else 0)]
    return [each for each in sockets if each.fileno() in files]


def _read_tls(connection: socket.socket) -> bytes | None:
    """What made the socket readable may have been TLS's own business, with no data to wait for."""
    import ssl

    connection.setblocking(False)
    try:
        return connection.recv(_READ_BYTES)
    except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
        return None
    finally:
        connection.setblocking(True)
