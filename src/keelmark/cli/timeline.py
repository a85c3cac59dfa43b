"""Words events as a timeline that reads like the conversation it was."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from keelmark.cli.terminal import line_width, say, shorten
from keelmark.sources.events import Event, object_field, objects_in, text_field
from keelmark.verify.render import printable

_MAIN_ARGUMENTS = ("command", "cmd", "file_path", "url", "pattern", "query", "path", "description", "prompt")
_COLOURS = {"user": "green", "call": "cyan", "failed": "red", "GAP": "red", "approval": "yellow", "CHANGED": "yellow"}
_LABEL_WIDTH = 10


def print_timeline(events: Iterable[Event], *, full: bool = False) -> None:
    day, width = "", line_width()
    for event in events:
        label, text = describe(event, full=full)
        if not text and event.kind == "llm.response":
            continue
        if "later_statement" in event.data:
            text = f"[the owner's later statement] {text}"
        if event.time[:10] != day:
            day = event.time[:10]
            say(f"{day} (UTC)")
        indent = "  | " if event.data.get("agent") else ""
        front = f"{event.seq:>6}  {event.time[11:19]}  {indent}{label:<{_LABEL_WIDTH}} "
        if full:
            first, *rest = text.expandtabs(4).split("\n")
            say(front + first, _COLOURS.get(label))
            for line in rest:
                say(" " * len(front) + line)
        else:
            say(shorten(printable(front + " ".join(text[: width * 4].split())), width), _COLOURS.get(label))


def describe(event: Event, *, full: bool = False) -> tuple[str, str]:
    """A short label, and the event's content as text."""
    data, kind = event.data, event.kind
    if kind == "message":
        return text_field(data, "role") or "message", text_field(data, "text")
    if kind == "llm.response" and data.get("error"):
        return "failed", " ".join(filter(None, (_as_text(data["error"]), text_field(data, "text"))))
    if kind == "llm.response":
        return "reply", text_field(data, "text")
    if kind == "tool.call":
        arguments = data.get("input")
        return "call", f"{data.get('tool')}  {_as_text(arguments if full else _main_argument(arguments))}"
    if kind == "tool.result":
        text = _as_text(data.get("output")) or text_field(data, "reason")
        return "failed" if data.get("error") else "result", text or "(nothing)"
    if kind == "gap":
        return "GAP", text_field(data, "reason")
    if kind == "config" and (tools := objects_in(data.get("tools"))):
        names = ", ".join(
            text_field(each, "name") or text_field(object_field(each, "function"), "name") for each in tools
        )
        if data.get("outside") and not full:
            changes = ", ".join(
                f"{each.get('tool')} ({each.get('change')})" for each in objects_in(data.get("changes"))
            )
            return ("CHANGED", f"the server's tools: {changes}") if changes else ("tools", names)
        data = {**data, "tools": json.dumps(tools, ensure_ascii=False) if full else names}
    details = [f"{name}={_as_text(value)}" for name, value in data.items() if value not in ("", None, {}, [])]
    return {"session.start": "start", "session.end": "end", "llm.request": "request"}.get(kind, kind), " ".join(details)


def _main_argument(arguments: Any) -> Any:
    if isinstance(arguments, dict):
        return next((arguments[name] for name in _MAIN_ARGUMENTS if name in arguments), arguments)
    return arguments


def _as_text(value: Any) -> str:
    if isinstance(value, str) or value is None:
        return value or ""
    blocks = objects_in(value)
    if blocks and len(blocks) == len(value) and all(text_field(block, "type") for block in blocks):
        return "\n".join(text_field(block, "text") or f"[{block['type']}]" for block in blocks)
    return json.dumps(value, ensure_ascii=False)
