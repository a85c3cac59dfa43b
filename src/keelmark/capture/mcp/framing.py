"""Cuts a stream of bytes into MCP frames, wherever the reads fall, and rewrites a legacy stream's endpoint."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keelmark.proof.line import MAX_PAYLOAD_BYTES

_BOM = b"\xef\xbb\xbf"
_SSE_LINE_END = re.compile(rb"\r\n?")


class Frame(NamedTuple):
    data: bytes
    newline: bool = False  # One ended it, and was taken off.
    oversized: bool = False  # It is a part of a frame that no record can hold.
    event: bytes = b""  # Its type, if it is a server-sent event that has one.


class Body:
    """One frame: all of an HTTP body."""

    def __init__(self, limit: int = MAX_PAYLOAD_BYTES) -> None:
        self._limit = limit
        self._held = bytearray()
        self._oversized = False

    def feed(self, data: bytes) -> Iterator[Frame]:
        return self._hold(data)

    def finish(self) -> Iterator[Frame]:
        """Yields what is left when the stream ends or breaks. It can be fed again afterwards."""
        if self._held:
            yield self._take()

    def _hold(self, data: bytes) -> Iterator[Frame]:
        self._held += data
        while len(self._held) > self._limit:
            self._oversized = True
            yield Frame(bytes(memoryview(self._held)[: self._limit]), oversized=True)
            del self._held[: self._limit]

    def _take(self, newline: bool = False, event: bytes = b"") -> Frame:
        frame = Frame(bytes(self._held), newline, self._oversized, event)
        self._held, self._oversized = bytearray(), False
        return frame


class Lines(Body):
    """A frame for each line, as on stdio. Only the byte 0x0A ends one."""

    def feed(self, data: bytes) -> Iterator[Frame]:
        start = 0
        while (end := data.find(b"\n", start)) >= 0:
            yield from self._hold(data[start:end])
            yield self._take(newline=True)
            start = end + 1
        yield from self._hold(data[start:])


class Events(Body):
    """A frame for the data of each server-sent event. Ids, comments and events with no data give none."""

    def __init__(self, limit: int = MAX_PAYLOAD_BYTES) -> None:
        super().__init__(limit)
        self._lines = Lines(limit)
        self._event = self._field = b""
        self._after_return = self._has_data = self._in_long_line = self._begun = False

    def feed(self, data: bytes) -> Iterator[Frame]:
        if not data:
            return
        after_return, self._after_return = self._after_return, data.endswith(b"\r")
        if after_return:
            data = data.removeprefix(b"\n")
        for line in self._lines.feed(_SSE_LINE_END.sub(b"\n", data) if b"\r" in data else data):
            yield from self._read(line)

    def finish(self) -> Iterator[Frame]:
        for line in self._lines.finish():
            yield from self._read(line)
        self._in_long_line = False
        yield from self._dispatch()

    def _read(self, line: Frame) -> Iterator[Frame]:
        text = line.data if self._begun else line.data.removeprefix(_BOM)
        continues, self._in_long_line, self._begun = self._in_long_line, not line.newline, True
        if continues:
            yield from self._hold(text if self._field == b"data" else b"")
        elif not text:
            yield from self._dispatch()
        else:
            self._field, _, value = text.partition(b":")
            if self._field == b"event":
                self._event = value.removeprefix(b" ")
            elif self._field == b"data":
                yield from self._hold((b"\n" if self._has_data else b"") + value.removeprefix(b" "))
                self._has_data = True

    def _dispatch(self) -> Iterator[Frame]:
        if self._held:
            yield self._take(event=self._event)
        self._event, self._has_data = b"", False


FRAMINGS = {"lines": Lines, "body": Body, "events": Events}


MAX_HELD_BYTES = 64 << 10

_EVENT_END = re.compile(rb"(?>\r\n|\n|\r){2}")


class EndpointRewriter:
    """The first event of a legacy SSE stream names the URL to post to, which must lead through the proxy.

    `route` is given that URL, and returns the one to send in its place. All else passes unchanged.
    """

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
        """Returns what is still held when the stream ends or breaks."""
        held, self._held = self._held, None
        return held or b""
