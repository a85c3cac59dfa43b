"""OCSF 1.1: API Activity for each event, and Detection Findings. Its classes are closed, so our fields are unmapped."""

from __future__ import annotations

from keelmark import __version__
from keelmark.events.event import Json
from keelmark.export.checked import Checked
from keelmark.export.telemetry.entries import Alert, Entry, content_of, outcome_of, summary_of
from keelmark.forensics import actions

_PRODUCT = {"name": "keelmark", "vendor_name": "keelmark", "version": __version__}
_SEVERITIES = {
    level: {"severity_id": number, "severity": (level or "informational").title()}
    for number, level in enumerate((None, "low", "medium", "high"), 1)
}
_STATUSES = {
    True: {"status_id": 1, "status": "Success"},
    False: {"status_id": 2, "status": "Failure"},
    None: {"status_id": 0, "status": "Unknown"},
}


def _classify(class_uid: int, name: str, category: str, activity_id: int, activity: str) -> Json:
    return {
        "class_uid": class_uid,
        "class_name": name,
        "category_uid": class_uid // 1000,
        "category_name": category,
        "activity_id": activity_id,
        "activity_name": activity,
        "type_uid": class_uid * 100 + activity_id,
        "type_name": f"{name}: {activity}",
    }


_FINDING = _classify(2004, "Detection Finding", "Findings", 1, "Create") | {"status_id": 1, "status": "New"}
_CREATE, _READ, _UPDATE, _DELETE, _OTHER = (
    _classify(6003, "API Activity", "Application Activity", number, activity)
    for number, activity in ((1, "Create"), (2, "Read"), (3, "Update"), (4, "Delete"), (99, "Other"))
)
_ACTIVITIES = {
    actions.NO_EFFECT: _READ, actions.FETCH: _READ, actions.SEND: _CREATE, actions.PAY: _CREATE,
    actions.WRITE: _UPDATE, actions.REMEMBER: _UPDATE, actions.DELETE: _DELETE,
}  # fmt: skip


def event_records(entry: Entry, checked: Checked) -> list[Json]:
    activity = _activity(entry, checked)
    return [activity, _flag_finding(entry, entry.severity)] if entry.severity else [activity]


def _activity(entry: Entry, checked: Checked) -> Json:
    event, fields = entry.event, entry.fields
    tool = fields.get("tool") if event.kind.startswith("tool.") else None
    api: Json = {"operation": tool or event.kind, "service": {"name": checked.source}}
    if "call_id" in fields:
        api["request"] = {"uid": fields["call_id"]}
    return {
        **(_ACTIVITIES.get(actions.effect_of(tool), _OTHER) if tool else _OTHER),
        "time": entry.microseconds // 1000,
        "message": summary_of(event),
        **_SEVERITIES[entry.severity],
        **_STATUSES[outcome_of(event, checked)],
        "api": api,
        "actor": {"session": {"uid": checked.session}, "invoked_by": fields.get("agent") or checked.source},
        "src_endpoint": {"svc_name": checked.source},
        "metadata": _metadata(entry.id, fields),
        "unmapped": {"keelmark": fields | content_of(event)},
    }


def _flag_finding(entry: Entry, severity: str) -> Json:
    flags = entry.fields["flags"]
    title = "Flagged text: " + ", ".join(dict.fromkeys(flag["rule"] for flag in flags))
    texts = "; ".join(flag["text"] for flag in flags)
    finding = alert_record(Alert(f"{entry.id}-flags", entry.microseconds, "flag", severity, title, texts, entry.fields))
    finding["finding_info"]["related_events"] = [{"uid": entry.id}]
    return finding


def alert_record(alert: Alert) -> Json:
    return {
        **_FINDING,
        "time": alert.microseconds // 1000,
        "message": alert.title,
        **_SEVERITIES[alert.severity],
        "finding_info": {"uid": alert.id, "title": alert.title, "desc": alert.description, "types": [alert.kind]},
        "metadata": _metadata(alert.id, alert.fields),
        "unmapped": {"keelmark": alert.fields},
    }


def _metadata(name: str, fields: Json) -> Json:
    metadata = {"version": "1.1.0", "product": _PRODUCT, "uid": name, "correlation_uid": fields["session"]}
    return metadata | {"sequence": fields["seq"]} if "seq" in fields else metadata
