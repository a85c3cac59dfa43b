"""Takes apart the chat messages in imported files: OpenAI's, Anthropic's and OpenTelemetry's shapes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from keelmark.events.event import Json, objects_in, parsed_if_json, text_field
from keelmark.formats.sdk.messages import Said, said_in

_PART_ROLES = {
    "human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool",
    "call": "user", "result": "user", "thinking": "user",  # A recorded role must not pass for a kind of part.
}  # fmt: skip


class MessagePart(NamedTuple):
    kind: str  # "call", "result", "thinking", or the role that wrote a text.
    content: Any
    call_id: str = ""
    tool: str = ""
    error: bool = False


def first_present(fields: Json, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def first_text(fields: Json, *names: str) -> str:
    return next(filter(None, (text_field(fields, name) for name in names)), "")


def structure_in(value: Any) -> Any:
    """The object or array that a text spells, else the value as it is."""
    return parsed_if_json(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") else value


def parts_of_messages(messages: Any, role: str) -> list[MessagePart]:
    """`role` is for a message that names none."""
    if isinstance(messages, str):
        return [MessagePart(role, messages)] if messages else []
    return [part for message in objects_in(messages) for part in parts_of_message(message, role)]


def parts_of_message(message: Json, role: str) -> list[MessagePart]:
    role = text_field(message, "role").lower() or role
    role = _PART_ROLES.get(role, role)
    if "parts" in message or message.get("type") == "text":
        return [part for each in objects_in(message.get("parts", [message])) for part in _genai_part(each, role)]
    if role == "tool":  # OpenTelemetry's older log records call it `id`.
        message = {"tool_call_id": message.get("id"), **message}
    return parts_of_said(said_in({**message, "role": role}))


def parts_of_said(said: Iterable[Said]) -> list[MessagePart]:
    return [
        MessagePart(each.name, each.value)
        if each.kind == "text"
        else MessagePart(each.kind, each.value, each.call_id, each.name, each.error)
        for each in said
        if each.value or each.kind != "thinking"
    ]


def _genai_part(part: Json, role: str) -> list[MessagePart]:
    kind, call_id, tool = (text_field(part, name) for name in ("type", "id", "name"))
    if kind.endswith("tool_call"):
        return [MessagePart("call", structure_in(part.get("arguments")), call_id, tool)]
    if kind.endswith("tool_call_response"):
        return [MessagePart("result", first_present(part, "response", "result"), call_id, tool)]
    text = first_text(part, "content", "text") if kind in ("", "text", "reasoning", "thinking") else f"[{kind}]"
    return [MessagePart("thinking" if kind in ("reasoning", "thinking") else role, text)] if text else []
