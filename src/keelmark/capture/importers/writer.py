"""Appends imported pieces to their sessions: only those that are new, and never one that was erased."""

from __future__ import annotations

import json
from array import array
from codecs import BOM_UTF8
from collections import Counter
from os.path import getsize

from keelmark.capture.importers.erased import Erased, stored_key
from keelmark.capture.importers.importer import Piece
from keelmark.capture.importers.input_file import InputFile
from keelmark.capture.tally import MIN_ROTATED_BYTES
from keelmark.events.bookkeeping import OWN_SOURCE
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.line import encode_payload
from keelmark.proof.record import Record
from keelmark.store.layout import LIVE_FILE
from keelmark.store.segments import SEGMENT_BYTES, rotate
from keelmark.store.store import Session

BATCH_PIECES = 5000  # Their keys must fit in one record's meta.


def _content_hash(payload: bytes) -> int:
    """Python's keyed 64-bit hash. It never leaves this process, and ignores how the line was saved."""
    return hash(payload.removeprefix(BOM_UTF8).strip().replace(b"\r\n", b"\n"))


class Known:
    """What a session's ledger already holds. A line that a file has twice is known only if the ledger has it twice."""

    def __init__(self, session: Session, source: str) -> None:
        self._in_order = array("q")
        self._matched = 0
        self._rest: Counter[int] | None = None
        if session.size():
            self._read(session, source)

    def _read(self, session: Session, source: str) -> None:
        for position, line in enumerate(session.lines()):
            record = Record(line, position)
            if record.source == OWN_SOURCE:
                continue
            if record.source != source:
                raise KeelmarkError(f"it holds records of the source {record.source}; import into another session")
            if record.kind != "import" and record.copy_of is None and not record.withheld:
                record.parse_body()
                self._in_order.append(_content_hash(record.payload()))

    def holds(self, piece: Piece) -> bool:
        if self._matched == len(self._in_order):
            return False
        content = _content_hash(piece.payload)
        if self._rest is None:
            if content == self._in_order[self._matched]:  # The same file again, which needs no table.
                self._matched += 1
                return True
            self._rest = Counter(self._in_order[self._matched :])
        if content not in self._rest or not self._rest[content]:
            return False
        self._rest[content] -= 1
        return True


class SessionWriter:
    """One file's share of one session."""

    def __init__(self, session: Session, source: str, file: InputFile, erased: Erased) -> None:
        self.session = session
        self.waiting: list[Piece] = []
        self.held_back = 0
        self._source, self._file, self._wrote = source, file, False
        self._known, self._erased = Known(session, source), erased

    def add(self, piece: Piece) -> None:
        if self._known.holds(piece):
            return
        if self._erased.covers(piece):
            self.held_back += 1
        else:
            self.waiting.append(piece)

    def flush(self, *, last: bool) -> None:
        """The records survive `kill -9`. They survive a power cut once their head is signed."""
        pieces, self.waiting = self.waiting, []
        self._wrote |= bool(pieces)
        appender, file = self.session.appender(self._source), self._file
        for start in range(0, len(pieces), BATCH_PIECES):
            batch = pieces[start : start + BATCH_PIECES]
            note = json.dumps({"path": file.absolute_path, "bytes": file.size, "sha256": file.sha256}).encode()
            keys = b'{"keys":"%b"}' % "".join([stored_key(piece) for piece in batch]).encode()
            entries = [appender.entry("import", encode_payload(note)[0], keys)]
            entries += [appender.entry(piece.kind, encode_payload(piece.payload)[0], piece.meta) for piece in batch]
            appender.append(entries, durable=False)
        if self._wrote and getsize(f"{appender.folder}/{LIVE_FILE}") >= (MIN_ROTATED_BYTES if last else SEGMENT_BYTES):
            with self.session.work_lock():
                rotate(appender)
