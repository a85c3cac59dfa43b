"""Chooses the encoder for a format."""

from __future__ import annotations

from pathlib import Path

from keelmark.export.subject import Subject
from keelmark.export.telemetry import otlp, siem
from keelmark.export.telemetry.entries import Blocks

_PROTOBUF_SUFFIXES = (".pb", ".binpb", ".protobuf", ".proto", ".bin")


def usual_encoding(path: Path | None, endpoint: str | None) -> str:
    """The encoding of OTLP where none is named. Every collector takes protobuf, and only some take JSON."""
    return "protobuf" if endpoint or (path and path.suffix.lower() in _PROTOBUF_SUFFIXES) else "json"


def encode(subject: Subject, form: str, encoding: str = "json", path: Path | None = None) -> Blocks:
    if form == "ecs":
        return siem.ecs_lines(subject)
    if form == "ocsf":
        return siem.ocsf_lines(subject)
    if encoding == "protobuf":
        return otlp.protobuf_requests(subject)
    return otlp.json_document(subject) if path and path.suffix.lower() == ".json" else otlp.json_requests(subject)
