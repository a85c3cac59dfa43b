"""attestroot bundles, as canonical events. What a bundle holds is read by the source that it came from."""

from __future__ import annotations

from copy import copy

from keelmark.agents.clients import AGENTS
from keelmark.events.event import HOOK, Json, Sighting, gap_sighting, object_field, text_field
from keelmark.formats.imports.dialogue import Moment, first_present, imported_sighting, time_of_text
from keelmark.formats.imports.file_source import FileSource, file_capabilities
from keelmark.formats.imports.numbat import Numbat
from keelmark.formats.imports.otel import Otel
from keelmark.proof.record import Record


class Attestroot(FileSource):
    """Reads attestroot bundles. What a bundle holds is read by the source that it came from."""

    name = "attestroot"
    capabilities = file_capabilities(
        ("own_key", "The bundle was checked against the key inside it, which says nothing of who sealed it."),
        ("unsigned_index", "No signature covers the bundle's index, so its times and its gap file are unproven."),
    )

    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._claude = AGENTS["claude-code"].reader(session_id.removeprefix("attestroot-"))
        self._otel, self._numbat = Otel(session_id), Numbat(session_id)
        self._announced: set[str] = set()
        self._gaps: set[str] = set()

    def read_object(self, record: Record, value: Json) -> list[Sighting]:
        if record.kind == "line":
            return self._claude.read(record)
        if record.kind == "raw":
            return self._read_raw(record, value)
        file = text_field(record.meta, "file")
        declared = [value] if file == "ledger/gaps.jsonl" else value.get("gaps") if file == "manifest.json" else None
        sightings = [Sighting(record, "", "other", {"type": "bundle member", "file": file})]
        for gap in declared if isinstance(declared, list) else []:
            reason = f"attestroot recorded a gap: {_attestroot_gap(gap if isinstance(gap, dict) else {})}"
            if reason not in self._gaps:
                self._gaps.add(reason)
                sightings.append(gap_sighting(record, "declared_by_source", reason))
        return sightings

    def _read_raw(self, record: Record, raw: Json) -> list[Sighting]:
        at = Moment(record.seq, time_of_text(text_field(record.meta, "time")))
        if text_field(raw, "hook_event_name"):
            return self._read_hook(record, raw, at.time)
        if "spanId" in raw:
            return self._otel.read_object(record, raw)
        if "record_type" in raw:
            return self._numbat.read_object(record, raw)
        # An MCP message or a telemetry record: only the bundle's index says what it is.
        kind, call_id = text_field(record.meta, "kind"), text_field(record.meta, "tool_use_id")
        call_id = call_id.removeprefix("client:").removeprefix("server:")  # It marks an MCP id with the sender.
        data: Json = {"tool": text_field(record.meta, "tool_name"), "call_id": call_id or f"call-{record.seq}"}
        if kind == "tool_call":
            return [
                imported_sighting(at, "tool.call", data | {"input": object_field(raw, "params").get("arguments", raw)})
            ]
        if kind == "tool_result":
            failed = "error" in raw or object_field(raw, "result").get("isError") is True
            output = first_present(raw, "result", "error") or raw
            return [imported_sighting(at, "tool.result", data | {"output": output, "error": failed})]
        return [imported_sighting(at, "other", {"type": kind or "raw event"})]

    def _read_hook(self, record: Record, hook: Json, when: str) -> list[Sighting]:
        as_hook = copy(record)
        as_hook.kind = "hook"  # Only for reading. In the ledger, that kind would mean that we captured it live.
        sightings, call_id = self._claude.read(as_hook), text_field(hook, "tool_use_id")
        if sightings[0].kind == "tool.result" and call_id not in self._announced:
            call = {"tool": text_field(hook, "tool_name"), "call_id": call_id, "input": hook.get("tool_input")}
            sightings.insert(0, Sighting(record, HOOK, "tool.call", call, ("call", call_id), exact=False))
        self._announced.add(call_id)
        for sighting in sightings:
            sighting.time = when or sighting.time
        return sightings

    def finish(self) -> list[Sighting]:
        return self._otel.finish()


def _attestroot_gap(gap: Json) -> str:
    """The manifest repeats the entries of the gap file, with a prefix."""
    kind = text_field(gap, "reason").removeprefix("self_reported:") or "unnamed"
    return " ".join([kind, *(str(gap[name]) for name in ("tool_use_id", "detail") if gap.get(name))])
