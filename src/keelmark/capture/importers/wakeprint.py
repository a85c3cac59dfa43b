"""wakeprint traces and evidence zips, checked by wakeprint's own rules."""

from __future__ import annotations

import glob
from collections.abc import Iterator

from keelmark.capture.importers.documents import parse_exactly
from keelmark.capture.importers.importer import Importer, Piece, check_piece
from keelmark.capture.importers.input_file import InputFile
from keelmark.capture.importers.wakeprint_trace import ANCHORS_FOLDER, MAX_ANCHOR_BYTES, Trace
from keelmark.events.event import text_field
from keelmark.proof.errors import UnreadableError

_ZIP_START = b"PK\x03\x04"
_EVENT_FIELDS = {"prev_hash", "hash", "session_id", "type"}


class WakeprintImporter(Importer):
    name = "wakeprint"
    title = "a wakeprint trace or evidence zip"

    def recognises(self, file: InputFile) -> bool:
        if file.opening.startswith(_ZIP_START):
            from keelmark.capture.importers.wakeprint_zip import is_evidence  # zipfile is slow to import.

            return is_evidence(file)
        return any(row.keys() >= _EVENT_FIELDS for row in file.first_objects)

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        if file.opening.startswith(_ZIP_START):
            from keelmark.capture.importers.wakeprint_zip import evidence_pieces

            yield from evidence_pieces(file)
            return
        session = next(text_field(row, "session_id") for row in file.first_objects if row.keys() >= _EVENT_FIELDS)
        trace = Trace(session, dict(_anchors_beside(file, session)))
        yield from trace.read(file.documents(parse_exactly))
        yield check_piece(trace.session, trace.checks(), format="wakeprint trace")


def _anchors_beside(file: InputFile, session: str) -> Iterator[tuple[str, bytes]]:
    """An anchor that was passed over could be the one that shows the trace to be cut short."""
    for path in sorted(file.path.parent.glob(f"{ANCHORS_FOLDER}/{glob.escape(session.replace('/', '_'))}.*.json")):
        if not path.is_file() or path.stat().st_size > MAX_ANCHOR_BYTES:
            raise UnreadableError(f"its anchor {path} is not a file of up to {MAX_ANCHOR_BYTES >> 20} MiB")
        yield path.name, path.read_bytes()
