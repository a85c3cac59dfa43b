"""Numbat, an endpoint monitor: its record stream, as canonical events."""

from __future__ import annotations

from hashlib import sha256

from keelmark.events.event import Json, Sighting, text_field
from keelmark.formats.imports.dialogue import (
    Moment,
    first_present,
    first_text,
    imported_sighting,
    structure_in,
    time_of_text,
)
from keelmark.formats.imports.file_source import FileSource, file_capabilities
from keelmark.proof.record import Record

_NUMBAT_CALLS = ("tool.call", "command.exec", "file.read", "file.write", "file.delete", "network.indicator")
_NUMBAT_ARGUMENTS = ("command", "file_path", "url", "mcp_server", "mcp_tool", "diff_sha256", "diff_bytes")
_NUMBAT_CUT = ("content_truncated", "content_omitted", "tool_input_truncated", "tool_result_truncated")
_NUMBAT_ENVELOPE = ("schema_version", "record_type", "run_id", "endpoint", "kind", "time", "seq")


class Numbat(FileSource):
    """Reads the record stream of Numbat, an endpoint monitor."""

    name = "numbat"
    capabilities = file_capabilities(
        ("content_cut", "By default Numbat redacts content, cuts it to 200 characters, and keeps no tool output."),
        ("findings_only", "A scan writes no events unless it is run with `--emit events` or `--emit all`."),
    )

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._delivered: set[bytes] = set()
        self._call_ids: set[str] = set()
        self._unnamed_call = self._time = ""

    def read_object(self, record: Record, value: Json) -> list[Sighting]:
        self._time = time_of_text(first_text(value, "timestamp", "detected_at")) or self._time
        kind, data = self._event_of(value)
        if any(value.get(name) is True for name in _NUMBAT_CUT) or (
            value.get("content_preview_truncated") is True and "content" not in value
        ):
            data["truncated"] = True
        if kind != "other" and (agent := first_text(value, "sub_agent_id", "sub_agent")):
            data["agent"] = agent
        return [imported_sighting(Moment(record.seq, self._time), kind, data)]

    def _event_of(self, row: Json) -> tuple[str, Json]:
        record_type, event_type = text_field(row, "record_type"), text_field(row, "event_type")
        rest = {name: value for name, value in row.items() if name not in _NUMBAT_ENVELOPE}
        # A delivery can be repeated, and a second scan tells the same events under a new run id.
        content = sha256(ascii(sorted(rest.items())).encode()).digest()
        if content in self._delivered:
            return "other", {"type": "repeated record"}
        self._delivered.add(content)
        if record_type == "scan_summary" and row.get("status") != "complete":
            reason = f"Numbat's scan ended as {text_field(row, 'status')!r}, so events may be missing."
            return "gap", {"gap": "scan_incomplete", "reason": reason}
        if record_type == "enforcement":
            return "approval", _numbat_approval(row, text_field(row, "decision")) | {"by": "numbat"}
        known = self._known_event(event_type, row) if record_type == "event" else None
        return known or ("other", {**rest, "type": event_type or record_type})

    def _known_event(self, event_type: str, row: Json) -> tuple[str, Json] | None:
        text, call_id = first_text(row, "content", "content_preview"), text_field(row, "tool_call_id")
        if event_type in ("session.start", "session.end"):
            return event_type, {"cwd": text_field(row, "project_path"), "client": text_field(row, "source_agent")}
        if event_type == "prompt.user":
            return "message", {"role": "user", "text": text}
        if event_type in ("message.assistant", "message.reasoning"):
            said = {"text": text} if event_type == "message.assistant" else {"text": "", "thinking": text}
            return "llm.response", {"reply_id": "", "model": text_field(row, "model"), "usage": None, **said}
        if event_type in _NUMBAT_CALLS and not (event_type == "network.indicator" and call_id in self._call_ids):
            if not call_id:
                call_id = self._unnamed_call = text_field(row, "event_id") or f"call-{len(self._call_ids)}"
            self._call_ids.add(call_id)
            arguments = structure_in(row.get("tool_input")) or {n: row[n] for n in _NUMBAT_ARGUMENTS if n in row}
            tool = text_field(row, "tool_name") or event_type
            return "tool.call", {"tool": tool, "call_id": call_id, "input": arguments}
        if event_type in ("tool.result", "command.result"):
            output, code = first_present(row, "tool_result", "content", "content_preview"), row.get("exit_code")
            result = {"call_id": call_id or self._unnamed_call, "output": output, "error": code not in (None, 0, "0")}
            return "tool.result", result if code is None else {**result, "exit_code": code}
        if event_type.startswith("permission."):
            return "approval", _numbat_approval(row, event_type.partition(".")[2])
        if event_type.startswith("config."):
            names = ("model", "model_provider", "cli_version", "mcp_server", "content_preview", *_NUMBAT_ARGUMENTS)
            return "config", {name: row[name] for name in names if name in row}
        return None


def _numbat_approval(row: Json, decision: str) -> Json:
    return {
        "decision": "denied" if decision == "deny" else decision,
        "tool": text_field(row, "tool_name"),
        "call_id": text_field(row, "tool_call_id"),
        "reason": first_text(row, "approval_reason", "reason"),
    }
