"""wakeprint traces and evidence zips, checked by wakeprint's own rules."""

from __future__ import annotations

import glob
import hashlib
import zipfile
import zlib
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, cast

from keelmark.capture.importers.documents import Document, parse_exactly, read_documents
from keelmark.capture.importers.importer import Check, Importer, Piece, check_piece, unreadable, verbatim
from keelmark.capture.importers.input_file import ALWAYS_INFLATED_BYTES, MAX_INFLATION, InputFile
from keelmark.capture.importers.wakeprint_hash import hash_holds
from keelmark.proof.errors import UnreadableError
from keelmark.sources.events import Json, objects_in, text_field

ANCHORS_FOLDER = "anchors"
EVENTS = "events.jsonl"
MAX_SIDE_FILE_BYTES = 16 << 20

# zipfile passes on whatever comes of a bad name or offset.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError, OverflowError)


class WakeprintImporter(Importer):
    name = "wakeprint"
    title = "a wakeprint trace or evidence zip"

    def recognises(self, file: InputFile) -> bool:
        if not file.opening.startswith(b"PK\x03\x04"):
            return any({"prev_hash", "hash", "session_id", "type"} <= row.keys() for row in file.first_objects)
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(file.raw) as archive:
            return {EVENTS, "manifest.json"} <= set(archive.namelist())
        return False

    def pieces(self, file: InputFile) -> Iterator[Piece]:
        if file.opening.startswith(b"PK"):
            try:
                yield from _evidence_pieces(file)
            except _ZIP_ERRORS as error:
                raise UnreadableError(f"its zip data cannot be read ({error})") from None
            return
        session = next(text_field(row, "session_id") for row in file.first_objects if "prev_hash" in row)
        paths = sorted(file.path.parent.glob(f"{ANCHORS_FOLDER}/{glob.escape(session.replace('/', '_'))}.*.json"))
        anchors = {path.name: path.read_bytes() for path in paths if path.stat().st_size <= MAX_SIDE_FILE_BYTES}
        trace = _Trace(session, anchors)
        yield from trace.read(file.documents(parse_exactly))
        yield check_piece(trace.session, trace.checks(), format="wakeprint trace")


def _evidence_pieces(file: InputFile) -> Iterator[Piece]:
    with zipfile.ZipFile(file.raw) as archive:
        if sum(each.file_size for each in archive.infolist()) > max(ALWAYS_INFLATED_BYTES, file.size * MAX_INFLATION):
            raise UnreadableError(f"it unpacks to over {MAX_INFLATION} times its size")
        if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in archive.infolist()):
            raise zipfile.BadZipFile("it is compressed, and not with deflate")
        stated = archive.read("manifest.json")
        manifest = _object_in(stated)
        anchors = {name: archive.read(name) for name in archive.namelist() if name.startswith(f"{ANCHORS_FOLDER}/")}
        with archive.open(EVENTS) as events:
            digest = hashlib.file_digest(events, "sha256").hexdigest()  # type: ignore[call-overload]
        trace = _Trace(text_field(manifest, "session_id"), {name: data for name, data in anchors.items() if data})
        with archive.open(EVENTS) as events:
            yield from trace.read(read_documents(cast(BinaryIO, events), parse_exactly))
    found = {"events_sha256": digest, "event_count": trace.count, "final_chain_hash": trace.head}
    wrong = [name for name, value in found.items() if manifest.get(name) != value]
    wrong += ["anchors"] * any(text_field(each, "file") not in anchors for each in objects_in(manifest.get("anchors")))
    reason = f"the manifest is wrong about {', '.join(wrong)}" if wrong else "the manifest matches the events"
    yield Piece(trace.session, "manifest", stated, "manifest")
    yield check_piece(trace.session, [*trace.checks(), Check("manifest", not wrong, reason)], format="wakeprint zip")


class _Trace:
    def __init__(self, session_id: str, anchors: dict[str, bytes]) -> None:
        self.session = f"wakeprint-{session_id}"
        self.head: object = "0" * 64
        self.count = 0
        self._anchors = anchors
        self._anchored: dict[str, object] = {
            repr(_object_in(each).get("anchored_seq")): None for each in anchors.values()
        }
        self._broken = ""

    def read(self, documents: Iterable[Document]) -> Iterator[Piece]:
        for document in documents:
            event = document.value
            if not isinstance(event, dict):
                if not document.unfinished:
                    self._broken = self._broken or f"line {document.line} is not an event"
                yield from unreadable(self.session, document)
                continue
            if not self._broken and event.get("prev_hash") != self.head:
                self._broken = f"event {self.count} does not follow the one before it"
            elif not self._broken and not hash_holds(event):
                self._broken = f"event {self.count} does not match its hash"
            self.head, self.count, seq = event.get("hash"), self.count + 1, repr(event.get("seq"))
            if seq in self._anchored:
                self._anchored[seq] = self.head
            yield verbatim(self.session, "row", document, seq)
        for data in self._anchors.values():
            yield Piece(self.session, "anchor", data, "anchor")

    def checks(self) -> list[Check]:
        chain = Check("chain", not self._broken, self._broken or f"the hash chain holds through {self.count:,} events")
        return [chain, *(self._check_anchor(_object_in(data)) for data in self._anchors.values())]

    def _check_anchor(self, anchor: Json) -> Check:
        seq, head = repr(anchor.get("anchored_seq")), text_field(anchor, "anchored_hash")
        if not head or self._anchored[seq] != head:
            return Check("anchor", False, f"the trace does not have the event {seq} that was anchored")
        if anchor.get("method") != "rfc3161":
            return Check("anchor", True, f"a local anchor matches event {seq}")
        with suppress(ValueError):
            if hashlib.sha256(head.encode()).digest() in b64decode(text_field(anchor, "tsr_b64")):
                return Check("anchor", True, f"a timestamp names event {seq} (its signature was not checked)")
        return Check("anchor", False, f"the timestamp of event {seq} is for something else")


def _object_in(data: bytes) -> Json:
    value = parse_exactly(data)
    return value if isinstance(value, dict) else {}
