"""HTTP/1.1 messages as a series of events: a head, the pieces of a body, and an end."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser

MAX_HEAD_BYTES = 256 << 10

Headers = list[tuple[bytes, bytes]]

_NOT_PASSED = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade expect host accept-encoding".split()
)


class Head(NamedTuple):
    method: bytes  # Empty in a response.
    status: int  # 0 in a request.
    text: bytes  # A request's target, or a response's reason.
    headers: Headers  # As they came.
    fields: dict[bytes, bytes]  # By name in lower case. The values of a repeated one are joined with commas.
    is_old: bool  # Before HTTP/1.1, which brought chunks.
    keep_alive: bool

    def end_to_end(self) -> Headers:
        """The headers that a proxy passes on as they are."""
        dropped = _NOT_PASSED
        if named := self.fields.get(b"connection"):
            dropped |= {name.strip() for name in named.lower().split(b",")} - {b"content-length"}
        return [header for header in self.headers if header[0].lower() not in dropped]


class End(NamedTuple):
    trailers: Headers


Event = Head | bytes | End


def encode_head(first_line: bytes, headers: Headers) -> bytes:
    return b"\r\n".join([first_line, *map(b": ".join, headers), b"\r\n"])


def encode_body(event: bytes | End, *, chunked: bool) -> bytes:
    if isinstance(event, End):
        return encode_head(b"0", event.trailers) if chunked else b""
    return b"%x\r\n%b\r\n" % (len(event), event) if chunked and event else event


class Reader:
    """Turns one side's bytes into `events`. Once `fault` is set, no more will follow those that are there.

    The methods named `on_...` are the parser's callbacks.
    """

    def __init__(self, *, requests: bool) -> None:
        self.events: deque[Event] = deque()
        self.fault = ""
        self.malformed = False
        self._parser = HttpRequestParser(self) if requests else HttpResponseParser(self)
        self._text, self._headers = b"", Headers()
        self._bytes_without_event = 0
        self._ends_at_close = False

    def feed(self, data: bytes) -> None:
        """No data means the end of input."""
        if self.fault:
            return
        if not data:
            if self._ends_at_close:
                self.on_message_complete()
            self.fault = "the connection was closed"
        self._bytes_without_event += len(data)
        try:
            while data:
                data = self._parse(data)
            if self._bytes_without_event > MAX_HEAD_BYTES:
                raise HttpParserError
        except HttpParserError:
            self.fault, self.malformed = "what came was not valid HTTP/1.1, or had over 256 KiB of headers", True

    def _parse(self, data: bytes) -> bytes:
        """Returns what must be parsed again.

        The parser stops before the body of a request that offers an upgrade, as Java's client does. No upgrade is
        passed on, so that request is read once more without the offer.
        """
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as stop:
            head = self.events[-2]
            if not isinstance(head, Head) or head.method in (b"", b"CONNECT"):
                raise HttpParserError from None
            del self.events[-2], self.events[-1]
            self._parser = HttpRequestParser(self)
            first_line = b"%b %b HTTP/1.%d" % (head.method, head.text, not head.is_old)
            headers = [header for header in head.headers if header[0].lower() != b"upgrade"]
            return encode_head(first_line, headers) + data[int(stop.args[0]) :]
        return b""

    def _emit(self, event: Event) -> None:
        self.events.append(event)
        self._bytes_without_event = 0

    def on_url(self, part: bytes) -> None:
        self._text += part

    on_status = on_url
    on_body = _emit

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, fields = self._parser, dict[bytes, bytes]()
        for name, value in self._headers:
            key = name.lower()
            fields[key] = b"%b, %b" % (fields[key], value) if key in fields else value
        method, status = (
            (parser.get_method(), 0) if isinstance(parser, HttpRequestParser) else (b"", parser.get_status_code())
        )
        if fields.get(b"transfer-encoding", b"chunked").lower() != b"chunked" or not (method or status >= 100):
            raise HttpParserError
        self._ends_at_close = not (method or b"content-length" in fields or b"transfer-encoding" in fields)
        is_old = parser.get_http_version() != "1.1"
        keep_alive = parser.should_keep_alive() and not is_old
        self._emit(Head(method, status, self._text, self._headers, fields, is_old, keep_alive))
        self._text, self._headers = b"", []

    def on_message_complete(self) -> None:
        self._emit(End(self._headers))
        self._headers, self._ends_at_close = [], False
