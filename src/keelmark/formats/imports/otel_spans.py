"""Reads spans and log records, from OTLP or a console, in the official, OpenLLMetry and OpenInference dialects."""

from __future__ import annotations

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any

from keelmark.events.event import Json, object_field, objects_in, parsed_if_json, text_field
from keelmark.formats.imports.dialogue import (
    MessagePart,
    first_present,
    first_text,
    parts_of_message,
    parts_of_messages,
    structure_in,
    time_of_epoch,
    time_of_text,
)

_HEX_ID = re.compile(r"(?:0x)?([0-9a-fA-F]{32}|[0-9a-fA-F]{16})")
_DROPPED = {"droppedAttributesCount": "attribute", "droppedEventsCount": "event", "droppedLinksCount": "link"}
_MAX_DEPTH = 60


def hex_id(spelt: Any) -> str:
    """In hex, or empty for none. A generic protobuf library writes ids in base64."""
    if not isinstance(spelt, str):
        return ""
    found = _HEX_ID.fullmatch(spelt)
    digits = found[1].lower() if found else ""
    if len(spelt) in (12, 24):
        with suppress(ValueError):
            digits = b64decode(spelt, validate=True).hex()
    return digits if digits.strip("0") else ""


def trace_and_span(item: Json) -> tuple[str, str]:
    """The trace and the span that a span or a log record names."""
    if "traceId" in item:
        return hex_id(item["traceId"]), hex_id(item.get("spanId"))
    context = object_field(item, "context") or item
    return hex_id(context.get("trace_id")), hex_id(context.get("span_id"))


def attributes_of(owner: Json, depth: int = 0) -> Json:
    listed = owner.get("attributes" if depth == 0 else "values")
    if isinstance(listed, dict):
        return listed
    return {text_field(each, "key"): _plain_value(object_field(each, "value"), depth) for each in objects_in(listed)}


def _plain_value(value: Json, depth: int) -> Any:
    if "stringValue" in value:
        return value["stringValue"]
    if "intValue" in value:
        return _integer(value["intValue"])
    if depth > _MAX_DEPTH:
        return None
    if "arrayValue" in value:
        return [_plain_value(each, depth + 1) for each in objects_in(object_field(value, "arrayValue").get("values"))]
    if "kvlistValue" in value:
        return attributes_of(object_field(value, "kvlistValue"), depth + 1)
    return first_present(value, "boolValue", "doubleValue", "bytesValue")


def _integer(spelt: Any) -> int:
    if isinstance(spelt, str) and re.fullmatch(r"-?[0-9]{1,20}", spelt):
        return int(spelt)
    return int(spelt) if type(spelt) in (int, float) and abs(spelt) < 1e20 else 0


def _time_of(item: Json, nanoseconds: str, console: str) -> str:
    # Through a float, as console exporters round, so that every form of a span has the same time.
    return time_of_epoch(_integer(item.get(nanoseconds)) / 1e9) or time_of_text(text_field(item, console))


class OtelNote:
    """A log record, or an event on a span."""

    def __init__(self, seq: int, item: Json) -> None:
        self.seq = seq
        self.ids = trace_and_span(item)
        self.attributes = attributes_of(item)
        self.name = first_text(item, "eventName", "event_name", "name") or text_field(self.attributes, "event.name")
        self.time = _time_of(item, "timeUnixNano", "timestamp")
        self.time = self.time or _time_of(item, "observedTimeUnixNano", "observed_timestamp")
        from_console = "dropped_attributes" in item or "trace_id" in item
        self.body = item.get("body") if from_console else _plain_value(object_field(item, "body"), 0)
        self.dropped = _integer(first_present(item, "droppedAttributesCount", "dropped_attributes"))


class OtelSpan:
    def __init__(self, seq: int, item: Json, resource: Json) -> None:
        self.seq = seq
        self.ids = trace_and_span(item)
        self.parent = hex_id(first_present(item, "parentSpanId", "parent_id"))
        self.name = text_field(item, "name")
        self.service = text_field(attributes_of(resource), "service.name")
        self.start = _time_of(item, "startTimeUnixNano", "start_time")
        self.end = max(self.start, _time_of(item, "endTimeUnixNano", "end_time"))
        self.start = self.start or self.end
        self.attributes = attributes_of(item)
        self.state = text_field(item, "traceState") or text_field(object_field(item, "context"), "trace_state")
        self.notes = [OtelNote(seq, event) for event in objects_in(item.get("events"))]
        self.dropped = {noun: _integer(item.get(name)) for name, noun in _DROPPED.items()}
        self.dropped["attribute"] += sum(note.dropped for note in self.notes)
        status, error_type = object_field(item, "status"), text_field(self.attributes, "error.type")
        failed = error_type or first_present(status, "code", "status_code") in (2, "STATUS_CODE_ERROR", "ERROR")
        self.error = (first_text(status, "message", "description") or error_type or "failed") if failed else ""

    def kept_share(self) -> float:
        """The share of traces that the sampler says it kept."""
        threshold = re.search(r"(?:(?:^|,)\s*ot=|key=ot, value=)(?:[^,}]*;)?th:([0-9a-f]{1,14})", self.state[:4096])
        return 1 - int(threshold[1].ljust(14, "0"), 16) / 2**56 if threshold else 1


CitedParts = list[tuple[int, MessagePart]]  # Each with the record that holds it.

_ROLES = {
    "model": ("chat", "text_completion", "generate_content", "completion", "embeddings", "embedding", "llm"),
    "tool": ("execute_tool", "tool", "retriever"),
    "agent": ("invoke_agent", "agent"),
}
_ROLE_OF = {operation: role for role, operations in _ROLES.items() for operation in operations}
_OPERATION_KEYS = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "llm.request.type")
_MESSAGE_NOTES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
DETAILS_NOTE = "gen_ai.client.inference.operation.details"
CONTENT_NOTES = (*_MESSAGE_NOTES, "gen_ai.choice", DETAILS_NOTE)


def role_of(attributes: Json) -> str:
    """What a span stands for: "model", "tool", "agent" or nothing."""
    operation = first_text(attributes, *_OPERATION_KEYS).lower()
    if not operation and "gen_ai.request.model" in attributes:
        return "model"
    return _ROLE_OF.get(operation, "")


def tool_run_of(span: OtelSpan) -> tuple[str, str, Any, Any]:
    """The tool's name, the call's id, its input and its output."""
    fields = span.attributes
    name = first_text(fields, "gen_ai.tool.name", "tool.name", "traceloop.entity.name") or span.name
    given = structure_in(first_present(fields, "tool_arguments", "input.value", "traceloop.entity.input"))
    given = parsed_if_json(fields["gen_ai.tool.call.arguments"]) if "gen_ai.tool.call.arguments" in fields else given
    output = first_present(
        fields, "gen_ai.tool.call.result", "tool_response", "output.value", "traceloop.entity.output"
    )
    if output is None:
        output = _rows(fields, "retrieval.documents.", "document.") or span.error or None
    return name, first_text(fields, "gen_ai.tool.call.id", "tool.id", "tool_call.id"), given, output


class OtelModelCall:
    """`cut` names the attributes that should hold JSON and do not, as happens when a length limit cuts them."""

    def __init__(self, span: OtelSpan) -> None:
        self._span = span
        self._fields = dict(span.attributes)
        self._details = span.seq
        self.cut: list[str] = []
        for note in span.notes:
            if note.name == DETAILS_NOTE:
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
        messages = _rows(self._fields, openinference, "message.") or _rows(self._fields, openllmetry, "")
        for message in messages:
            calls = _rows(message, "tool_calls.", "tool_call.")
            calls = [{key.removeprefix("function."): call[key] for key in call} for call in calls]
            message["tool_calls"] = [{"id": call.get("id"), "function": call} for call in calls]
            message.setdefault("content", _rows(message, "contents.", "message_content."))
        return [(self._span.seq, part) for part in parts_of_messages(messages, role)]

    def inputs(self) -> CitedParts:
        parts = self._cited("gen_ai.input.messages", "user")
        parts = parts or self._flattened("llm.input_messages.", "gen_ai.prompt.", "user")
        parts = parts or [
            (note.seq, part)
            for note in self._span.notes
            if note.name in _MESSAGE_NOTES
            for part in parts_of_message(_message_in(note.body, note.attributes), _MESSAGE_NOTES[note.name])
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
                choice = _message_in(note.body, note.attributes)
                message = {"tool_calls": choice.get("tool_calls"), **object_field(choice, "message")}
                parts += [(note.seq, part) for part in parts_of_message(message, "assistant")]
        return parts

    def tools(self) -> Any:
        schemas = [
            self._structure(f"llm.tools.{n}.tool.json_schema") for n in _numbered_rows(self._fields, "llm.tools.")
        ]
        return self._structure("gen_ai.tool.definitions") or schemas or _rows(self._fields, "llm.request.functions.")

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


def _message_in(body: Any, attributes: Json) -> Json:
    """An event on a span has no body, and carries the message in its attributes."""
    body = structure_in(attributes.get("gen_ai.event.content") if body is None else body)
    return body if isinstance(body, dict) else attributes


def _numbered_rows(fields: Json, prefix: str, inner: str = "") -> dict[int, Json]:
    rows: dict[int, Json] = {}
    for key, value in fields.items():
        if key.startswith(prefix):
            number, _, name = key[len(prefix) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                rows.setdefault(int(number), {})[name.removeprefix(inner)] = value
    return dict(sorted(rows.items()))


def _rows(fields: Json, prefix: str, inner: str = "") -> list[Json]:
    """Rebuilds a list that was flattened into keys such as `<prefix>0.<inner>role`."""
    return list(_numbered_rows(fields, prefix, inner).values())
