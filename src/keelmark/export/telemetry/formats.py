"""Chooses the encoder for a format, and feeds it a block at a time."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from keelmark.events.event import Json
from keelmark.export.checked import Checked
from keelmark.export.telemetry import ecs, ocsf
from keelmark.export.telemetry.entries import Alert, Entries, Entry
from keelmark.export.telemetry.json_text import Blocks, json_lines

EVENTS_PER_BLOCK = 256

_PROTOBUF_SUFFIXES = (".pb", ".binpb", ".protobuf", ".proto", ".bin")


def usual_encoding(path: Path | None, endpoint: str | None) -> str:
    """Of OTLP. Every collector takes protobuf, and only some take JSON."""
    return "protobuf" if endpoint or (path and path.suffix.lower() in _PROTOBUF_SUFFIXES) else "json"


def encode(checked: Checked, form: str, encoding: str = "json", path: Path | None = None) -> Blocks:
    if form == "ecs":
        return _siem_lines(checked, ecs.event_records, ecs.alert_record)
    if form == "ocsf":
        return _siem_lines(checked, ocsf.event_records, ocsf.alert_record)
    from keelmark.export.telemetry import otlp

    if encoding == "protobuf":
        return otlp.protobuf_requests(checked)
    return otlp.json_document(checked) if path and path.suffix.lower() == ".json" else otlp.json_requests(checked)


def _siem_lines(
    checked: Checked, event_records: Callable[[Entry, Checked], list[Json]], alert_record: Callable[[Alert], Json]
) -> Blocks:
    """The events in order, and then the alerts."""
    entries = Entries(checked)
    for start in range(0, len(checked.events), EVENTS_PER_BLOCK):
        events = checked.events[start : start + EVENTS_PER_BLOCK]
        yield json_lines(record for event in events for record in event_records(entries.of(event), checked))
    yield json_lines(map(alert_record, entries.alerts()))
