"""Puts events and findings into words, for the terminal, the reports and the exports alike."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from keelmark.sources.events import Event, object_field, objects_in, text_field

OUTCOMES = {
    "succeeded": "The call went through.",
    "failed": "The call failed or was refused.",
    "unknown": "No result of the call was recorded.",
}

_MAIN_ARGUMENTS = ("command", "cmd", "file_path", "url", "pattern", "query", "path", "description", "prompt")
_spell_json = json.JSONEncoder(ensure_ascii=False).encode


def describe_event(event: Event, *, full: bool = False) -> tuple[str, str]:
    """A short label, and the event's content as text."""
    data, kind = event.data, event.kind
    if kind == "message":
        return text_field(data, "role") or "message", text_field(data, "text")
    if kind == "llm.response" and data.get("error"):
        return "failed", " ".join(filter(None, (as_text(data["error"]), text_field(data, "text"))))
    if kind == "llm.response":
        return "reply", text_field(data, "text")
    if kind == "tool.call":
        arguments = data.get("input")
        return "call", f"{data.get('tool')}  {as_text(arguments if full else main_argument(arguments))}"
    if kind == "tool.result":
        text = as_text(data.get("output")) or text_field(data, "reason")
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
    details = [f"{name}={as_text(value)}" for name, value in data.items() if value not in ("", None, {}, [])]
    return {"session.start": "start", "session.end": "end", "llm.request": "request"}.get(kind, kind), " ".join(details)


def main_argument(arguments: Any) -> Any:
    if isinstance(arguments, dict):
        return next((arguments[name] for name in _MAIN_ARGUMENTS if name in arguments), arguments)
    return arguments


def as_text(value: Any) -> str:
    if isinstance(value, str) or value is None:
        return value or ""
    blocks = objects_in(value)
    if blocks and len(blocks) == len(value) and all(text_field(block, "type") for block in blocks):
        return "\n".join(text_field(block, "text") or f"[{block['type']}]" for block in blocks)
    return _spell_json(value)


def argument_name(path: Sequence[str | int]) -> str:
    """A place's path in a call, such as "to" or "edits[0].text"."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path[1:]).lstrip(".") or "input"


def one_line(text: str, width: int) -> str:
    """No amount of white space can push the rest of the text out of sight."""
    line = " ".join(text.split(None, width)[: width + 1])
    return line if len(line) <= width else line[: width - 1] + "…"


def session_name(events: Iterable[Event]) -> str:
    """The title that its client gave it, else its own name, else its first prompt."""
    title = name = prompt = ""
    for event in events:
        if event.kind == "other":
            title = text_field(event.data, "title") or title
        elif event.kind == "session.start":
            name = name or text_field(event.data, "name")
        elif event.kind == "message" and not prompt and event.data.get("role") == "user":
            prompt = text_field(event.data, "text")
            prompt = "" if prompt.startswith(("<command-", "<local-command")) else prompt  # A slash command.
    return title or name or prompt
