"""Encodes spans as OTLP requests, in JSON or in protobuf. Only protobuf needs the `otel` extra."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from keelmark import __version__
from keelmark.events.event import Json
from keelmark.export.subject import Subject
from keelmark.export.telemetry.entries import Blocks, json_bytes, json_text, well_formed
from keelmark.export.telemetry.spans import TraceSpan, spans_of, trace_id
from keelmark.proof.errors import KeelmarkError

BATCH_BYTES = 512 << 10  # The Collector reads lines of up to 1 MiB from a file.
_MAX_DEPTH = 16  # Protobuf's readers stop at 100 messages deep, and each level here is up to three.
_ERROR = 2
_SCOPE = {"name": "keelmark", "version": __version__}


def json_requests(subject: Subject) -> Blocks:
    """One request on each line, as the Collector's file exporter writes them."""
    opening, closing = _json_envelope(subject)
    for batch in _batches(_json_spans(subject)):
        yield len(batch), opening + b",".join(batch) + closing


def json_document(subject: Subject) -> Blocks:
    """One request that holds every span."""
    opening, closing = _json_envelope(subject)
    yield 0, opening
    for number, batch in enumerate(_batches(_json_spans(subject))):
        yield len(batch), (b"," if number else b"") + b",".join(batch)
    yield 0, closing


def _resource(subject: Subject) -> Json:
    return {"service.name": subject.source or "keelmark"}


def _batches(spans: Iterable[Any], size_of: Callable[[Any], int] = len) -> Iterator[list[Any]]:
    batch: list[Any] = []
    total = 0
    for span in spans:
        size = size_of(span)
        if batch and total + size > BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(span)
        total += size
    if batch:
        yield batch


def _json_envelope(subject: Subject) -> tuple[bytes, bytes]:
    resource = json_bytes({"attributes": _json_attributes(_resource(subject))})
    opening = b'{"resourceSpans":[{"resource":%b,"scopeSpans":[{"scope":%b,"spans":[' % (resource, json_bytes(_SCOPE))
    return opening, b"]}]}]}\n"


def _json_spans(subject: Subject) -> Iterator[bytes]:
    trace = trace_id(subject).hex()
    for span in spans_of(subject):
        fields = {
            "traceId": trace,
            "spanId": span.id.hex(),
            "parentSpanId": span.parent.hex(),
            "name": span.name,
            "kind": span.kind,
            "startTimeUnixNano": f"{span.start * 1000}",
            "endTimeUnixNano": f"{span.end * 1000}",
            "attributes": _json_attributes(span.attributes),
        }
        if span.error:
            fields["status"] = {"code": _ERROR, "message": span.error}
        yield json_bytes(fields)


def _json_attributes(attributes: Json) -> list[Json]:
    return [
        {"key": key, "value": {"stringValue": value} if type(value) is str else _json_value(value, 0)}
        for key, value in attributes.items()
        if value is not None
    ]


def _json_value(value: Any, depth: int) -> Json:
    kind = _kind_of(value, depth)
    if kind is list:
        return {"arrayValue": {"values": [_json_value(each, depth + 1) for each in value]}}
    if kind is dict:
        pairs = [{"key": key, "value": _json_value(each, depth + 1)} for key, each in value.items()]
        return {"kvlistValue": {"values": pairs}}
    if kind is int:
        return {"intValue": str(value)}
    if kind is str:
        return {"stringValue": _as_string(value)}
    return {} if value is None else {"boolValue" if kind is bool else "doubleValue": value}


def _kind_of(value: Any, depth: int) -> type:
    """What OTLP has no room for becomes a string."""
    kind = type(value)
    if kind is int:
        return int if -(2**63) <= value < 2**63 else str
    if kind is float:
        return float if math.isfinite(value) else str
    return str if depth > _MAX_DEPTH and kind in (list, dict) else kind


def _as_string(value: Any) -> str:
    return value if type(value) is str else json_text(value)


def require_protobuf() -> None:
    try:
        import opentelemetry.proto.trace.v1.trace_pb2  # noqa: F401
    except ImportError:
        advice = "pip install 'keelmark[otel]', or pass --encoding json"
        raise KeelmarkError(f"OTLP protobuf needs an extra: {advice}") from None


def protobuf_requests(subject: Subject) -> Blocks:
    """Each is an ExportTraceServiceRequest, and so are any number of them joined together."""
    from opentelemetry.proto.trace.v1.trace_pb2 import Span as SpanMessage
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    trace = trace_id(subject)
    messages = (_fill_span(SpanMessage(trace_id=trace), span) for span in spans_of(subject))
    for batch in _batches(messages, SpanMessage.ByteSize):
        request = TracesData()
        resource = request.resource_spans.add()
        _fill_attributes(resource.resource.attributes, _resource(subject))
        resource.scope_spans.add(scope=_SCOPE).spans.extend(batch)
        yield len(batch), request.SerializeToString()


def _fill_span(message: Any, span: TraceSpan) -> Any:
    message.span_id, message.parent_span_id = span.id, span.parent
    message.name, message.kind = well_formed(span.name), span.kind
    message.start_time_unix_nano, message.end_time_unix_nano = span.start * 1000, span.end * 1000
    if span.error:
        message.status.code, message.status.message = _ERROR, well_formed(span.error)
    _fill_attributes(message.attributes, span.attributes)
    return message


def _fill_attributes(pairs: Any, attributes: Json) -> None:
    for key, value in attributes.items():
        if value is not None:
            _fill_value(pairs.add(key=key).value, value, 0)


def _fill_value(message: Any, value: Any, depth: int) -> None:
    kind = _kind_of(value, depth)
    if kind is str:
        message.string_value = well_formed(_as_string(value))
    elif kind is list:
        message.array_value.SetInParent()
        for each in value:
            _fill_value(message.array_value.values.add(), each, depth + 1)
    elif kind is dict:
        message.kvlist_value.SetInParent()
        for key, each in value.items():
            _fill_value(message.kvlist_value.values.add(key=well_formed(key)).value, each, depth + 1)
    elif value is not None:
        setattr(message, {int: "int_value", bool: "bool_value", float: "double_value"}[kind], value)
