"""Chooses the encoder for a format."""

from __future__ import annotations

from pathlib import Path

from keelmark.export.checked import Checked
from keelmark.export.telemetry import otlp
from keelmark.export.telemetry.ecs import ecs_documents
from keelmark.export.telemetry.json_text import Blocks, json_lines
from keelmark.export.telemetry.ocsf import ocsf_records

_PROTOBUF_SUFFIXES = (".pb", ".binpb", ".protobuf", ".proto", ".bin")


def usual_encoding(path: Path | None, endpoint: str | None) -> str:
    """Of OTLP. Every collector takes protobuf, and only some take JSON."""
    return "protobuf" if endpoint or (path and path.suffix.lower() in _PROTOBUF_SUFFIXES) else "json"


def encode(checked: Checked, form: str, encoding: str = "json", path: Path | None = None) -> Blocks:
    if form != "otlp":
        return json_lines({"ecs": ecs_documents, "ocsf": ocsf_records}[form](checked))
    if encoding == "protobuf":
        return otlp.protobuf_requests(checked)
    return otlp.json_document(checked) if path and path.suffix.lower() == ".json" else otlp.json_requests(checked)
