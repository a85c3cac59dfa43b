"""Relays one HTTP request and its response, each piece as it arrives, and taps their bodies."""

from __future__ import annotations

import json
from contextlib import suppress
from itertools import count
from threading import Lock
from typing import Any, cast

from keelmark.capture.mcp.http_messages import End, Head, encode_body, encode_head
from keelmark.capture.mcp.http_peer import Peer, PeerError
from keelmark.capture.mcp.legacy_sse import EndpointRewriter
from keelmark.capture.mcp.tap import CLOSE, DATA, GAP, OPEN, RECORD, Tap, warn
from keelmark.capture.mcp.upstream import Upstream, credentials_in

MAX_CHANNELS_KEPT = 100_000
LINGER_SECONDS = 1

OAUTH_ADVICE = (
    "the server asks for credentials. Set a static Authorization header in the client. OAuth sign-in does not work "
    "through this proxy; for that, have the client start `keelmark mcp wrap -- npx -y mcp-remote URL` instead"
)

_CHUNKED, _CLOSE = (b"Transfer-Encoding", b"chunked"), (b"Connection", b"close")
_READABLE_ENCODINGS = {b"": False, b"identity": False, b"gzip": True, b"x-gzip": True, b"deflate": True}


class Routes:
    """What the exchanges share. An MCP session is recorded as a channel number, since its id is a credential."""

    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self.endpoints: dict[str, int] = {}  # The channel of each open legacy stream, by the target to post to.
        self.warned_of_oauth = False
        self._channels: dict[object, int] = {}
        self._numbers, self._exchanges, self._lock = count(1), count(1), Lock()

    def next_exchange(self) -> int:
        with self._lock:
            return next(self._exchanges)

    def channel(self, session: object) -> int:
        with self._lock:
            number = self._channels[session] = self._channels.pop(session, 0) or next(self._numbers)
            if len(self._channels) > MAX_CHANNELS_KEPT:
                del self._channels[next(iter(self._channels))]
        return number


def refuse(client: Peer, status: int, reason: str) -> None:
    """Answer in the proxy's own name, and end the connection."""
    body = json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": f"keelmark: {reason}"}})
    headers = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body)), _CLOSE]
    client.reusable = False
    with suppress(OSError, PeerError):
        client.send(encode_head(b"HTTP/1.1 %d " % status, headers) + body.encode())
        client.socket.settimeout(LINGER_SECONDS)  # Closing with input unread would reset the connection.
        while client.in_message:
            client.receive()


class Exchange:
    """Afterwards each peer's `reusable` says whether its connection can carry another."""

    def __init__(self, tap: Tap, routes: Routes, client: Peer, request: Head) -> None:
        self._tap, self._routes, self._upstream = tap, routes, routes.upstream
        self._number, self._client, self._request = routes.next_exchange(), client, request
        self._secrets = (*credentials_in(request.headers), *routes.upstream.secrets)
        asked, session = request.text.decode("latin-1"), request.fields.get(b"mcp-session-id")
        legacy_channel = routes.endpoints.get(asked, 0)
        self._target = asked if legacy_channel else routes.upstream.target_for(asked) or ""
        self._channel = legacy_channel or (routes.channel(session) if session else 0)
        self._endpoint = ""  # Set if the response is a legacy stream.
        self._rewriter: EndpointRewriter | None = None
        self._tapping = False
        self._status = 0

    def run(self, server: Peer | None) -> Peer | None:
        """Uses the connection given, or makes one, and returns it."""
        if not self._target:
            refuse(self._client, 404, "this is not the path of the MCP server that the proxy was started for")
            return server
        if self._request.fields.get(b"expect", b"").lower() == b"100-continue":
            self._client.send(encode_head(b"HTTP/1.1 100 Continue", []))
        self._open_stream("client", "body", self._request.fields)
        try:
            server = server or Peer(self._upstream.connect(), is_client=False)
            self._relay_request(server)
            self._relay_response(server)
        except (OSError, PeerError) as error:
            if server:
                server.socket.close()
            self._fail(error)
        return server

    def _fail(self, error: Exception) -> None:
        client = self._client
        client.reusable, client_left = False, isinstance(error, PeerError) and error.peer is client
        if not client_left:
            with suppress(PeerError):
                self._tap_rest_of_request()
        self._record_end("client_left" if client_left else "upstream_failed")
        self._tap.flush()
        if self._status:
            return
        if not client_left:
            warn(failure := f"no answer from {self._upstream.origin}: {error}")
            refuse(client, 502, failure)
        elif client.reader.malformed:
            refuse(client, 400, client.reader.fault)

    def _tap_rest_of_request(self) -> None:
        """A call that reached no server was still attempted."""
        while self._client.in_message:
            if isinstance(event := self._client.receive(), bytes):
                self._pass(event)
                self._tap.flush()

    def _relay_request(self, server: Peer) -> None:
        request, upstream, chunked = self._request, self._upstream, b"transfer-encoding" in self._request.fields
        headers = [(b"Host", upstream.authority), (b"Accept-Encoding", b"identity"), *request.end_to_end()]
        if upstream.authorization and b"authorization" not in request.fields:
            headers.append((b"Authorization", upstream.authorization))
        first_line = b"%b %b HTTP/1.1" % (request.method, self._target.encode("latin-1"))
        # A server may refuse a request, and hang up, before it has read it. Its answer is still worth reading.
        try:
            self._relay_body(self._client, server, encode_head(first_line, headers + [_CHUNKED] * chunked), chunked)
        except PeerError as error:
            if error.peer is self._client:
                raise
            server.reusable = False
            self._tap_rest_of_request()

    def _relay_response(self, server: Peer) -> None:
        client, request = self._client, self._request
        while not isinstance(response := server.receive(client), Head) or response.status < 200:
            pass
        self._status, headers = response.status, response.end_to_end()
        self._tap_response(response)
        if 300 <= self._status < 400:
            headers = [(name, self._redirect(to) if name.lower() == b"location" else to) for name, to in headers]
        elif self._status == 401 and b"authorization" not in request.fields and not self._routes.warned_of_oauth:
            self._routes.warned_of_oauth = True
            warn(OAUTH_ADVICE)
        if self._rewriter:
            headers = [header for header in headers if header[0].lower() != b"content-length"]
        has_body = request.method != b"HEAD" and self._status not in (204, 304)
        chunked = has_body and not request.is_old and (bool(self._rewriter) or b"content-length" not in response.fields)
        client.reusable = request.keep_alive
        server.reusable &= response.keep_alive and has_body
        if not has_body:  # The parser may be waiting for one that the head describes.
            server.reader.events.appendleft(End([]))
        headers += [_CHUNKED] * chunked + [_CLOSE] * (not client.reusable)
        head = encode_head(b"HTTP/1.1 %d %b" % (self._status, response.text), headers)
        self._relay_body(server, client, head, chunked)

    def _tap_response(self, response: Head) -> None:
        self._close_stream()
        method, fields = self._request.method, response.fields
        kind = fields.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if kind.endswith(b"text/event-stream"):
            if method == b"GET" and not self._channel and b"content-encoding" not in fields:
                self._rewriter = EndpointRewriter(self._route_endpoint)
            self._open_stream("server", "events", fields)
        elif kind.endswith(b"json") or (self._status == 200 and method == b"POST"):
            self._open_stream("server", "body", fields)

    def _relay_body(self, source: Peer, sink: Peer, head: bytes, chunked: bool) -> None:
        """What one read brought goes out in one write. Each piece has its place in the record before it is sent."""
        batch, rewriter, is_response = [head], self._rewriter, sink is self._client
        try:
            while True:
                if not source.reader.events:
                    ready, batch = batch, []
                    sink.send(b"".join(ready))
                    self._tap.flush()
                if not isinstance(event := source.receive(sink if is_response else None), bytes):
                    break
                batch.append(encode_body(self._pass(rewriter.feed(event) if rewriter else event), chunked=chunked))
        finally:
            if rewriter and (rest := self._pass(rewriter.rest())):
                sink.send(b"".join([*batch, encode_body(rest, chunked=chunked)]))
                batch = []
        if is_response:
            self._record_end("complete")
        else:
            self._close_stream()
        sink.send(b"".join([*batch, encode_body(cast(End, event), chunked=chunked)]))
        self._tap.flush()

    def _pass(self, data: bytes) -> bytes:
        if data and self._tapping:
            self._tap.add(DATA, self._number, data)
        return data

    def _open_stream(self, sender: str, framing: str, headers: dict[bytes, bytes]) -> None:
        self._close_stream()
        compressed = _READABLE_ENCODINGS.get(headers.get(b"content-encoding", b"").lower())
        if compressed is None:
            self._tap.add(GAP, 0, ("unreadable_body", f"The {sender} sent a body in an unknown content encoding."))
            return
        meta = {"from": sender, **self._place()}
        if b"last-event-id" in self._request.fields:
            meta["resumed"] = True
        self._tapping = True
        self._tap.add(OPEN, self._number, (framing, meta, compressed, self._secrets))

    def _close_stream(self) -> None:
        if self._tapping:
            self._tap.add(CLOSE, self._number, None)
            self._tapping = False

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
        return b"http://%b%b" % (self._request.fields[b"host"], target.encode())

    def _record_end(self, ended: str) -> None:
        """An exchange that went well needs no record beyond its frames."""
        self._close_stream()
        self._routes.endpoints.pop(self._endpoint, None)
        deleted = self._request.method == b"DELETE" and self._channel and 200 <= self._status < 300
        if ended != "complete" or self._status >= 300 or deleted or self._endpoint:
            fields = {**self._place(), "method": self._request.method.decode(), "status": self._status, "ended": ended}
            self._tap.add(RECORD, 0, ("http", {**fields, "closes_channel": bool(deleted or self._endpoint)}))
