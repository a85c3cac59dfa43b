"""Takes apart the chat messages in imported files: OpenAI's, Anthropic's and OpenTelemetry's shapes."""

from __future__ import annotations

from typing import Any, NamedTuple

from keelmark.proof.line import parse_json
from keelmark.sources.events import Json, object_field, objects_in, text_field

_PART_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_CALL_PART_TYPES = ("tool_call", "tool_use", "function_call", "custom_tool_call", "server_tool_use")
_RESULT_PART_TYPES = ("tool_call_response", "tool_result", "function_call_output", "custom_tool_call_output")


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
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_json(value.strip())
        except ValueError:
            pass
    return value


def parts_of_messages(messages: Any, role: str) -> list[MessagePart]:
    """`role` is for a message that names none."""
    if isinstance(messages, str):
        return [MessagePart(role, messages)] if messages else []
    return [part for message in objects_in(messages) for part in parts_of_message(message, role)]


def parts_of_message(message: Json, role: str) -> list[MessagePart]:
    if "role" not in message and text_field(message, "type") not in ("", "message"):
        return _parts_of_block(message, role)
    role = text_field(message, "role").lower() or role
    role = _PART_ROLES.get(role, role)
    content = first_present(message, "parts", "content")
    if role == "tool" and "parts" not in message:
        return [MessagePart("result", content, first_text(message, "tool_call_id", "id"), text_field(message, "name"))]
    if role in ("call", "result", "thinking"):  # A recorded role must not pass for a kind of part.
        role = "user"
    if isinstance(content, str):
        parts = [MessagePart(role, content)] if content else []
    else:
        parts = [part for block in objects_in(content) for part in _parts_of_block(block, role)]
    calls = objects_in(message.get("tool_calls")) + objects_in([message.get("function_call")])
    return parts + [_call_part(call) for call in calls]


def _parts_of_block(block: Json, role: str) -> list[MessagePart]:
    kind = text_field(block, "type")
    if kind in _CALL_PART_TYPES:
        return [_call_part(block)]
    if kind in _RESULT_PART_TYPES:
        output = first_present(block, "response", "result", "output", "content")
        call_id = first_text(block, "call_id", "tool_use_id", "id")
        return [MessagePart("result", output, call_id, text_field(block, "name"), block.get("is_error") is True)]
    if kind in ("reasoning", "thinking"):
        thought = first_text(block, "content", "thinking")
        return [MessagePart("thinking", thought)] if thought else []
    if kind in ("", "text", "input_text", "output_text", "refusal"):
        text = first_text(block, "text", "content", "refusal")
        return [MessagePart(role, text)] if text else []
    return [MessagePart(role, f"[{kind}]")]


def _call_part(call: Json) -> MessagePart:
    function = object_field(call, "function") or call
    arguments = structure_in(first_present(function, "arguments", "input"))
    return MessagePart("call", arguments, first_text(call, "call_id", "id"), text_field(function, "name"))
