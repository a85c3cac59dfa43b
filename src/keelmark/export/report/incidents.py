"""The section on incidents and flagged text."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.catalogue.phrases import OUTCOMES, argument_name, one_line
from keelmark.export.checked import Checked
from keelmark.export.report.blocks import (
    BAD,
    CODE,
    MARK,
    MUTED,
    PLAIN,
    STRONG,
    WARN,
    Block,
    Card,
    Heading,
    Paragraph,
    Rich,
    Row,
    Table,
    Text,
    first_of,
    moment,
    sentence,
)
from keelmark.export.report.verdict import caution
from keelmark.forensics.results import Flag, Flow, Hop, Incident, Place, describe, rank

MAX_INCIDENTS = 25
MAX_FLOWS, MAX_HOPS = 10, 20  # Of one incident.
NAME_CHARS, VALUE_CHARS, TITLE_CHARS, REASON_CHARS = 120, 180, 320, 600

_TONES = {"high": BAD, "medium": WARN, "low": PLAIN}
_HOPS = {"source": "Asked", "origin": "Origin", "relay": "Passed on", "reply": "Reply", "action": "Action"}


def incidents(checked: Checked, full: bool) -> Iterator[Block]:
    yield from caution(checked)
    found = checked.analysis.incidents
    meaning = "An incident is a tool call that outside text steered, or one that carried a secret out."
    none = "Whether there was one is unknown. What can be read shows none." if checked.unread else "None was found."
    yield Paragraph(meaning if found else f"{meaning} {none}")
    shown, note = first_of(found, full, MAX_INCIDENTS)
    for number, incident in enumerate(shown, 1):
        title = f"{number}. {one_line(checked.mask(incident.title), TITLE_CHARS)}"
        yield Card(_TONES[incident.severity], incident.severity.title(), title, [*_incident(checked, incident, full)])
    yield from note
    if flags := sorted(checked.analysis.flags, key=lambda flag: -rank(flag.severity)):
        yield Heading("Flagged text")
        yield Paragraph("Wording that matches a rule. A flag is only advice: harmless text can match.")
        some, note = first_of(flags, full)
        yield Table(["Severity", "Rule", "Where", "Text"], [11, 21, 32, 36], [_flag(flag) for flag in some])
        yield from note


def _flag(flag: Flag) -> Row:
    severity = Text(flag.severity.title(), _TONES[flag.severity])
    return [severity, flag.rule, _cite(flag.place), Text(one_line(flag.place.text, VALUE_CHARS), CODE)]


def _incident(checked: Checked, incident: Incident, full: bool) -> Iterator[Block]:
    yield Paragraph([Text(OUTCOMES[incident.outcome], STRONG), Text(f" {moment(incident.time)}", MUTED)])
    yield Paragraph(" ".join(sentence(one_line(checked.mask(each), REASON_CHARS)) for each in incident.reasons))
    flows, note = first_of(incident.flows, full, MAX_FLOWS)
    yield Table(["Value", "Came from", "Used in"], [36, 32, 32], [_flow(flow) for flow in flows])
    yield from note
    for heading, hops in ("Linked by value or id", incident.chain), ("Near in time only", incident.temporal):
        shown, note = first_of(hops, full, MAX_HOPS)
        if rows := [_hop(hop) for hop in shown]:
            yield Table(["Step", "Record", heading, "Recorded text"], [12, 9, 27, 52], rows)
        yield from note


def _flow(flow: Flow) -> Row:
    how = "" if flow.transform in ("exact", "none") else f", transformed ({flow.transform})"
    use = one_line(f"{flow.use.tool}, as “{argument_name(flow.use.path)}”", NAME_CHARS)
    value = Text(one_line(flow.value, VALUE_CHARS), MARK)
    return [value, _cite(flow.origin) + how, f"{use} (record {flow.use.seq})"]


def _hop(hop: Hop) -> Row:
    value = hop.place.text if hop.link == "value" else ""
    before, found, after = hop.excerpt.partition(value) if value else (hop.excerpt, "", "")
    excerpt: Rich = [Text(before, CODE), Text(found, MARK), Text(after, CODE)]
    step, record = Text(_HOPS.get(hop.step, hop.step.title()), STRONG), hop.place.seq
    return [step, Text("" if record is None else str(record), MUTED), _who(hop.place), excerpt]


def _who(place: Place) -> str:
    return one_line(describe(place), NAME_CHARS)


def _cite(place: Place) -> str:
    who = _who(place)
    return who if place.seq is None else f"{who} (record {place.seq})"
