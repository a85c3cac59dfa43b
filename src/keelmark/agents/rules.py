"""What an agent supplies for its calls to be compared: a normaliser, and a table of explained differences."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from keelmark.events.event import HOOK, Json, Sighting
from keelmark.events.fingerprint import fingerprint

# The four steps of a call: the hooks before and after it, and the transcript's rows for it and for its result.
ATTEMPT, RETURN, REQUEST, ANSWER = "attempt", "return", "request", "answer"

GAP, EXPLAINED, PENDING = "gap", "explained", "pending"
NO_DIFFERENCE, IN_FLIGHT = "", "in_flight"


class ComparedCall:
    """What the two views hold of one call. Its content is kept only as fingerprints, called forms."""

    __slots__ = ("earlier", "forms", "hook_seq", "id", "keys", "seq", "tool")

    def __init__(self, call_id: str, seq: int) -> None:
        self.id, self.seq, self.tool = call_id, seq, ""
        self.hook_seq = -1  # The last hook that saw it.
        self.keys = b"", b""  # Where calls are matched by content: its first key, and its last.
        self.forms: dict[str, bytes] = {}  # By step or other fact: its last form, if it has any.
        self.earlier: dict[str, list[bytes]] = {}  # Where an id recurs: the forms before that, less immediate repeats.

    def __contains__(self, fact: str) -> bool:
        return fact in self.forms

    def add(self, fact: str, form: bytes = b"") -> None:
        last = self.forms.get(fact, b"")
        if form and last and form != last:
            self.earlier.setdefault(fact, []).append(last)
        self.forms[fact] = form or last

    def note(self, **facts: object) -> None:
        """Add the facts that are true."""
        for fact, holds in facts.items():
            if holds:
                self.add(fact)

    def set(self, fact: str, holds: object) -> None:
        """Add a fact or take it away, where the latest sighting decides."""
        if holds:
            self.add(fact)
        else:
            self.forms.pop(fact, None)

    def last(self, fact: str) -> bytes:
        return self.forms.get(fact, b"")

    def every(self, fact: str) -> list[bytes]:
        return [*self.earlier.get(fact, ()), self.forms[fact]] if self.forms.get(fact) else []

    def differs(self, one: str, other: str) -> bool:
        """Say whether two steps both have forms, and not the same ones."""
        first, second = self.forms.get(one), self.forms.get(other)
        return bool(first and second) and (first != second or self.earlier.get(one) != self.earlier.get(other))


class Explanation(NamedTuple):
    """A `gap` counts `instead` as something else for a call that has every fact in `when`, and none in `unless`.

    The facts are the call's steps, whatever its agent's rules add, and `ended` once the session has ended.
    """

    gap: str
    instead: str
    when: str = ""
    unless: str = ""


class Difference(NamedTuple):
    weight: str  # GAP, EXPLAINED or PENDING.
    kind: str
    reason: str
    call_id: str | None
    seq: int


class Rules:
    """One session's rules. As they stand, they suit an agent that gives both views the same ids and content."""

    # Without ids, calls are matched by their sightings' `match`, and the facts `ran` and `denied` say which had hooks.
    by_content = False

    # The first row that fits a gap decides.
    explanations: tuple[Explanation, ...] = (
        Explanation("call_not_hooked", IN_FLIGHT, unless="answer ended"),
        Explanation("call_not_hooked", "call_never_started", unless="answer"),
        Explanation("result_not_hooked", IN_FLIGHT, unless="answer ended"),
        Explanation("result_not_hooked", "call_interrupted", unless="answer"),
    )

    live = False  # A hook has been seen.

    def normalise(self, call: ComparedCall, sighting: Sighting, raw: Json) -> None:
        """Add to `call` the step that a sighting shows. `raw` is the hook or row that it was read from."""
        if sighting.kind == "tool.call":
            call.tool = sighting.data["tool"]
            call.add(ATTEMPT if sighting.view == HOOK else REQUEST, fingerprint(self.input_form(sighting.data)))
        else:
            call.add(RETURN if sighting.view == HOOK else ANSWER, fingerprint(self.output_form(sighting.data)))

    def input_form(self, call: Json) -> object:
        """Return what both views must agree on in a call."""
        return call["tool"], call["input"]

    def output_form(self, result: Json) -> object:
        """Return what both views must agree on in a result."""
        return result["output"]

    def judge(self, call: ComparedCall) -> dict[str, object]:
        """Return the facts that are known only once the records have run out."""
        return {"input_differs": call.differs(ATTEMPT, REQUEST), "output_differs": call.differs(RETURN, ANSWER)}

    def see_words(self, sighting: Sighting, raw: Json) -> None:
        """Take a message or a reply."""

    def see_row(self, file: str, row: Json, seq: int) -> None:
        """Take any row of the agent's own files."""

    def other_differences(self, calls: Iterable[ComparedCall], settled: int) -> Iterator[Difference]:
        """Yield those that no one call shows. Hooks before record `settled` have had their rows copied."""
        return iter(())
