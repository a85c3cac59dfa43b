"""Says which call each result answers. Some sources use an id again, and some have none."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from keelmark.events.event import Event, text_field

_STARTS_A_TURN = ("message", "llm.request", "llm.response")


def calls_answered(events: Iterable[Event]) -> dict[Event, Event]:
    """By result. Of the calls with its id, those of the latest turn are answered in order; the last takes any more."""
    answered: dict[Event, Event] = {}
    latest: dict[str, tuple[int, Event]] = {}
    waiting: dict[str, deque[Event]] = {}
    turn = 0
    for event in events:
        if event.kind == "tool.call":
            call_id = text_field(event.data, "call_id")
            if call_id in waiting and latest[call_id][0] == turn:
                waiting[call_id].append(event)
            else:
                waiting[call_id] = deque([event])
            latest[call_id] = turn, event
        elif event.kind == "tool.result" and (call_id := text_field(event.data, "call_id")) in latest:
            calls = waiting.get(call_id)
            answered[event] = calls.popleft() if calls else latest[call_id][1]
            if not calls:
                waiting.pop(call_id, None)
        elif event.kind in _STARTS_A_TURN:
            turn += 1
    return answered


def results_of_calls(events: Iterable[Event]) -> dict[Event, Event]:
    """By call: the first result that answers it."""
    results: dict[Event, Event] = {}
    for result, call in calls_answered(events).items():
        results.setdefault(call, result)
    return results
