"""The sections on what the agent did: its incidents, its tools, and each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from keelmark.export.checked import Checked
from keelmark.export.report.blocks import (
    BAD,
    CODE,
    MARK,
    MUTED,
    OUTPUT,
    PLAIN,
    PROMPT,
    STRONG,
    WARN,
    Block,
    Card,
    Figures,
    Heading,
    Notice,
    Paragraph,
    Rich,
    Table,
    Text,
    first_of,
    moment,
    sentence,
)
from keelmark.forensics.results import Flow, Hop, Incident, Place, describe
from keelmark.index.phrases import OUTCOMES, argument_name, as_text, describe_event, main_argument, one_line
from keelmark.sources.events import Event, text_field
from keelmark.verify.wording import count_of

MAX_STEPS = 1000
MAX_INCIDENTS = 25
OUTPUT_CHARS, STEP_CHARS, REPLY_CHARS, PROMPT_CHARS = 75, 180, 320, 600

_TONES = {"high": BAD, "medium": WARN, "low": PLAIN}
_HOPS = {"source": "Asked", "origin": "Origin", "relay": "Passed on", "reply": "Reply", "action": "Action"}
_LABELS = {
    "session.start": "Start", "session.end": "End", "agent.start": "Agent start", "agent.end": "Agent end",
    "llm.response": "Agent", "tool.result": "Result",
}  # fmt: skip


def _caution(checked: Checked) -> Iterator[Block]:
    result = checked.result
    if not result.intact:
        read = count_of(len(checked.links), "record")
        yield Notice(BAD, f"Do not rely on this. It is what the altered evidence claims, in the {read} that were read.")
    elif not result:
        yield Notice(BAD if checked.exit_code else WARN, f"The evidence is {result.verdict}. This is what it claims.")
    if result.unreadable:
        yield Notice(WARN, f"This leaves out {count_of(len(result.unreadable), 'record')} that cannot be read.")


def incidents(checked: Checked, limit: int | None) -> Iterator[Block]:
    yield from _caution(checked)
    found, flags = checked.analysis.incidents, checked.analysis.flags
    meaning = "An incident is a tool call that outside text steered, or one that carried a secret out."
    yield Paragraph(f"{meaning} " + ("" if found else "None was found in what was read."))
    shown, note = first_of(found, limit and MAX_INCIDENTS)
    for number, incident in enumerate(shown, 1):
        title = f"{number}. {one_line(checked.mask(incident.title), REPLY_CHARS)}"
        yield Card(
            _TONES[incident.severity], incident.severity.title(), title, list(_incident(checked, incident, limit))
        )
    yield from note
    if flags:
        yield Heading("Flagged text")
        yield Paragraph("Wording that matches a rule. A flag is only advice: harmless text can match.")
        some, note = first_of(sorted(flags, key=lambda flag: list(_TONES).index(flag.severity)), limit)
        rows: list[list[Rich]] = [
            [
                Text(flag.severity.title(), _TONES[flag.severity]),
                flag.rule,
                _cite(checked, flag.place),
                Text(one_line(flag.place.text, STEP_CHARS), CODE),
            ]
            for flag in some
        ]
        yield Table(["Severity", "Rule", "Where", "Text"], [12, 22, 26, 40], rows)
        yield from note


def _incident(checked: Checked, incident: Incident, limit: int | None) -> Iterator[Block]:
    yield Paragraph([Text(OUTCOMES[incident.outcome], STRONG), Text(f" {moment(incident.time)}", MUTED)])
    yield Paragraph(" ".join(sentence(one_line(checked.mask(each), PROMPT_CHARS)) for each in incident.reasons))
    flows, note = first_of(incident.flows, limit and 10)
    yield Table(["Value", "Came from", "Used in"], [36, 32, 32], [_flow(checked, flow) for flow in flows])
    yield from note
    for heading, hops in ("Linked by value or id", incident.chain), ("Near in time only", incident.temporal):
        shown, note = first_of(hops, limit and 20)
        if shown:
            yield Table(
                ["Step", "Record", heading, "Recorded text"], [12, 9, 27, 52], [_hop(checked, hop) for hop in shown]
            )
        yield from note


def _flow(checked: Checked, flow: Flow) -> list[Rich]:
    how = "" if flow.transform in ("exact", "none") else f", transformed ({flow.transform})"
    use = f"{flow.use.tool}, as “{argument_name(flow.use.path)}” (record {flow.use.seq})"
    return [
        Text(one_line(flow.value, STEP_CHARS), MARK),
        _cite(checked, flow.origin) + how,
        one_line(checked.mask(use), 200),
    ]


def _hop(checked: Checked, hop: Hop) -> list[Rich]:
    value = hop.place.text if hop.link == "value" else ""
    before, found, after = hop.excerpt.partition(value) if value else (hop.excerpt, "", "")
    excerpt: Rich = [Text(before, CODE), Text(found, MARK), Text(after, CODE)]
    step, record = Text(_HOPS.get(hop.step, hop.step.title()), STRONG), hop.place.seq
    return [step, Text("" if record is None else str(record), MUTED), _who(checked, hop.place), excerpt]


def _who(checked: Checked, place: Place) -> str:
    return one_line(checked.mask(describe(place)), 120)


def _cite(checked: Checked, place: Place) -> str:
    who = _who(checked, place)
    return who if place.seq is None else f"{who} (record {place.seq})"


def activity(checked: Checked, limit: int | None) -> Iterator[Block]:
    yield from _caution(checked)
    events, endings = checked.events, checked.endings
    calls = [event for event in events if event.kind == "tool.call"]
    used = Counter(text_field(call.data, "tool") for call in calls)
    failed = Counter(text_field(call.data, "tool") for call, ending in endings.items() if ending.data.get("error"))
    unanswered = Counter(text_field(call.data, "tool") for call in calls if call not in endings)
    figures = {
        "Prompts": sum(event.kind == "message" and event.data.get("role") == "user" for event in events),
        "Tool calls": len(calls),
        "Failed calls": failed.total(),
        "Sub-agents": len({text_field(event.data, "agent") for event in events} - {""}),
        "Records read": len(checked.links) - len(checked.result.unreadable),
    }
    yield Figures([(f"{number:,}", name) for name, number in figures.items()])
    if used:
        yield Heading("Tools")
        tools, note = first_of(used.most_common(), limit)
        rows: list[list[Rich]] = [
            [Text(one_line(tool, 80), CODE), f"{count:,}", f"{failed[tool]:,}", f"{unanswered[tool]:,}"]
            for tool, count in tools
        ]
        yield Table(["Tool", "Calls", "Failed", "No result"], [52, 16, 16, 16], rows)
        yield from note
    if rows := list(_step_rows(checked, limit is None)):
        yield Heading("Step by step")
        masking = (
            "Secrets are NOT masked." if checked.evidence.include_secrets else "Secrets are masked with asterisks."
        )
        cutting = "A call shows its main argument, and long text is cut short."
        yield Paragraph(Text(f"Times are UTC, as the records state them. {cutting} {masking}", MUTED))
        yield Table(["Record", "Time", "Who", "What"], [9, 12, 14, 65], rows)


def _step_rows(checked: Checked, full: bool) -> Iterator[list[Rich]]:
    """A long session shows its start, its end, and what its incidents cite."""
    ended = set(checked.endings.values())
    steps = _merge_withheld([event for event in checked.events if event not in ended and _is_step(event)])
    flows = chain.from_iterable(
        incident.flows for incident in checked.analysis.incidents[: None if full else MAX_INCIDENTS]
    )
    actions = {(flow.use.seq, flow.use.call_id) for flow in flows}
    day, skipped = "", 0
    for number, (event, withheld) in enumerate(steps):
        in_incident = event.kind == "tool.call" and (event.seq, event.data.get("call_id")) in actions
        if not (full or in_incident or number < MAX_STEPS * 3 // 4 or number >= len(steps) - MAX_STEPS // 4):
            skipped += 1
            continue
        if skipped:
            yield ["", "", "", Text(f"{count_of(skipped, 'step')} not listed; --full lists them", PLAIN)]
            skipped = 0
        time = event.time[11:19] if event.time[:10] == day else f"{event.time[:10]} {event.time[11:19]}"
        day = event.time[:10]
        who, what = _withheld_step(withheld) if withheld else _step(event, checked.endings.get(event))
        notes: list[str | Text] = [Text("Incident", BAD), " "] if in_incident else []
        notes += [Text("Owner's later statement", WARN), " "] if "later_statement" in event.data else []
        yield [Text(str(event.seq), MUTED), Text(time, MUTED), who, notes + what]


def _is_withheld(event: Event) -> bool:
    return event.kind == "other" and event.data.get("type") == "withheld" and "logged" not in event.data


def _is_step(event: Event) -> bool:
    if event.kind == "llm.response":
        return bool(text_field(event.data, "text").strip() or event.data.get("error"))
    return event.kind != "llm.request" and (event.kind != "other" or "logged" in event.data or _is_withheld(event))


def _merge_withheld(events: list[Event]) -> list[tuple[Event, int]]:
    """Each step, with the number of withheld records that it stands for."""
    steps: list[tuple[Event, int]] = []
    for event in events:
        if _is_withheld(event) and steps and steps[-1][1]:
            steps[-1] = steps[-1][0], steps[-1][1] + 1
        else:
            steps.append((event, int(_is_withheld(event))))
    return steps


def _withheld_step(count: int) -> tuple[Rich, list[str | Text]]:
    return "", [Text(f"{count_of(count, 'record')} withheld", WARN)]


def _step(event: Event, ending: Event | None) -> tuple[Rich, list[str | Text]]:
    data = event.data
    is_nested = bool(data.get("agent"))
    if event.kind == "tool.call":
        what: list[str | Text] = [Text(one_line(text_field(data, "tool"), 80), STRONG), " "]
        what += [Text(one_line(as_text(main_argument(data.get("input"))), STEP_CHARS), CODE), " "]
        if ending is None:
            what.append(Text("No result", WARN))
        else:
            what += [Text("Failed", BAD)] if ending.data.get("error") else []
            what.append(Text(f"→ {one_line(describe_event(ending)[1], OUTPUT_CHARS)}", OUTPUT))
        return "Sub-agent call" if is_nested else "Tool call", what
    label, text = describe_event(event)
    who = _LABELS.get(event.kind) or one_line(label, 20).capitalize()
    if event.kind == "gap":
        return Text("Gap", BAD), [one_line(text, STEP_CHARS)]
    if event.kind == "message" and label == "user" and not is_nested:
        return Text("User", STRONG), [Text(one_line(text, PROMPT_CHARS), PROMPT)]
    is_reply = event.kind == "llm.response"
    shown = Text(one_line(text, REPLY_CHARS if is_reply else STEP_CHARS), "" if is_reply else MUTED)
    return "Sub-agent" if is_reply and is_nested else who, [Text("Failed", BAD), " ", shown] if label == "failed" else [
        shown
    ]
