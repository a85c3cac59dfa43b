"""What it takes to compare the tool calls of a session's two views, and the differences that can turn up."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from keelmark.events.event import Sighting
from keelmark.proof.record import Record
from keelmark.verify.findings import Finding

GAP, EXPLAINED, PENDING = "gap", "explained", "pending"

DIFFERENCES = {
    "call_not_hooked": "is in the transcript, but no hook saw it",
    "script_not_hooked": "is a script whose first call no hook saw",
    "attempt_not_hooked": "ran, but no hook saw it start",
    "result_not_hooked": "has a result in the transcript that no hook saw",
    "call_not_in_transcript": "was seen by a hook, but is not in the transcript",
    "result_not_in_transcript": "has a result that a hook saw and the transcript lacks",
    "input_differs": "has one input in the hooks and another in the transcript",
    "output_differs": "has one result in the hooks and another in the transcript",
    "inherited_call": "was copied from the session that this one was forked from",
    "call_never_started": "was refused or interrupted before any hook could fire",
    "call_interrupted": "was in a turn that was cut short, so no hook saw its result",
    "result_not_comparable": "has a result that the hooks saw only in another form",
    "call_has_no_hook": "is of a kind for which the client fires no hook",
    "call_left_no_row": "was made by a script, and failed or is of a kind that the transcript leaves out",
    "typed_input": "typed into a running program, which fires no hook; the input is from the transcript",
    "input_rewritten": "ran with another input than the one asked for, as after a rewrite by another hook",
    "result_has_no_hook": "failed, was refused or outlived its turn, so the client fired no hook for its result",
    "in_flight": "is still running, or its rows have not been copied yet",
}


class Difference(NamedTuple):
    weight: str  # GAP, EXPLAINED or PENDING.
    kind: str  # A key of DIFFERENCES.
    tool: str
    call_id: str
    seq: int


class Comparison(ABC):
    """Takes the sightings of calls, results, replies and messages, in ledger order."""

    def __init__(self) -> None:
        self.live = False  # A hook has been seen.

    @abstractmethod
    def see(self, sighting: Sighting) -> None: ...

    @abstractmethod
    def count(self) -> int:
        """The number of calls that either view saw."""

    @abstractmethod
    def differences(self, *, ended: bool, settled: int) -> Iterator[Difference]:
        """Hooks before record `settled` have had their rows copied."""

    def see_row(self, file: str, record: Record) -> None:  # noqa: B027
        """Takes every line of the agent's own files, whatever it holds."""

    def other_differences(self, settled: int) -> Iterator[tuple[str, Finding]]:
        """Those that are not about a call, each with its weight."""
        return iter(())
