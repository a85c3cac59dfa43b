"""`keelmark mcp serve`: accepts clients on loopback, and relays each of their exchanges to one upstream."""

from __future__ import annotations

import re
import signal
import socket
import time
from contextlib import suppress
from threading import Thread
from typing import cast

from keelmark.capture.mcp.http_exchange import Exchange, Routes, refuse
from keelmark.capture.mcp.http_messages import Head
from keelmark.capture.mcp.http_peer import Peer, PeerError, readable
from keelmark.capture.mcp.tap import Tap
from keelmark.capture.mcp.upstream import Upstream
from keelmark.proof.errors import KeelmarkError

IDLE_UPSTREAM_SECONDS = 4  # Servers commonly drop an idle connection at 5, and a request would race with that.

_LOOPBACK = rb"(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?"
_OWN_HOST = re.compile(_LOOPBACK, re.IGNORECASE)
_LOCAL_ORIGIN = re.compile(rb"https?://" + _LOOPBACK, re.IGNORECASE)
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class HttpProxy:
    """Listens from its creation. Port 0 takes any free one."""

    def __init__(self, url: str, port: int, name: str | None, store: str | None) -> None:
        self.upstream = upstream = Upstream(url)
        try:
            self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        except OSError as error:
            raise KeelmarkError(f"cannot listen on port {port}: {error.strerror}. Choose another with --port") from None
        port = self._listener.getsockname()[1]
        if _OWN_HOST.fullmatch(upstream.authority) and upstream.authority.endswith(b":%d" % port):
            raise KeelmarkError("--upstream is the proxy's own address; choose another --port")
        self.url = f"http://127.0.0.1:{port}{upstream.path}"
        self.tap = Tap(store, {"name": name or upstream.host, "transport": "http", "upstream": upstream.origin})
        self._routes = Routes(upstream)
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)
        signal.set_wakeup_fd(self._wake.fileno())
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # Honours nohup.
                signal.signal(number, lambda *_: None)

    def run(self) -> None:
        """Serve until a signal says to stop."""
        while self._woken not in readable(self._listener, self._woken):
            try:
                Thread(target=serve, args=(self._listener.accept()[0], self.tap, self._routes), daemon=True).start()
            except (OSError, RuntimeError):  # Out of files or threads, until some client leaves.
                time.sleep(0.1)
        self._listener.close()
        self.tap.close({"signal": self._woken.recv(1)[0]})


def serve(connection: socket.socket, tap: Tap, routes: Routes) -> None:
    """A client's connection has an upstream connection of its own, which closes with it."""
    server: Peer | None = None
    with connection, suppress(OSError, PeerError):
        client, last_used = Peer(connection, is_client=True), 0.0
        try:
            while client.reusable and (request := _next_request(client)):
                is_stale = time.monotonic() - last_used > IDLE_UPSTREAM_SECONDS
                if server and (is_stale or not server.reusable or server.has_spoken()):
                    server.socket.close()
                    server = None
                server = Exchange(tap, routes, client, request).run(server)
                last_used = time.monotonic()
        finally:
            if server:
                server.socket.close()


def _next_request(client: Peer) -> Head | None:
    """A web page must not be able to use the proxy, which may hold credentials for the upstream."""
    try:
        request = cast(Head, client.receive())
    except PeerError:
        if client.reader.malformed:
            refuse(client, 400, client.reader.fault)
        return None
    origin, site = request.fields.get(b"origin"), request.fields.get(b"sec-fetch-site")
    is_local = site != b"cross-site" if origin is None else _LOCAL_ORIGIN.fullmatch(origin)
    if not _OWN_HOST.fullmatch(request.fields.get(b"host", b"")):
        refuse(client, 403, "the Host header must name this machine's loopback address")
    elif not is_local:
        refuse(client, 403, "requests from a web page's Origin are refused, unless it is on this machine")
    else:
        return request
    return None
