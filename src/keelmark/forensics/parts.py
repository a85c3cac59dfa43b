"""The parts of a value that are worth tracing by themselves, such as a URL's host or what its query carries."""

from __future__ import annotations

import re

from keelmark.forensics.kinds import kind_of
from keelmark.forensics.values import COMMAND_FIELDS, Value, field_name


def parts_of(value: Value) -> list[Value]:
    """What to look for if the whole value appeared nowhere, best first. The model may have completed it."""
    text, spans = value.text, []
    if value.kind == "url":
        url = re.match(r"(?:[\w+]+://)?(?:[^/@]*@)?((?:www\.)?([^/:?#]*))[^?#]*", text)
        assert url
        page = len(url[0].rstrip("/"))
        spans = [(0, page, "url"), (url.start(1), len(text), "url"), (url.start(2), page, "url")]
        if text.count("/", url.end(1), page) > 1:
            spans.append((url.start(2), text.rfind("/", 0, page), "url"))
        spans.append((*url.span(2), "ip" if url[2].replace(".", "").isdigit() else "host"))
    elif value.kind == "email" and value.alone and field_name(value.path) in COMMAND_FIELDS:  # As in `ssh kim@host`.
        spans = [(text.index("@") + 1, len(text), "ip" if text[-1].isdigit() else "host")]
    elif value.kind == "host" and text.count(".") > 1 and text.index(".") >= 16:  # Data, sent as a sub-domain.
        spans = [(text.index(".") + 1, len(text), "host")]
    elif value.kind == "path":
        cuts = [match.end() for match in re.finditer(r"[/\\](?=.)", text)][-4:]
        spans = [(cut, len(text), "path") for cut in cuts if "/" in text[cut:-1] or "." in text[cut:]]
    elif value.kind == "phone" and text.startswith("+"):
        digits = [match.start() for match in re.finditer(r"\d", text)]
        spans = [(start, len(text), "phone") for start in digits[1:4] if len(digits) >= 10]
    elif value.kind == "number" and text.endswith(".0"):
        spans = [(0, len(text) - 2, "number")]
    elif value.kind == "package" and (name := re.match(r"@?[\w./-]+", text)):
        spans = [(0, name.end(), "package")]
    else:
        return []
    return [_part(value, *span) for span in dict.fromkeys(spans) if 1 < span[1] - span[0] < len(text)]


def with_carried(values: list[Value]) -> list[Value]:
    """Adds the values in the query of each URL."""
    carried = [
        _part(value, *match.span(1), kind_of(match[1]))._replace(alone=False)
        for value in values
        if value.kind == "url"
        for match in re.finditer(r"[?&#][\w.-]*=([^&#]{4,})", value.text)
    ]
    return values + carried if carried else values


def _part(value: Value, start: int, end: int, kind: str) -> Value:
    if value.encodings:
        return value._replace(text=value.text[start:end], kind=kind)
    return value._replace(text=value.text[start:end], kind=kind, start=value.start + start, end=value.start + end)
