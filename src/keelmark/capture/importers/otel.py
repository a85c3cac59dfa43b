"""OpenTelemetry exports: one record for each span or log record, and one session for each trace."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from keelmark.capture.importers.documents import serialise
from keelmark.capture.importers.importer import Importer, Piece, text_in, unreadable, verbatim
from keelmark.capture.importers.input_file import InputFile
from keelmark.capture.importers.otlp_protobuf import looks_like_protobuf, read_protobuf
from keelmark.events.event import Json, objects_in
from keelmark.formats.imports.otel_spans import OtelNote, otel_id, otel_ids

# By the key of a request's list: the kind of record, and the keys of the two lists inside.
_SIGNALS = {
    "resourceSpans": ("span", "scopeSpans", "spans"),
    "batches": ("span", "scopeSpans", "spans"),  # Grafana Tempo's name for it.
    "resourceLogs": ("log", "scopeLogs", "logRecords"),
}
_METRICS = ("resourceMetrics", "resource_metrics")
_EMPTY_GROUP = {"resource", "scope", "schemaUrl"}
_REQUEST_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"resource(?:Spans|Logs)"\s*:')
_GEN_AI = re.compile(rb'"(?:gen_ai|llm|openinference|traceloop)\.')


class OtelImporter(Importer):
    name = "otel"
    title = "an OpenTelemetry export of spans or logs (OTLP JSON, JSON lines, protobuf or console output)"

    def recognises(self, file: InputFile) -> bool:
        if _REQUEST_START.match(file.opening) or looks_like_protobuf(file.opening):
            return True
        return any(_is_request(value) or _console_kind(value) for value in file.first_objects)

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        if looks_like_protobuf(file.opening):
            for request in read_protobuf(file.stream):
                yield from self._request_pieces(request, b'{"reserialised":"protobuf"}')
            return
        for document in file.documents():
            value = document.value if isinstance(document.value, dict) else {}
            if kind := _console_kind(value):
                piece = self._piece(kind, value, document.data, b"")
                yield verbatim(piece.session, kind, document, piece.key, stands_alone=piece.stands_alone)
            elif _is_request(value):
                yield from self._request_pieces(value, b'{"line":%d,"reserialised":"json"}' % document.line)
            elif not any(name in value for name in _METRICS):
                trace = otel_id(text_in(document.data, "traceId") or text_in(document.data, "trace_id"))
                yield from unreadable(self._session(trace), document)

    def _session(self, trace: str) -> str:
        return f"otel-{trace}" if trace else self.unassigned

    def _request_pieces(self, request: Json, meta: bytes) -> Iterator[Piece]:
        for name, (kind, scopes, items) in _SIGNALS.items():
            for resource in request.get(name) or []:
                for scope in resource.get(scopes) or []:
                    context = {"resource": resource.get("resource"), "scope": scope.get("scope")}
                    for item in scope.get(items) or []:
                        yield self._piece(kind, item, serialise({**context, kind: item}), meta)

    def _piece(self, kind: str, item: Json, payload: bytes, meta: bytes) -> Piece:
        trace, span = otel_ids(item)
        key = span if kind == "span" else f"{span} {OtelNote(0, item).time}"
        return Piece(self._session(trace), kind, payload, key, meta, bool(_GEN_AI.search(payload)))


def _is_request(value: Json) -> bool:
    """Down to its spans, so that a request of another shape is kept whole and not half read."""
    named = [(value[name], *_SIGNALS[name][1:]) for name in _SIGNALS if name in value]
    return bool(named) and all(_holds_objects(*each) for each in named)


def _holds_objects(listed: Any, *inner: str) -> bool:
    if not isinstance(listed, list) or len(objects_in(listed)) != len(listed):
        return False
    return not inner or all(
        _holds_objects(each[inner[0]], *inner[1:]) if inner[0] in each else each.keys() <= _EMPTY_GROUP
        for each in listed
    )


def _console_kind(value: Json) -> str:
    if isinstance(value.get("context"), dict) and "trace_id" in value["context"] and "start_time" in value:
        return "span"
    return "log" if "trace_id" in value and "severity_number" in value and "body" in value else ""
