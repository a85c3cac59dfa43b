"""Writes small files in other programs' formats, and reads back what an import made of them."""

import json
from pathlib import Path

from keelmark.capture.importers.run import Import
from keelmark.session import InStore, read
from keelmark.store.check import StoreCheck

TRACE = "5b8efff798038103d269b633813fc60c"
EPOCH = 1_800_000_000


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": key_values(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(each) for each in value]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def key_values(fields):
    return [{"key": key, "value": any_value(value)} for key, value in fields.items()]


def span(number, attributes=None, *, parent=1, trace=TRACE, name="step", **fields):
    """Span 1 is the root, and lasts while the others run one after another."""
    start, end = (0, 100_000) if number == 1 else (number, number + 0.5)
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        **({} if number == 1 else {"parentSpanId": f"{parent:016x}"}),
        "name": name,
        "startTimeUnixNano": str(EPOCH * 10**9 + int(start * 10**9)),
        "endTimeUnixNano": str(EPOCH * 10**9 + int(end * 10**9)),
        "attributes": key_values(attributes or {}),
        **fields,
    }


def model_span(number, inputs, outputs, **fields):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"}
    attributes |= {"gen_ai.input.messages": json.dumps(inputs), "gen_ai.output.messages": json.dumps(outputs)}
    return span(number, attributes, name="chat small", **fields)


def tool_span(number, tool, call_id, arguments, result, **fields):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.tool.call.id": call_id}
    attributes |= {"gen_ai.tool.call.arguments": json.dumps(arguments), "gen_ai.tool.call.result": result}
    return span(number, attributes, name=f"execute_tool {tool}", **fields)


def said(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]}


def otlp(*spans):
    resource = {"attributes": key_values({"service.name": "shop"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "shop"}, "spans": spans}]}]}


def numbat(number, event_type, session="s1", **fields):
    envelope = {"schema_version": "0.3.0", "record_type": "event", "run_id": "run-1", "event_id": f"e{number}"}
    where = {"source_agent": "codex", "source_type": "hook", "session_id": session}
    return {**envelope, **where, "timestamp": f"2027-01-15T08:00:{number % 60:02}Z", "event_type": event_type, **fields}


def write_lines(path, *rows):
    Path(path).write_bytes(
        b"".join(row if isinstance(row, bytes) else json.dumps(row).encode() + b"\n" for row in rows)
    )
    return Path(path)


def take_in(store, *paths, source=None, into=None):
    report = Import(store, source, into).run(map(Path, paths))
    assert report.errors == []
    return report


def events(store, session_id, *kinds):
    found = read(InStore(store.session(session_id)), keep_other="other" in kinds).events
    return [event.to_json() for event in found if not kinds or event.kind in kinds]


def fields(store, session_id, kind, *names):
    return [tuple(event.get(name) for name in names) for event in events(store, session_id, kind)]


def verdict(store, session_id):
    return StoreCheck(store).check(store.session(session_id))


def gap_kinds(store, session_id):
    return sorted(gap.kind for gap in verdict(store, session_id).gaps)
