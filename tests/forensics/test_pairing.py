"""Which call a result answers, where ids recur. The analysis, the exports and the replay UI must agree."""

from types import SimpleNamespace

import pytest

from keelmark.events.event import Event, Sighting
from keelmark.events.timeline import pair_calls
from keelmark.forensics.analysis import Analysis
from keelmark.web.conversation import Conversation

KINDS = {"c": "tool.call", "r": "tool.result", "m": "llm.request"}


def event(seq, letter):
    data = {"call_id": "0", "tool": "find", "input": f"question {seq}", "output": f"answer {seq}"}
    return Event(Sighting(SimpleNamespace(seq=seq, time=""), "hook", KINDS[letter], data))


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        pytest.param("crcr", {0: 1, 2: 3}, id="one after another"),
        pytest.param("ccrr", {0: 2, 1: 3}, id="side by side"),
        pytest.param("cmcr", {2: 3}, id="the first was never answered"),
        pytest.param("cmr", {0: 2}, id="answered in a later turn"),
        pytest.param("rc", {}, id="a result with no call"),
    ],
)
def test_every_reader_pairs_alike(letters, expected):
    events = [event(seq, letter) for seq, letter in enumerate(letters)]
    pair_calls(events)
    assert {call.seq: call.result.seq for call in events if call.result} == expected
    assert {call.event.seq: call.result.event.seq for call in Analysis("s", events).calls if call.result} == expected
    assert {row.event.seq: row.result.seq for row in Conversation(events).rows if row.result} == expected
