"""`keelmark mcp serve`: accepts clients on loopback, and relays each of their exchanges to one upstream."""

from __future__ import annotations

import asyncio
import re
import signal

from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from keelmark.capture.mcp.http_exchange import Exchange, Routes, refusal
from keelmark.capture.mcp.tap import Tap
from keelmark.capture.mcp.upstream import Upstream
from keelmark.proof.errors import KeelmarkError
from keelmark.serving import create_server, listen

MAX_HEADER_BYTES = 256 << 10
IDLE_CLIENT_SECONDS = 86400  # A call that raced with the closing of its connection would fail.

_LOOPBACK = r"(?:localhost|127\.0\.0\.1|\[::1\])(?::[0-9]+)?"
_OWN_HOST = re.compile(_LOOPBACK, re.IGNORECASE)
_LOCAL_ORIGIN = re.compile("https?://" + _LOOPBACK, re.IGNORECASE)


class ProxyApp:
    """The ASGI application. A web page must not be able to use it, since it may hold credentials for the upstream."""

    def __init__(self, upstream: Upstream, tap: Tap) -> None:
        self._tap, self._routes = tap, Routes(upstream)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        asked = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
        if "content-length" in headers and "transfer-encoding" in headers:
            answer = refusal(400, "a request with both a length and chunks is not valid HTTP/1.1")
        elif not _OWN_HOST.fullmatch(headers.get("host", "")):
            answer = refusal(403, "the Host header must name this machine's loopback address")
        elif not _is_from_this_machine(headers):
            answer = refusal(403, "requests from a web page's Origin are refused, unless it is on this machine")
        elif route := self._routes.find(asked, headers.get("mcp-session-id")):
            await Exchange(self._tap, self._routes, route, scope, receive, send).run()
            return
        else:
            answer = refusal(404, "this is not the path of the MCP server that the proxy was started for")
        await answer(scope, receive, send)


def _is_from_this_machine(headers: Headers) -> bool:
    if origins := headers.getlist("origin"):
        return all(map(_LOCAL_ORIGIN.fullmatch, origins))
    return "cross-site" not in headers.getlist("sec-fetch-site")


class HttpProxy:
    """The proxy listens from its creation, so `url` can be handed out before `run`. Port 0 takes any free one."""

    def __init__(self, url: str, port: int, name: str | None, store: str | None) -> None:
        self.upstream = upstream = Upstream(url)
        self._listener, address = listen("127.0.0.1", port)
        if _OWN_HOST.fullmatch(upstream.authority) and upstream.authority.endswith(address[address.rindex(":") :]):
            raise KeelmarkError("--upstream is the proxy's own address; choose another --port")
        self.url = address + upstream.path
        self.tap = Tap(store, {"name": name or upstream.host, "transport": "http", "upstream": upstream.origin})
        self._server = create_server(
            ProxyApp(upstream, self.tap),
            grace=0,
            lifespan="off",
            date_header=False,
            proxy_headers=False,
            timeout_keep_alive=IDLE_CLIENT_SECONDS,
            h11_max_incomplete_event_size=MAX_HEADER_BYTES,
        )
        self._signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Honours nohup.
                signal.signal(number, self._stop)

    def _stop(self, number: int, frame: object) -> None:
        """While uvicorn runs, it takes SIGINT and SIGTERM itself, and raises them again once it has stopped."""
        self._signals.append(number)
        self._server.should_exit = True

    def run(self) -> None:
        """Serves until a signal says to stop, and then ends the session."""
        asyncio.run(self._serve())
        self.tap.close({"signal": self._signals[0]})

    async def _serve(self) -> None:
        await self._server.serve([self._listener])
        await self.upstream.close()
