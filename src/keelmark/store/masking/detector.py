"""Runs the rules over a text.

One re2 pass says which rules have a cue in it, and mostly none has. Each of those then finds its cues, and reads a
bounded stretch at each, so the time is linear.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from keelmark.store.masking.patterns import compile_set, far
from keelmark.store.masking.pieces import OPAQUE_MARK
from keelmark.store.masking.rules import names, places, tokens
from keelmark.store.masking.rules.rule import HARMLESS, JUDGED_BYTES, Rule, run_end
from keelmark.store.masking.span import MAX_VALUE_BYTES, VAGUE_KINDS, Span

RULES = (*tokens.RULES, *places.RULES, *names.RULES)  # Of two that find the same value, the first names it.

_MAX_BLOB_BYTES = 1 << 16  # For the rest of a value that is one unbroken run.
_OVERLAP = 64  # A cue may begin this far back in what the one before it took.


@cache
def _cued_rules() -> Callable[[bytes], list[int] | None]:
    return compile_set([*(rule.cue.encode() for rule in RULES), OPAQUE_MARK])


def is_suspect(line: bytes) -> bool:
    """False only for a record's line in whose payload no rule can find anything."""
    return bool(_cued_rules()(line))


def detect(data: bytes) -> list[Span]:
    """In order. They may overlap, but none lies within one that names its issuer."""
    cued = _cued_rules()(data)
    if not cued:
        return []
    found: list[Span] = []
    for rule in (rule for number, rule in enumerate(RULES) if number in cued):
        taken = {span.start for span in found} if rule.is_guess else ()
        found += [span for span in _apply(rule, data) if span.kind != HARMLESS and span.start not in taken]
    spans: list[Span] = []
    covered = 0
    for span in sorted(found, key=lambda span: (span.start, -span.end, span.kind in VAGUE_KINDS)):
        if span.end > covered and (not spans or span[:2] != spans[-1][:2]):
            spans.append(span)
            covered = covered if span.kind in VAGUE_KINDS else span.end
    return spans


def _apply(rule: Rule, data: bytes) -> Iterator[Span]:
    search, at = far(rule.cue).search, 0
    while cue := search(data, at):
        start, end = cue.span()
        at = max(start + 1, end - _OVERLAP)
        for span in rule.read(data, start, end):
            length = span.end - span.start
            if span.kind != HARMLESS and length >= MAX_VALUE_BYTES - _OVERLAP:
                span = span._replace(end=run_end("[A-Za-z0-9+/_-]", data, span.end, _MAX_BLOB_BYTES))
            if span.kind != HARMLESS and span.kind not in VAGUE_KINDS:
                at = max(at, span.end)
            elif span.kind == HARMLESS or length >= JUDGED_BYTES:  # A short value may name another, as a DSN does.
                at = max(at, span.end - _OVERLAP)
            yield span
