"""Joins text that was recorded in pieces, so that a value is found wherever the cuts fell."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import Any

from keelmark.store.masking.patterns import far
from keelmark.store.masking.span import Span

# How a streamed reply shows in a record's line, however its chunks are framed.
_STREAM_MARK = r'"(?:delta|partial_json|candidates)\\*": ?[\\"{\[]|"text_completion'
# Such a line can hold a value without spelling it as the payload does: in chunks, in base64, or with more escapes.
OPAQUE_MARK = rf'{_STREAM_MARK}|,"base64":"|(?:"salt":"[0-9a-f]+"|\}}),"text":"'.encode()

_STREAMED_FIELDS = rb"content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content|refusal"


class Joined:
    """`places` are where the pieces lie in the data that they came from."""

    def __init__(self, data: bytes, places: list[tuple[int, int]]) -> None:
        self.text = b"".join([data[start:end] for start, end in places])
        self._places = places

    def split(self, spans: list[Span]) -> Iterator[Span]:
        """Turns spans of the joined text into spans of the data."""
        offsets = [0, *accumulate(end - start for start, end in self._places)] if spans else []
        for start, end, kind in spans:
            number = bisect_right(offsets, start) - 1
            while start < end:
                shift, stop = self._places[number][0] - offsets[number], min(end, offsets[number + 1])
                if start < stop:
                    yield Span(start + shift, stop + shift, kind)
                start, number = stop, number + 1


@cache
def _stream_field(depth: int) -> re.Pattern[bytes]:
    """At depth 1 the chunks are themselves inside a JSON string."""
    quote = rb'\\"' if depth else b'"'
    content = rb'(?:[^"\\]++|\\\\(?:\\.|[^"\\])|\\[^"\\])*+' if depth else rb'(?:[^"\\]++|\\.)*+'
    return re.compile(rb'"(%b)%b: ?%b(%b)' % (_STREAMED_FIELDS, quote, quote, content))


def streamed_texts(data: bytes) -> Iterator[Joined]:
    """Server-sent events are read as such. Chunks that were kept in any other way are joined field by field."""
    mark = far(_STREAM_MARK).search(data)
    if not mark:
        return
    from keelmark.sources.sdk.streams import stream_texts

    texts = stream_texts(data)
    if not texts:
        fields = defaultdict(list)
        for found in _stream_field(b'\\":' in mark[0]).finditer(data):
            fields[found[1]].append(found.span(2))
        texts = list(fields.values())
    yield from (Joined(data, places) for places in texts if len(places) > 1)


_LINE_END = r"(?:\r?\n|(?:\\+r)?\\+n)"
WRAPPED_MARK = f"[A-Za-z0-9+/]{{60}}{_LINE_END}[A-Za-z0-9+/]".encode()


def unwrapped_texts(data: bytes) -> Iterator[Joined]:
    """Base64 or hex that a tool broke into lines."""
    for block in far(f"(?:[A-Za-z0-9+/]{{60,}}{_LINE_END})+[A-Za-z0-9+/]+").finditer(data):
        lines = re.compile(rb"\\+[rn]|([A-Za-z0-9+/]+)").finditer(data, *block.span())
        yield Joined(data, [line.span() for line in lines if line[1]])


def strings_in(value: Any) -> Iterator[str]:
    """The strings in a JSON value, in order and without the keys."""
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, (dict, list)):
            waiting += reversed(each.values() if isinstance(each, dict) else each)
