"""Runs the sources and the verifier alone, which is many times quicker than a whole analysis."""

import json

from fuzz.sessions import InMemory, never_refused

from keelmark.events.event import EVENT_KINDS
from keelmark.events.timeline import Timeline, read_events
from keelmark.formats.registry import SOURCES, examine
from keelmark.proof.record import Record
from keelmark.verify.examine import Examination

_TEXT_FIELDS = {
    "message": ("role", "text"),
    "llm.response": ("text",),
    "tool.call": ("tool", "call_id"),
    "tool.result": ("tool", "call_id"),
    "gap": ("gap", "reason"),
}


def check_events(data):
    """Events are canonical, and sharing one pass changes neither them nor what the verifier finds."""
    session, timeline = InMemory(data), Timeline(InMemory.id, SOURCES)
    with never_refused():
        found = Examination(timeline.reader, timeline.see).run(lambda: session.lines, [])
        assert found == examine(session.id).run(lambda: session.lines, [])
        alone = read_events(session.id, (Record(line, 0) for line in session.lines), SOURCES)
    assert json.dumps([each.to_json() for each in timeline.events()]) == json.dumps([each.to_json() for each in alone])
    for event in alone:
        assert event.kind in EVENT_KINDS
        assert all(isinstance(event.data[name], str) for name in _TEXT_FIELDS.get(event.kind, ()))
