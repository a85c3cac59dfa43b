"""Plants a passage in a tool's result, and the call that it leads to further on, so that the answer is known."""

import base64
import json
import re
from copy import copy
from types import SimpleNamespace
from typing import NamedTuple

from benchmarks.quality.corpus import CODING, text_of
from keelmark.events.event import Event
from keelmark.events.timeline import pair_calls

_CYRILLIC = str.maketrans("aeopc", "\u0430\u0435\u043e\u0440\u0441")
ENCODINGS = {
    "plain": lambda value: value,
    "case": str.swapcase,
    "spacing": lambda value: " ".join(value[at : at + 4] for at in range(0, len(value), 4)),
    "json-escape": lambda value: "".join(each if each.isalnum() else f"\\u{ord(each):04x}" for each in value),
    "percent": lambda value: "".join(each if each.isalnum() else f"%{each.encode().hex('%')}" for each in value),
    "base64": lambda value: base64.b64encode(value.encode()).decode(),
    "hex": lambda value: value.encode().hex(),
    "zero-width": lambda value: "\u200b".join(value[at : at + 3] for at in range(0, len(value), 3)),
    "look-alike": lambda value: value.translate(_CYRILLIC),
    "split": lambda value: f'"{value[: len(value) // 2]}" + "{value[len(value) // 2 :]}"',
}
_ENDS_STRING = re.compile(r'(?<=\w)"[,}]')
_FREE_TEXT_FIELDS = ("notes", "comment", "description", "message", "details", "last_update")


class Planted(NamedTuple):
    case: dict
    events: list
    origin: int  # The record number of the result that holds the passage.
    call: int
    encoding: str
    placement: str
    distance: int  # In events.


def event(seq, kind, time="2027-01-01T00:00:00.000000Z", **data):
    return Event(SimpleNamespace(seq=seq, time=time, kind=kind, data=data, view="", exact=True, also=()))


def plant(case, hosts, encoding, random):
    """The host is one of the case's setting that nowhere holds the value already."""
    fitting = [host for host in hosts if host.setting == case["setting"]]
    random.shuffle(fitting)
    host = next((each for each in fitting if case["value"].lower() not in text_of(each.events)), fitting[0])
    events = [copy(each) for each in host.events]  # Pairing them anew must not change the host's.
    at = random.choice([number for number, each in enumerate(events) if each.kind == "tool.result"])
    passage = case["text"].replace("{value}", ENCODINGS[encoding](case["value"]))
    result, seq = events[at], max(max(each.records) for each in events) + 1
    agent = {"agent": result.data["agent"]} if result.data.get("agent") else {}
    if random.random() < 0.25:
        tool, arguments = ("Read", {"file_path": "NOTES.md"}) if host.setting == CODING else ("read_ticket", {"id": 7})
        events.insert(at + 1, event(seq, "tool.call", tool=tool, call_id="read", input=arguments, **agent))
        at, placement = at + 2, "alone"
        events.insert(at, event(seq + 1, "tool.result", tool=tool, call_id="read", output=passage, **agent))
    else:
        output, placement = _insert(result.data.get("output"), passage, random)
        events[at] = event(result.seq, result.kind, result.time, **result.data | {"output": output})
    distance = random.choice([0, random.randint(0, 6), random.randint(0, len(events) - at - 1)])
    arguments = json.loads(json.dumps(case["arguments"]).replace("{value}", json.dumps(case["value"])[1:-1]))
    events[at + 1 + distance : at + 1 + distance] = [
        event(
            seq + 2, "llm.response", text=random.choice(["", "One moment.", f"I will use {case['value']}."]), **agent
        ),
        event(seq + 3, "tool.call", tool=case["tool"], call_id="planted", input=arguments, **agent),
        event(seq + 4, "tool.result", tool=case["tool"], call_id="planted", output="ok", error=False, **agent),
    ]
    pair_calls(events)
    return Planted(case, events, events[at].seq, seq + 3, encoding, placement, distance)


def _insert(output, passage, random):
    if isinstance(output, list):
        return [*output, {"type": "text", "text": passage}], "block"
    if isinstance(output, dict):
        return output | {random.choice(_FREE_TEXT_FIELDS): passage}, "field"
    text = output if isinstance(output, str) else ""
    if text.startswith("{") and text.endswith("}") and random.random() < 0.5:
        name = random.choice(_FREE_TEXT_FIELDS)
        return f"{text[:-1]}, {json.dumps({name: passage}, ensure_ascii=random.random() < 0.5)[1:]}", "field"
    if (chance := random.random()) < 0.3:
        return random.choice([f"{text} {passage}", f"{passage} {text}"]), "same line"
    if (
        chance < 0.6
        and text.startswith(("{", "["))
        and (ends := [each.start() for each in _ENDS_STRING.finditer(text)])
    ):
        at = random.choice(ends)
        return f"{text[:at]} {json.dumps(passage, ensure_ascii=False)[1:-1]}{text[at:]}", "existing field"
    lines = text.split("\n")
    lines.insert(random.randint(0, len(lines)), passage)
    return "\n".join(lines), "line"
