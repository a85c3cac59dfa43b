"""Marks the events that are not simply as they were recorded, so that nothing shows them as plain fact."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from keelmark.events.event import Event, Json, text_field
from keelmark.events.pairing import calls_answered
from keelmark.session.unread import erased_records
from keelmark.verify.stand_ins import StandIns


def mark_withholding(events: Sequence[Event], stand_ins: StandIns, mask: Callable[[Json], Json]) -> None:
    """Adds `later_statement`, with `stated_by` for an archive's, and `erasure`."""
    if not stand_ins.withheld:
        return
    restated, erasures = set(stand_ins.restated), dict[int, Json]()
    for erasure, seqs in erased_records(stand_ins):
        about = {name: getattr(erasure, name) for name in ("reason", "by", "place", "time")}
        erasures |= dict.fromkeys(seqs, mask(about | {"text": erasure.describe()}))
    for event in events:
        for seq in event.records:
            if seq in restated:
                event.data |= {"later_statement": True, "stated_by": "archive"}
            elif seq in stand_ins.statements:
                event.data["later_statement"] = True
            if seq in erasures:
                event.data["erasure"] = erasures[seq]


def mark_guessed_pairs(events: Sequence[Event]) -> None:
    """Where calls with one id were waiting together, only their order says which result answers which."""
    ids = [text_field(event.data, "call_id") for event in events if event.kind == "tool.call"]
    if len(set(ids)) == len(ids):
        return
    answered = calls_answered(events)
    latest: dict[str, Event] = {}
    overtaking: set[Event] = set()  # Calls that were made before an earlier one with their id was answered.
    for event in events:
        call_id = text_field(event.data, "call_id")
        if event.kind == "tool.call":
            latest[call_id] = event
        elif call := answered.get(event):
            if call is not latest[call_id]:
                overtaking.add(latest[call_id])
            if latest[call_id] in overtaking:
                event.data |= {"pairing": "guessed", "tool": text_field(call.data, "tool")}
