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
                    url = frame.data.decode(errors="replace")
                    block = block.replace(frame.data, self._route(url).encode())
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

    def rest(self) -> bytes:
        return self._held or b""
