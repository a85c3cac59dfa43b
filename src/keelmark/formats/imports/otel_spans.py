"""Spans and log records in one shape, whether they came as OTLP or from a console exporter."""

from __future__ import annotations

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any

from keelmark.events.event import Json, object_field, objects_in, text_field
from keelmark.formats.imports.dialogue import time_of_epoch, time_of_text
from keelmark.formats.imports.message_parts import first_present, first_text

_OTEL_HEX_ID = re.compile(r"(?:0x)?([0-9a-fA-F]{32}|[0-9a-fA-F]{16})")
_OTEL_DROPPED = {"droppedAttributesCount": "attribute", "droppedEventsCount": "event", "droppedLinksCount": "link"}
_OTEL_MAX_DEPTH = 60


def otel_id(spelt: Any) -> str:
    """In hex, or empty for none. A generic protobuf library writes ids in base64."""
    if not isinstance(spelt, str):
        return ""
    found = _OTEL_HEX_ID.fullmatch(spelt)
    digits = found[1].lower() if found else ""
    if len(spelt) in (12, 24):
        with suppress(ValueError):
            digits = b64decode(spelt, validate=True).hex()
    return digits if digits.strip("0") else ""


def otel_ids(item: Json) -> tuple[str, str]:
    """The trace and the span that a span or a log record names."""
    if "traceId" in item:
        return otel_id(item["traceId"]), otel_id(item.get("spanId"))
    context = object_field(item, "context") or item
    return otel_id(context.get("trace_id")), otel_id(context.get("span_id"))


def otel_attributes(owner: Json, depth: int = 0) -> Json:
    listed = owner.get("attributes" if depth == 0 else "values")
    if isinstance(listed, dict):
        return listed
    return {text_field(each, "key"): _otel_value(object_field(each, "value"), depth) for each in objects_in(listed)}


def _otel_value(value: Json, depth: int) -> Any:
    if "stringValue" in value:
        return value["stringValue"]
    if "intValue" in value:
        return _otel_integer(value["intValue"])
    if depth > _OTEL_MAX_DEPTH:
        return None
    if "arrayValue" in value:
        return [_otel_value(each, depth + 1) for each in objects_in(object_field(value, "arrayValue").get("values"))]
    if "kvlistValue" in value:
        return otel_attributes(object_field(value, "kvlistValue"), depth + 1)
    return first_present(value, "boolValue", "doubleValue", "bytesValue")


def _otel_integer(spelt: Any) -> int:
    if isinstance(spelt, str) and re.fullmatch(r"-?[0-9]{1,20}", spelt):
        return int(spelt)
    return int(spelt) if type(spelt) in (int, float) and abs(spelt) < 1e20 else 0


def _otel_time(item: Json, nanoseconds: str, console: str) -> str:
    # Through a float, as console exporters round, so that every form of a span has the same time.
    return time_of_epoch(_otel_integer(item.get(nanoseconds)) / 1e9) or time_of_text(text_field(item, console))


class OtelNote:
    """A log record, or an event on a span."""

    def __init__(self, seq: int, item: Json) -> None:
        self.seq = seq
        self.ids = otel_ids(item)
        self.attributes = otel_attributes(item)
        self.name = first_text(item, "eventName", "event_name", "name") or text_field(self.attributes, "event.name")
        self.time = _otel_time(item, "timeUnixNano", "timestamp")
        self.time = self.time or _otel_time(item, "observedTimeUnixNano", "observed_timestamp")
        from_console = "dropped_attributes" in item or "trace_id" in item
        self.body = item.get("body") if from_console else _otel_value(object_field(item, "body"), 0)
        self.dropped = _otel_integer(first_present(item, "droppedAttributesCount", "dropped_attributes"))


class OtelSpan:
    def __init__(self, seq: int, item: Json, resource: Json) -> None:
        self.seq = seq
        self.ids = otel_ids(item)
        self.parent = otel_id(first_present(item, "parentSpanId", "parent_id"))
        self.name = text_field(item, "name")
        self.service = text_field(otel_attributes(resource), "service.name")
        self.start = _otel_time(item, "startTimeUnixNano", "start_time")
        self.end = max(self.start, _otel_time(item, "endTimeUnixNano", "end_time"))
        self.start = self.start or self.end
        self.attributes = otel_attributes(item)
        self.state = text_field(item, "traceState") or text_field(object_field(item, "context"), "trace_state")
        self.notes = [OtelNote(seq, event) for event in objects_in(item.get("events"))]
        self.dropped = {noun: _otel_integer(item.get(name)) for name, noun in _OTEL_DROPPED.items()}
        self.dropped["attribute"] += sum(note.dropped for note in self.notes)
        status, error_type = object_field(item, "status"), text_field(self.attributes, "error.type")
        failed = error_type or first_present(status, "code", "status_code") in (2, "STATUS_CODE_ERROR", "ERROR")
        self.error = (first_text(status, "message", "description") or error_type or "failed") if failed else ""

    def kept_share(self) -> float:
        """The share of traces that the sampler says it kept."""
        threshold = re.search(r"(?:(?:^|,)\s*ot=|key=ot, value=)(?:[^,}]*;)?th:([0-9a-f]{1,14})", self.state[:4096])
        return 1 - int(threshold[1].ljust(14, "0"), 16) / 2**56 if threshold else 1
