"""The first event of a legacy SSE stream names the URL to post to, which must lead through the proxy."""

from __future__ import annotations

import re
from collections.abc import Callable

from keelmark.capture.mcp.framing import Events

MAX_HELD_BYTES = 64 << 10

_EVENT_END = re.compile(rb"(?>\r\n|\n|\r){2}")


class EndpointRewriter:
    """`route` is given the URL, and returns the one to send in its place. All else passes unchanged."""

    def __init__(self, route: Callable[[str], str]) -> None:
        self._route = route
        self._held: bytes | None = b""  # None once the first event has passed.

    def feed(self, data: bytes) -> bytes:
        if self._held is None:
            return data
        held, passed = self._held + data, b""
        while end := _EVENT_END.search(held):
            block, held = held[: end.end()], held[end.end() :]
            for frame in Events().feed(block):
                if frame.event == b"endpoint":
                    block = self._rewritten(block, frame.data)
                self._held = None
                return passed + block + held
            passed += block
        if len(held) > MAX_HELD_BYTES:
            self._held = None
            return passed + held
        if held.startswith(b":") and held.endswith(b"\n") and held.count(b"\n") == 1:  # A keep-alive comment.
            passed, held = passed + held, b""
        self._held = held
        return passed

    def _rewritten(self, event: bytes, url: bytes) -> bytes:
        found = re.search(rb"(?:\A(?:\xef\xbb\xbf)?|[\r\n])data: ?(%b)[\r\n]" % re.escape(url), event)
        if not found:  # It is spread over several lines, so it is no URL.
            return event
        routed = self._route(url.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        return event[: found.start(1)] + routed + event[found.end(1) :]

    def rest(self) -> bytes:
        """What is still held when the stream ends or breaks."""
        held, self._held = self._held, None
        return held or b""
