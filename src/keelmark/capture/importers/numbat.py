"""Numbat's record stream, which mixes the sessions of many agents."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256

from keelmark.capture.importers.importer import Importer, Piece, text_in, unreadable, verbatim
from keelmark.capture.importers.input_file import InputFile
from keelmark.events.event import Json, object_field, text_field
from keelmark.formats.imports.message_parts import first_text


class NumbatImporter(Importer):
    name = "numbat"
    title = "a Numbat record stream"

    def recognises(self, file: InputFile) -> bool:
        return any({"schema_version", "record_type", "run_id"} <= row.keys() for row in file.first_objects)

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        scanned: dict[str, dict[str, None]] = defaultdict(dict)  # The sessions of each scan that has not ended.
        for document in file.documents():
            row = document.value
            if not isinstance(row, dict):
                named = {name: text_in(document.data, name) for name in ("source_agent", "session_id")}
                yield from unreadable(self._session(named), document)
                continue
            kind, run, sessions = text_field(row, "record_type"), text_field(row, "run_id"), [self._session(row)]
            if row.get("source_type") == "artifact":
                scanned[run][sessions[0]] = None
            elif kind == "scan_summary":  # It tells each session of its scan whether the scan was complete.
                sessions = list(scanned.pop(run, sessions))
            key = first_text(row, "event_id", "finding_id", "decision_id", "timestamp", "sample_event_id", "run_id")
            for session in sessions:
                yield verbatim(session, "row", document, f"{kind} {key}")

    def _session(self, row: Json) -> str:
        """Never the agent's bare id, which belongs to the session that hooks capture."""
        session, artifact = first_text(row, "session_id", "sample_session_id"), object_field(row, "evidence")
        if not session and (path := text_field(artifact, "local_path")):
            session = sha256(path.encode(errors="replace")).hexdigest()[:16]
        return f"numbat-{text_field(row, 'source_agent') or 'unknown'}-{session}" if session else self.unassigned
