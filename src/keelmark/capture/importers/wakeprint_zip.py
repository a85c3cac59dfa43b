"""Reads a wakeprint evidence zip, and checks its manifest."""

from __future__ import annotations

import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, cast

from keelmark.capture.importers.documents import parse_exactly, parse_object, read_documents
from keelmark.capture.importers.importer import Check, Piece, check_piece
from keelmark.capture.importers.input_file import InputFile, check_inflation
from keelmark.capture.importers.wakeprint_trace import ANCHORS_FOLDER, MAX_ANCHOR_BYTES, Trace
from keelmark.events.event import objects_in, text_field
from keelmark.proof.errors import UnreadableError

EVENTS, MANIFEST = "events.jsonl", "manifest.json"

# zipfile passes on whatever comes of a bad name or offset.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError, OverflowError)


def is_evidence(file: InputFile) -> bool:
    with suppress(*_ZIP_ERRORS), zipfile.ZipFile(file.raw) as archive:
        return {EVENTS, MANIFEST} <= set(archive.namelist())
    return False


def evidence_pieces(file: InputFile) -> Iterator[Piece]:
    try:
        yield from _evidence_pieces(file)
    except _ZIP_ERRORS as error:
        raise UnreadableError(f"its zip data cannot be read ({error})") from None


def _evidence_pieces(file: InputFile) -> Iterator[Piece]:
    with zipfile.ZipFile(file.raw) as archive:
        check_inflation(file.size, sum(each.file_size for each in archive.infolist()))
        if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in archive.infolist()):
            raise zipfile.BadZipFile("it is compressed, and not with deflate")
        for each in archive.infolist():
            is_held = each.filename == MANIFEST or each.filename.startswith(f"{ANCHORS_FOLDER}/")
            if is_held and each.file_size > MAX_ANCHOR_BYTES:
                raise UnreadableError(f"its member {each.filename} is over the limit of {MAX_ANCHOR_BYTES >> 20} MiB")
        stated = archive.read(MANIFEST)
        manifest = parse_object(stated)
        anchors = {name: archive.read(name) for name in archive.namelist() if name.startswith(f"{ANCHORS_FOLDER}/")}
        with archive.open(EVENTS) as events:
            digest = hashlib.file_digest(events, "sha256").hexdigest()  # type: ignore[call-overload]
        trace = Trace(text_field(manifest, "session_id"), {name: data for name, data in anchors.items() if data})
        yield from trace.read(read_documents(lambda: cast(BinaryIO, archive.open(EVENTS)), parse_exactly))
    found = {"events_sha256": digest, "event_count": trace.count, "final_chain_hash": trace.head}
    wrong = [name for name, value in found.items() if manifest.get(name) != value]
    wrong += ["anchors"] * any(text_field(each, "file") not in anchors for each in objects_in(manifest.get("anchors")))
    reason = f"the manifest is wrong about {', '.join(wrong)}" if wrong else "the manifest matches the events"
    yield Piece(trace.session, "manifest", stated, "manifest")
    yield check_piece(trace.session, [*trace.checks(), Check("manifest", not wrong, reason)], format="wakeprint zip")
