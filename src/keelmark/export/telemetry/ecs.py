"""Elastic Common Schema 8.11. What ECS has no field for is under `keelmark`."""

from __future__ import annotations

from keelmark import __version__
from keelmark.events.event import Json, object_field, text_field
from keelmark.export.checked import Checked
from keelmark.export.telemetry.entries import (
    MAX_CONTENT_CHARS,
    Alert,
    Entry,
    content_of,
    outcome_of,
    summary_of,
)
from keelmark.proof.line import format_time

_CONSTANT = {"ecs": {"version": "8.11.0"}, "agent": {"type": "keelmark", "version": __version__}}
_SEVERITIES = {"low": 21, "medium": 47, "high": 73}  # The scores that Elastic's own rules use.
_OUTCOMES = {True: "success", False: "failure", None: "unknown"}
_CLASSES = {
    "session.start": (["session"], ["start"]),
    "session.end": (["session"], ["end"]),
    "agent.start": (["session"], ["start"]),
    "agent.end": (["session"], ["end"]),
    "config": (["configuration"], ["change"]),
    "llm.request": (["api"], ["start"]),
    "llm.response": (["api"], ["end"]),
    "tool.call": (["api"], ["start"]),
    "tool.result": (["api"], ["end"]),
    "approval": (["api"], ["info"]),
}
_ANY_OTHER = ["session"], ["info"]
# The arguments that existing detection rules know how to read.
_ARGUMENTS = {
    "command": ("process", "command_line"),
    "cmd": ("process", "command_line"),
    "file_path": ("file", "path"),
    "url": ("url", "original"),
}


def event_records(entry: Entry, checked: Checked) -> list[Json]:
    event = entry.event
    fields = entry.fields | content_of(event)
    document = _document(entry.id, entry.microseconds, summary_of(event), fields, *_CLASSES.get(event.kind, _ANY_OTHER))
    if event.kind in ("tool.call", "tool.result", "llm.response"):
        document["event"]["outcome"] = _OUTCOMES[outcome_of(event, checked)]
    if event.kind == "tool.call":
        arguments = object_field(event.data, "input")
        for name, (group, field) in _ARGUMENTS.items():
            if value := text_field(arguments, name):
                document[group] = {field: value[:MAX_CONTENT_CHARS]}
    if entry.severity:
        worst = next(flag for flag in fields["flags"] if flag["severity"] == entry.severity)
        _raise(document, entry.severity, worst["rule"], worst["category"])
    return [document]


def alert_record(alert: Alert) -> Json:
    document = _document(alert.id, alert.microseconds, alert.title, alert.fields, ["intrusion_detection"], ["info"])
    document["event"]["reason"] = alert.description[:MAX_CONTENT_CHARS]
    _raise(document, alert.severity, alert.kind, alert.fields["kind"])
    return document


def _document(name: str, microseconds: int, message: str, fields: Json, category: list[str], types: list[str]) -> Json:
    event = {
        "id": name,
        "kind": "event",
        "category": category,
        "type": types,
        "action": fields["kind"],
        "module": "keelmark",
        "dataset": "keelmark.session",
        "provider": fields["source"],
    }
    if "seq" in fields:
        event["sequence"], event["hash"] = fields["seq"], fields["hash"]
    return {
        "@timestamp": format_time(microseconds * 1000),
        "message": message,
        "event": event,
        **_CONSTANT,
        "keelmark": fields,
    }


def _raise(document: Json, severity: str, rule: str, category: str) -> None:
    document["event"] |= {"kind": "alert", "severity": _SEVERITIES[severity]}
    document["rule"] = {"name": rule, "category": category, "ruleset": "keelmark"}
