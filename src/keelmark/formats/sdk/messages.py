"""One shape for what is said in OpenAI's Chat Completions and Responses and in Anthropic's Messages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from keelmark.events.event import Json, object_field, objects_in, parsed_if_json, text_field

_TEXT_TYPES = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
_ITEM_FIELDS = ("type", "id", "call_id", "status")


class Said(NamedTuple):
    """`kind` is text, thinking, call or result. `name` is the speaker's role, or a call's tool."""

    kind: str
    name: str
    value: Any
    call_id: str = ""
    error: bool = False


def said_in(item: Json, role: str = "assistant") -> Iterator[Said]:
    """Take apart one message, or one item of the Responses API."""
    kind, role = text_field(item, "type"), text_field(item, "role") or role
    call_id = text_field(item, "call_id") or text_field(item, "id")
    if role in ("tool", "function"):
        call_id = text_field(item, "tool_call_id") or text_field(item, "name")
        yield Said("result", "", item.get("content"), call_id)
    elif kind.endswith("_call_output"):
        yield Said("result", "", item.get("output"), call_id)
    elif kind.endswith("_call"):
        yield from _said_in_call_item(item, kind, call_id)
    elif kind == "reasoning":
        yield Said("thinking", role, plain_text(item.get("summary")) or plain_text(item.get("content")))
    else:
        yield from _said_in_message(item, role)


def _said_in_call_item(item: Json, kind: str, call_id: str) -> Iterator[Said]:
    outcomes = [name for name in ("output", "outputs", "results", "result", "error") if item.get(name)]
    rest = {name: value for name, value in item.items() if name not in (*_ITEM_FIELDS, *outcomes)}
    arguments = parsed_if_json(item.get("arguments", item.get("input", item.get("action", rest))))
    yield Said("call", text_field(item, "name") or kind[: -len("_call")], arguments, call_id)
    if outcomes:  # The provider ran the tool.
        yield Said("result", "", item[outcomes[0]], call_id, outcomes[0] == "error")


def _said_in_message(message: Json, role: str) -> Iterator[Said]:
    content, calls = message.get("content"), []
    if thinking := text_field(message, "reasoning_content") or text_field(message, "reasoning"):
        yield Said("thinking", role, thinking)
    for block in objects_in(content):
        kind = text_field(block, "type")
        if kind == "thinking":
            yield Said("thinking", role, text_field(block, "thinking"))
        elif kind.endswith("tool_use"):
            arguments = parsed_if_json(block.get("input"))
            calls.append(Said("call", text_field(block, "name"), arguments, text_field(block, "id")))
        elif kind.endswith("tool_result"):
            failed = block.get("is_error") is True
            result = Said("result", "", block.get("content"), text_field(block, "tool_use_id"), failed)
            if role == "assistant":
                calls.append(result)
            else:
                yield result
    if text := plain_text(content) or text_field(message, "refusal"):
        yield Said("text", role, text)
    yield from calls
    for call in objects_in(message.get("tool_calls")):
        function = object_field(call, "function") or object_field(call, "custom")
        arguments = parsed_if_json(function.get("arguments", function.get("input")))
        yield Said("call", text_field(function, "name"), arguments, text_field(call, "id"))
    if function := object_field(message, "function_call"):
        name = text_field(function, "name")
        yield Said("call", name, parsed_if_json(function.get("arguments")), name)


def said_in_reply(reply: Json) -> Iterator[Said]:
    choices = objects_in(reply.get("choices"))
    messages = [object_field(choice, "message") or {"content": choice.get("text")} for choice in choices]
    for item in messages or objects_in(reply.get("output")) or [{"content": reply.get("content")}]:
        yield from said_in({**item, "role": "assistant"})


def stop_reason(reply: Json) -> str:
    reasons = [text_field(choice, "finish_reason") for choice in objects_in(reply.get("choices"))]
    return reasons[0] if reasons else text_field(reply, "stop_reason") or text_field(reply, "status")


def plain_text(content: Any) -> str:
    """An attachment that is not text is named by its type. Its bytes are in the record."""
    if isinstance(content, str):
        return content
    texts = []
    for block in objects_in(content):
        kind, source = text_field(block, "type"), object_field(block, "source")
        if kind in _TEXT_TYPES or kind == "refusal":
            texts.append(text_field(block, "text") or text_field(block, "refusal"))
        elif source.get("type") == "text":
            texts.append(text_field(source, "data"))
        elif kind == "search_result" or source.get("type") == "content":
            texts += [text_field(each, "text") for each in objects_in((source or block).get("content"))]
        elif any(word in kind for word in ("image", "file", "document", "audio")):
            texts.append(f"[{kind}]")
    return "\n".join(texts)
