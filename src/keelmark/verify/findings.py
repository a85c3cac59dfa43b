"""The small things that a verdict is made of."""

from __future__ import annotations

from typing import NamedTuple


class Check(NamedTuple):
    name: str
    ok: bool
    reason: str


class Caveat(NamedTuple):
    """A gap, a blind spot or a pending call. `seq` is the record that shows it."""

    kind: str
    reason: str
    call_id: str | None = None
    seq: int | None = None


class Cap(NamedTuple):
    """Why the evidence is not graded `grade`, and what would lift it."""

    grade: str
    reason: str
    lift: str


class Anchor(NamedTuple):
    """Someone else's signature over the first `records` records. `kind` is timestamp, witness or rekor.

    Unless it `counts`, `name` is only what the anchor says of itself, and `reason` says why it does not.
    """

    kind: str
    name: str
    records: int
    counts: bool
    time: str | None
    reason: str
