"""Where the official, OpenLLMetry and OpenInference instrumentations each put a model call's or a tool's content."""

from __future__ import annotations

from typing import Any

from keelmark.events.event import Json, object_field, parsed_if_json, text_field
from keelmark.formats.imports.message_parts import (
    MessagePart,
    first_present,
    first_text,
    parts_of_message,
    parts_of_messages,
    structure_in,
)
from keelmark.formats.imports.otel_spans import OtelSpan

CitedParts = list[tuple[int, MessagePart]]  # Each with the record that holds it.

_OTEL_ROLES = {
    "model": ("chat", "text_completion", "generate_content", "completion", "embeddings", "embedding", "llm"),
    "tool": ("execute_tool", "tool", "retriever"),
    "agent": ("invoke_agent", "agent"),
}
_OTEL_ROLE_OF = {operation: role for role, operations in _OTEL_ROLES.items() for operation in operations}
_OTEL_OPERATION_KEYS = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "llm.request.type")
_OTEL_MESSAGE_NOTES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
OTEL_DETAILS_NOTE = "gen_ai.client.inference.operation.details"
OTEL_CONTENT_NOTES = (*_OTEL_MESSAGE_NOTES, "gen_ai.choice", OTEL_DETAILS_NOTE)


def otel_role(attributes: Json) -> str:
    """What a span stands for: "model", "tool", "agent" or nothing."""
    operation = first_text(attributes, *_OTEL_OPERATION_KEYS).lower()
    return _OTEL_ROLE_OF.get(operation, "") if operation else "model" * ("gen_ai.request.model" in attributes)


def otel_tool(span: OtelSpan) -> tuple[str, str, Any, Any]:
    """The tool's name, the call's id, its input and its output."""
    fields = span.attributes
    name = first_text(fields, "gen_ai.tool.name", "tool.name", "traceloop.entity.name") or span.name
    given = structure_in(first_present(fields, "tool_arguments", "input.value", "traceloop.entity.input"))
    given = parsed_if_json(fields["gen_ai.tool.call.arguments"]) if "gen_ai.tool.call.arguments" in fields else given
    output = first_present(
        fields, "gen_ai.tool.call.result", "tool_response", "output.value", "traceloop.entity.output"
    )
    if output is None:
        output = _otel_rows(fields, "retrieval.documents.", "document.") or span.error or None
    return name, first_text(fields, "gen_ai.tool.call.id", "tool.id", "tool_call.id"), given, output


class OtelModelCall:
    """`cut` names the attributes that should hold JSON and do not, as happens when a length limit cuts them."""

    def __init__(self, span: OtelSpan) -> None:
        self._span = span
        self._fields = dict(span.attributes)
        self._details = span.seq
        self.cut: list[str] = []
        for note in span.notes:
            if note.name == OTEL_DETAILS_NOTE:
                self._fields, self._details = {**note.attributes, **self._fields}, note.seq

    def _structure(self, name: str) -> Any:
        value = structure_in(self._fields.get(name))
        if isinstance(value, str) and value.startswith(("[", "{")):
            self.cut.append(name)
        return value

    def _cited(self, name: str, role: str) -> CitedParts:
        seq = self._span.seq if name in self._span.attributes else self._details
        return [(seq, part) for part in parts_of_messages(self._structure(name), role)]

    def _flattened(self, openinference: str, openllmetry: str, role: str) -> CitedParts:
        messages = _otel_rows(self._fields, openinference, "message.") or _otel_rows(self._fields, openllmetry, "")
        for message in messages:
            calls = _otel_rows(message, "tool_calls.", "tool_call.")
            calls = [{key.removeprefix("function."): call[key] for key in call} for call in calls]
            message["tool_calls"] = [{"id": call.get("id"), "function": call} for call in calls]
            message.setdefault("content", _otel_rows(message, "contents.", "message_content."))
        return [(self._span.seq, part) for part in parts_of_messages(messages, role)]

    def inputs(self) -> CitedParts:
        parts = self._cited("gen_ai.input.messages", "user")
        parts = parts or self._flattened("llm.input_messages.", "gen_ai.prompt.", "user")
        parts = parts or [
            (note.seq, part)
            for note in self._span.notes
            if note.name in _OTEL_MESSAGE_NOTES
            for part in parts_of_message(_otel_body(note.body, note.attributes), _OTEL_MESSAGE_NOTES[note.name])
        ]
        return self._cited("gen_ai.system_instructions", "system") + (parts or self._raw_inputs())

    def _raw_inputs(self) -> CitedParts:
        """OpenInference also keeps the request itself, which is all there is when messages are hidden."""
        request = self._structure("input.value")
        messages = first_present(request, "messages", "input", "prompt") if isinstance(request, dict) else request
        return [(self._span.seq, part) for part in parts_of_messages(messages, "user")]

    def outputs(self) -> CitedParts:
        parts = self._cited("gen_ai.output.messages", "assistant")
        parts = parts or self._flattened("llm.output_messages.", "gen_ai.completion.", "assistant")
        for note in self._span.notes if not parts else []:
            if note.name == "gen_ai.choice":
                choice = _otel_body(note.body, note.attributes)
                message = {"tool_calls": choice.get("tool_calls"), **object_field(choice, "message")}
                parts += [(note.seq, part) for part in parts_of_message(message, "assistant")]
        return parts

    def tools(self) -> Any:
        schemas = [self._structure(f"llm.tools.{n}.tool.json_schema") for n in _otel_table(self._fields, "llm.tools.")]
        return (
            self._structure("gen_ai.tool.definitions") or schemas or _otel_rows(self._fields, "llm.request.functions.")
        )

    def request(self) -> Json:
        provider = first_text(self._fields, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
        return {"provider": provider, "model": first_text(self._fields, "gen_ai.request.model", "llm.model_name")}

    def reply(self) -> Json:
        usage = {
            f"{side}_tokens": first_present(
                self._fields, f"gen_ai.usage.{side}_tokens", f"gen_ai.usage.{older}_tokens", f"llm.token_count.{older}"
            )
            for side, older in (("input", "prompt"), ("output", "completion"))
        }
        model = text_field(self._fields, "gen_ai.response.model") or self.request()["model"]
        reply = {"model": model, "usage": {name: count for name, count in usage.items() if count is not None} or None}
        return {**reply, "error": self._span.error} if self._span.error else reply


def _otel_body(body: Any, attributes: Json) -> Json:
    """An event on a span has no body, and carries the message in its attributes."""
    body = structure_in(attributes.get("gen_ai.event.content") if body is None else body)
    return body if isinstance(body, dict) else attributes


def _otel_table(fields: Json, prefix: str, inner: str = "") -> dict[int, Json]:
    rows: dict[int, Json] = {}
    for key, value in fields.items():
        if key.startswith(prefix):
            number, _, name = key[len(prefix) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                rows.setdefault(int(number), {})[name.removeprefix(inner)] = value
    return dict(sorted(rows.items()))


def _otel_rows(fields: Json, prefix: str, inner: str = "") -> list[Json]:
    """Rebuilds a list that was flattened into keys such as `<prefix>0.<inner>role`."""
    return list(_otel_table(fields, prefix, inner).values())
