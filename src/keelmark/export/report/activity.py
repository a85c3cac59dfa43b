"""The section on what the agent did: its tools, and each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from keelmark.catalogue.phrases import (
    as_text,
    describe_event,
    is_doubted_prompt,
    is_withheld,
    main_argument,
    marks_of,
    one_line,
    why_withheld,
)
from keelmark.events.event import Event, text_field
from keelmark.export.checked import Checked
from keelmark.export.report.blocks import (
    BAD,
    CODE,
    MUTED,
    OUTPUT,
    PLAIN,
    PROMPT,
    STRONG,
    WARN,
    Block,
    Figures,
    Heading,
    Paragraph,
    Rich,
    Row,
    Table,
    Text,
    first_of,
)
from keelmark.export.report.incidents import MAX_INCIDENTS
from keelmark.export.report.verdict import caution
from keelmark.forensics.results import Incident
from keelmark.verify.wording import count_of

FIRST_STEPS, LAST_STEPS = 750, 250
BADGE_CHARS = 40
TOOL_CHARS, OUTPUT_CHARS, STEP_CHARS, REPLY_CHARS, PROMPT_CHARS = 80, 75, 180, 320, 600

_LABELS = {
    "session.start": "Start", "session.end": "End", "agent.start": "Agent start", "agent.end": "Agent end",
    "tool.result": "Result",
}  # fmt: skip

Pieces = list[str | Text]


def activity(checked: Checked, full: bool) -> Iterator[Block]:
    yield from caution(checked)
    events, endings = checked.events, checked.endings
    calls = [event for event in events if event.kind == "tool.call"]
    used = Counter(map(_tool_of, calls))
    failed = Counter(_tool_of(call) for call, ending in endings.items() if ending.data.get("error"))
    unanswered = Counter(_tool_of(call) for call in calls if call not in endings)
    figures = {
        "Prompts": sum(map(_is_prompt, events)),
        "Tool calls": len(calls),
        "Failed calls": failed.total(),
        "Sub-agents": len({text_field(event.data, "agent") for event in events} - {""}) + len(checked.sub_sessions),
        "Records read": len(checked.links) - len(checked.result.unreadable),
    }
    yield Figures([(f"{number:,}", name) for name, number in figures.items()])
    if used:
        yield Heading("Tools")
        tools, note = first_of(used.most_common(), full)
        rows: list[Row] = [
            [Text(one_line(tool, TOOL_CHARS), CODE), f"{count:,}", f"{failed[tool]:,}", f"{unanswered[tool]:,}"]
            for tool, count in tools
        ]
        yield Table(["Tool", "Calls", "Failed", _no_result(checked)], [49, 14, 14, 23], rows)
        yield from note
    if rows := list(_step_rows(checked, full)):
        yield Heading("Step by step")
        masking = "NOT masked" if checked.evidence.include_secrets else "masked with asterisks"
        cutting = "A call shows its main argument, and long text is cut short."
        yield Paragraph(Text(f"Times are UTC, as the records state them. {cutting} Secrets are {masking}.", MUTED))
        yield Table(["Record", "Time", "Who", "What"], [9, 12, 14, 65], rows)


def _tool_of(call: Event) -> str:
    return text_field(call.data, "tool")


def _is_prompt(event: Event) -> bool:
    """A sub-agent's "user" is the agent that started it."""
    is_users = event.kind == "message" and event.data.get("role") == "user" and not event.data.get("agent")
    return is_users and not is_doubted_prompt(event)


def _no_result(checked: Checked) -> str:
    """The result may be among the records that are withheld, or that follow a damaged one."""
    return "No readable result" if checked.result.unreadable or not checked.result.intact else "No result"


def _step_rows(checked: Checked, full: bool) -> Iterator[Row]:
    """A long session shows its start, its end, and the actions of its incidents."""
    ended = set(checked.endings.values())
    steps = _merge_withheld([event for event in checked.events if event not in ended and _is_step(event)])
    incidents = checked.analysis.incidents
    actions, listed = _actions(incidents), _actions(incidents[:MAX_INCIDENTS])
    day, skipped = "", 0
    for number, (event, withheld) in enumerate(steps):
        call = (event.seq, text_field(event.data, "call_id")) if event.kind == "tool.call" else None
        if not full and FIRST_STEPS <= number < len(steps) - LAST_STEPS and call not in listed:
            skipped += 1
            continue
        if skipped:
            yield ["", "", "", Text(f"{count_of(skipped, 'step')} not listed; --full lists them", PLAIN)]
            skipped = 0
        time = event.time[11:19] if event.time[:10] == day else f"{event.time[:10]} {event.time[11:19]}"
        day = event.time[:10]
        who, what = _step(checked, event, withheld)
        what = [*_marks(marks_of(event)), *what]
        if call in actions:
            what = [Text("Incident", BAD), " ", *what]
        yield [Text(str(event.seq), MUTED), Text(time, MUTED), who, what]


def _actions(incidents: list[Incident]) -> set[tuple[int | None, str]]:
    return {(flow.use.seq, flow.use.call_id or "") for each in incidents for flow in each.flows}


def _marks(marks: Iterable[str]) -> Pieces:
    """A badge cannot break across lines, so a long one is plain text."""
    texts = (mark[0].upper() + mark[1:] for mark in marks)
    styled = (Text(text, WARN) if len(text) <= BADGE_CHARS else Text(f"({text})", MUTED) for text in texts)
    return [piece for mark in styled for piece in (mark, " ")]


def _is_step(event: Event) -> bool:
    if event.kind == "llm.response":
        return bool(text_field(event.data, "text").strip() or event.data.get("error"))
    return event.kind != "llm.request" and (event.kind != "other" or "logged" in event.data or is_withheld(event))


def _merge_withheld(events: list[Event]) -> list[tuple[Event, int]]:
    """Each step, with the number of withheld records that it stands for."""
    steps: list[tuple[Event, int]] = []
    for event in events:
        if is_withheld(event) and steps and steps[-1][1] and steps[-1][0].data == event.data:
            steps[-1] = steps[-1][0], steps[-1][1] + 1
        else:
            steps.append((event, int(is_withheld(event))))
    return steps


def _step(checked: Checked, event: Event, withheld: int) -> tuple[Rich, Pieces]:
    """Who acted, and what they did."""
    is_nested = bool(event.data.get("agent"))
    if withheld:
        return "", [
            Text(f"{count_of(withheld, 'record')} withheld", WARN),
            " ",
            one_line(why_withheld(event), STEP_CHARS),
        ]
    if event.kind == "tool.call":
        return "Sub-agent call" if is_nested else "Tool call", _call(checked, event)
    label, text = describe_event(event)
    if event.kind == "gap":
        return Text("Gap", BAD), [one_line(text, STEP_CHARS)]
    if _is_prompt(event):
        return Text("User", STRONG), [Text(one_line(text, PROMPT_CHARS), PROMPT)]
    if is_doubted_prompt(event):
        return "User?", [one_line(text, PROMPT_CHARS)]
    if event.kind == "llm.response":
        return "Sub-agent" if is_nested else "Agent", [*_failure(event), one_line(text, REPLY_CHARS)]
    is_handed = event.kind == "message" and label in ("agent", "user")  # From one agent to another.
    who = "Hand-off" if is_handed else _LABELS.get(event.kind) or one_line(label, 20).capitalize()
    return who, [*_failure(event), Text(one_line(text, STEP_CHARS), MUTED)]


def _call(checked: Checked, call: Event) -> Pieces:
    argument = one_line(as_text(main_argument(call.data.get("input"))), STEP_CHARS)
    asked: Pieces = [Text(one_line(_tool_of(call), TOOL_CHARS), STRONG), " ", Text(argument, CODE), " "]
    if (ending := checked.endings.get(call)) is None:
        return [*asked, Text(_no_result(checked), WARN)]
    output = Text(f"→ {one_line(describe_event(ending)[1], OUTPUT_CHARS)}", OUTPUT)
    asked += _marks(f"result: {mark}" for mark in marks_of(ending) if mark not in marks_of(call))
    return [*asked, *_failure(ending), output]


def _failure(event: Event) -> Pieces:
    return [Text("Failed", BAD), " "] if event.data.get("error") else []
