"""Tidies one call's traces for a reader: copied passages get their full extent, and repeats are left out."""

from __future__ import annotations

from keelmark.forensics.flows import Trace
from keelmark.forensics.folding import key_of, plain, shared_start
from keelmark.forensics.kinds import DESTINATIONS
from keelmark.forensics.matching import EXACT
from keelmark.forensics.results import MODEL

MIN_PASSAGE_CHARS = 26  # A shorter phrase recurs by chance.
_MAX_GROWTH = 200


def tidy(traces: list[Trace]) -> list[Trace]:
    kept: list[Trace] = []
    passages: list[Trace] = []
    seen = set()
    for trace in traces:
        value = trace.value
        if value.kind == "passage" and trace.path:
            if joined := passages and _joined(passages[-1], trace):
                passages[-1] = joined
            else:
                passages.append(trace)
        elif (value.text, value.path) not in seen:
            seen.add((value.text, value.path))
            if not value.minor or (trace.path and trace.path[0].document.role != MODEL):
                kept.append(trace)
    covered = {trace.value.path for trace in kept if trace.path and trace.value.kind == "text"}
    reached = 0
    for trace in map(_grown, passages):
        value = trace.value
        if value.end > reached and value.path not in covered and len(value.text) >= MIN_PASSAGE_CHARS:
            kept.append(trace)
            reached = value.end
    # Of an argument that came from nowhere, one line says so.
    told, shown = {trace.value.path for trace in kept if trace.path}, []
    for trace in sorted(kept, key=lambda trace: (trace.value.start, -trace.value.end)):
        value = trace.value
        if trace.path or value.kind in DESTINATIONS or value.path not in told or (value.alone and value.kind != "word"):
            shown.append(trace)
            told.add(value.path)
    return shown


def _joined(first: Trace, second: Trace) -> Trace | None:
    one, other = first.path[0], second.path[0]
    if first.value.path != second.value.path or first.value.encodings or second.value.encodings:
        return None
    if one.view is not other.view or not 0 <= other.start - one.end <= second.value.start - first.value.end + 200:
        return None
    between, gap = first.call.text[first.value.end : second.value.start], one.view.text[one.end : other.start]
    if second.value.start < first.value.end or "\0" in gap or key_of(gap) != key_of(between):
        return None
    transform = one.transform if gap == between and other.transform == EXACT else "spacing"
    value = first.value._replace(end=second.value.end)  # Its text is filled in once, when it is grown.
    return Trace(value, first.call, (one._replace(end=other.end, transform=transform), *first.path[1:]), value)


def _grown(trace: Trace) -> Trace:
    """Passages are looked for in pieces of a fixed size, so a copy may go on past both ends."""
    value, seen, used, source = trace.value, trace.path[0], trace.call.text, trace.path[0].view.text
    if value.encodings:
        return trace
    ahead = _shared(used[value.end : value.end + _MAX_GROWTH], source[seen.end : seen.end + _MAX_GROWTH])
    before = (
        used[max(value.start - _MAX_GROWTH, 0) : value.start],
        source[max(seen.start - _MAX_GROWTH, 0) : seen.start],
    )
    behind = _shared(before[0][::-1], before[1][::-1])
    start, end = value.start - behind, value.end + ahead
    value = value._replace(text=used[start:end], start=start, end=end)
    seen = seen._replace(start=seen.start - behind, end=seen.end + ahead)
    if seen.transform == EXACT and source[seen.start : seen.end] != value.text:
        seen = seen._replace(transform="case")
    return Trace(value, trace.call, (seen, *trace.path[1:]), value)


def _shared(one: str, other: str) -> int:
    """The length of their common start, in whole words and within one field."""
    folded = plain(one)
    common = folded[: shared_start(folded, plain(other))].partition("\0")[0]
    if one[len(common) : len(common) + 1].isalnum() or other[len(common) : len(common) + 1].isalnum():
        common = common.rpartition(" ")[0]
    return len(common.rstrip())
