"""Relays one HTTP request and its response, each piece as it arrives, and taps their bodies."""

from __future__ import annotations

import json
from contextlib import suppress
from itertools import count
from threading import Lock
from typing import Any

import h11

from keelmark.capture.mcp.http_peer import Peer, PeerError
from keelmark.capture.mcp.legacy_sse import EndpointRewriter
from keelmark.capture.mcp.tap import CLOSE, DATA, GAP, OPEN, RECORD, Tap, warn
from keelmark.capture.mcp.upstream import Upstream, credentials_in

MAX_CHANNELS_KEPT = 100_000
LINGER_SECONDS = 1

OAUTH_ADVICE = (
    "the server asks for credentials. OAuth sign-in does not work through this proxy, because a client refuses to "
    "sign in for an address other than the one it was given. Set a static Authorization header in the client instead"
)

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection")
_NOT_PASSED = frozenset({*_HOP_BY_HOP, b"te", b"trailer", b"upgrade", b"expect", b"host", b"accept-encoding"})
_READABLE_ENCODINGS = {b"": False, b"identity": False, b"gzip": True, b"x-gzip": True, b"deflate": True}


class Routes:
    """What the exchanges share. An MCP session is recorded as a channel number, since its id is a credential."""

    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self.endpoints: dict[str, int] = {}  # The channel of each open legacy stream, by the target to post to.
        self.warned_of_oauth = False
        self._channels: dict[object, int] = {}
        self._numbers, self._lock = count(1), Lock()

    def channel(self, session: object) -> int:
        with self._lock:
            number = self._channels[session] = self._channels.pop(session, 0) or next(self._numbers)
            if len(self._channels) > MAX_CHANNELS_KEPT:
                del self._channels[next(iter(self._channels))]
        return number


def refuse(client: Peer, status: int, reason: str) -> None:
    """Answer in the proxy's own name, and end the connection."""
    body = json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": f"keelmark: {reason}"}})
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body))), ("Connection", "close")]
    with suppress(OSError, PeerError):
        client.send(h11.Response(status_code=status, headers=headers), h11.Data(body.encode()), h11.EndOfMessage())
        client.socket.settimeout(LINGER_SECONDS)  # Closing with input unread would reset the connection.
        while client.http.their_state is h11.SEND_BODY:
            client.receive()


class Exchange:
    def __init__(self, tap: Tap, routes: Routes, number: int, client: Peer, request: h11.Request) -> None:
        self._tap, self._routes, self._upstream = tap, routes, routes.upstream
        self._number, self._client, self._request = number, client, request
        self._headers = dict(request.headers)
        self._secrets = (*credentials_in(list(request.headers)), *routes.upstream.secrets)
        asked, session = request.target.decode(), self._headers.get(b"mcp-session-id")
        legacy_channel = routes.endpoints.get(asked, 0)
        self._target = asked if legacy_channel else routes.upstream.target_for(asked) or ""
        self._channel = legacy_channel or (routes.channel(session) if session else 0)
        self._endpoint = ""  # Set if the response is a legacy stream.
        self._stream = self._status = 0  # The stream is the body now being tapped, if any.

    def run(self, server: Peer | None) -> Peer | None:
        """Uses the connection given, or makes one. Returns it if it can carry another exchange."""
        if not self._target:
            refuse(self._client, 404, "this is not the path of the MCP server that the proxy was started for")
            return server
        if self._client.http.they_are_waiting_for_100_continue:
            self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        if self._request.method == b"POST":
            self._open_stream("client", "body", self._headers)
        try:
            server = server or Peer(self._upstream.connect(), h11.CLIENT)
            self._relay_request(server)
            self._relay_response(server)
            if server.reuse():
                return server
        except (OSError, PeerError) as error:
            self._fail(error)
        if server:
            server.socket.close()
        return None

    def _fail(self, error: Exception) -> None:
        client_left = isinstance(error, PeerError) and error.peer is self._client
        if not client_left:
            with suppress(PeerError):
                self._tap_rest_of_request()
        self._record_end("client_left" if client_left else "upstream_failed")
        self._tap.flush()
        if not client_left and not self._status:
            warn(failure := f"no answer from {self._upstream.origin}: {error}")
            refuse(self._client, 502, failure)

    def _tap_rest_of_request(self) -> None:
        """A call that reached no server was still attempted."""
        while self._client.http.their_state is h11.SEND_BODY:
            self._pass(getattr(self._client.receive(), "data", b""))
            self._tap.flush()

    def _relay_request(self, server: Peer) -> None:
        client, request = self._client, self._request
        headers = [(b"Host", self._upstream.authority), (b"Accept-Encoding", b"identity"), *_end_to_end(request)]
        if self._upstream.authorization and b"authorization" not in self._headers:
            headers.append((b"Authorization", self._upstream.authorization))
        # A server may refuse a request, and hang up, before it has read it. Its answer is still worth reading.
        try:
            self._relay_body(client, server, h11.Request(method=request.method, target=self._target, headers=headers))
        except PeerError as error:
            if error.peer is client:
                raise
            self._tap_rest_of_request()

    def _relay_response(self, server: Peer) -> None:
        while type(response := server.receive(self._client)) is not h11.Response:
            pass
        self._close_stream()
        self._status, fields, headers = response.status_code, dict(response.headers), _end_to_end(response)
        kind = fields.get(b"content-type", b"").partition(b";")[0].strip().lower()
        rewriter = None
        if kind == b"text/event-stream":
            if self._request.method == b"GET" and not self._channel and b"content-encoding" not in fields:
                rewriter = EndpointRewriter(self._route_endpoint)
                headers = [each for each in headers if each[0].lower() != b"content-length"]
            self._open_stream("server", "events", fields)
        elif kind.endswith(b"json") or (self._status == 200 and self._request.method == b"POST"):
            self._open_stream("server", "body", fields)
        if 300 <= self._status < 400:
            headers = [(name, self._redirect(to) if name.lower() == b"location" else to) for name, to in headers]
        elif self._status == 401 and b"authorization" not in self._headers and not self._routes.warned_of_oauth:
            self._routes.warned_of_oauth = True
            warn(OAUTH_ADVICE)
        head = h11.Response(status_code=self._status, headers=headers, reason=response.reason)
        self._relay_body(server, self._client, head, rewriter)

    def _relay_body(self, source: Peer, sink: Peer, head: Any, rewriter: EndpointRewriter | None = None) -> None:
        """What one read brought goes out in one write. Each piece has its place in the record before it is sent."""
        batch, watching = [head], sink if sink is self._client else None
        while not batch or type(batch[-1]) is not h11.EndOfMessage:
            try:
                event = source.ready()
            except PeerError:
                sink.send(*batch)
                raise
            if event is None:
                sink.send(*batch)
                self._tap.flush()
                batch, event = [], source.receive(watching)
            if type(event) is h11.Data:
                batch += self._pass(rewriter.feed(event.data) if rewriter else event.data)
            else:
                batch += *self._pass(rewriter.rest() if rewriter else b""), event
        if sink is self._client:
            self._record_end("complete")
        else:
            self._close_stream()
        sink.send(*batch)
        self._tap.flush()

    def _pass(self, data: bytes) -> list[h11.Data]:
        if data and self._stream:
            self._tap.add(DATA, self._stream, bytes(data))
        return [h11.Data(data)] if data else []

    def _open_stream(self, sender: str, framing: str, headers: dict[bytes, bytes]) -> None:
        self._close_stream()
        compressed = _READABLE_ENCODINGS.get(headers.get(b"content-encoding", b"").lower())
        if compressed is None:
            self._tap.add(GAP, 0, ("unreadable_body", f"The {sender} sent a body in an unknown content encoding."))
            return
        meta = {"from": sender, **self._place()}
        if b"last-event-id" in self._headers:
            meta["resumed"] = True
        self._stream = self._number
        self._tap.add(OPEN, self._stream, (framing, meta, compressed, self._secrets))

    def _close_stream(self) -> None:
        if self._stream:
            self._tap.add(CLOSE, self._stream, None)
            self._stream = 0

    def _place(self) -> dict[str, Any]:
        return {"exchange": self._number, "channel": self._channel} if self._channel else {"exchange": self._number}

    def _route_endpoint(self, url: str) -> str:
        """One on another origin is left for the client to refuse, as it would with no proxy."""
        target = self._upstream.own_target(url, self._target)
        if target is None:
            return url
        self._endpoint, self._channel = target, self._routes.channel(self._number)
        self._routes.endpoints[target] = self._channel
        self._open_stream("server", "events", {})
        return target

    def _redirect(self, location: bytes) -> bytes:
        target = self._upstream.own_target(location.decode("latin-1"), self._target)
        if target is None:
            reason = "The server redirected the client to another origin, where the proxy cannot see it."
            warn(f"{reason} Give that address as --upstream")
            self._tap.add(GAP, 0, ("redirected_away", reason))
            return location
        self._upstream.allow_redirect(target)
        return b"http://%b%b" % (self._headers[b"host"], target.encode())

    def _record_end(self, ended: str) -> None:
        """An exchange that went well needs no record beyond its frames."""
        self._close_stream()
        self._routes.endpoints.pop(self._endpoint, None)
        deleted = self._request.method == b"DELETE" and self._channel and 200 <= self._status < 300
        if ended != "complete" or self._status >= 300 or deleted or self._endpoint:
            fields = {**self._place(), "method": self._request.method.decode(), "status": self._status, "ended": ended}
            self._tap.add(RECORD, 0, ("http", {**fields, "closes_channel": bool(deleted or self._endpoint)}))


def _end_to_end(message: h11.Request | h11.Response) -> Headers:
    named = [value for name, value in message.headers if name == b"connection"]
    dropped = _NOT_PASSED.union(token.strip().lower() for value in named for token in value.split(b","))
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]
