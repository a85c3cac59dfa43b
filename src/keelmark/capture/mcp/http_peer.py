"""One end of the HTTP proxy: a socket, and the messages that come in on it."""

from __future__ import annotations

import select
import socket

from keelmark.capture.mcp.http_messages import End, Event, Reader

MAX_EVENTS_AHEAD = 256  # From a client that sends further requests before it has its answer.
_READ_BYTES = 1 << 18


class PeerError(Exception):
    """The peer hung up, or broke the protocol."""

    def __init__(self, peer: Peer, cause: object) -> None:
        super().__init__(str(cause))
        self.peer = peer


class Peer:
    def __init__(self, connection: socket.socket, *, is_client: bool) -> None:
        connection.settimeout(None)  # A stream may be silent for as long as it likes.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.socket, self.reader = connection, Reader(requests=is_client)
        self.in_message = False  # A head has been taken, and its end has not.
        self.reusable = True  # It can carry another exchange.

    def send(self, data: bytes) -> None:
        try:
            if data:
                self.socket.sendall(data)
        except OSError as error:
            raise PeerError(self, error) from None

    def receive(self, watching: Peer | None = None) -> Event:
        """Wait for the next event. If `watching` hangs up meanwhile, raise its PeerError."""
        while not self.reader.events:
            if self.reader.fault:
                raise PeerError(self, self.reader.fault)
            if watching is None or self.socket in readable(self.socket, watching.socket):
                self._read(wait=watching is None)
            elif not watching._read(wait=True) or len(watching.reader.events) > MAX_EVENTS_AHEAD:
                raise PeerError(watching, "the connection was closed")
        event = self.reader.events.popleft()
        self.in_message = not isinstance(event, End)
        return event

    def _read(self, *, wait: bool) -> bool:
        """False at the end of input."""
        secure = type(self.socket) is not socket.socket
        try:
            data = _read_tls(self.socket) if secure and not wait else self.socket.recv(_READ_BYTES)
        except OSError as error:
            raise PeerError(self, error) from None
        if data is not None:
            self.reader.feed(data)
        return data != b""

    def has_spoken(self) -> bool:
        """Of a server that has not been asked anything: it has hung up, or cannot be trusted to answer in turn."""
        return bool(self.reader.events or self.reader.fault or readable(self.socket, wait=False))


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
