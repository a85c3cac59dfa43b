"""Shares one file's pieces out among their sessions, in bounded memory."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from keelmark.capture.importers.erased import Erased
from keelmark.capture.importers.importer import Importer, Piece
from keelmark.capture.importers.input_file import InputFile
from keelmark.capture.importers.writer import SessionWriter
from keelmark.capture.json_faults import encoding_warning
from keelmark.capture.tally import Tally
from keelmark.proof.errors import KeelmarkError, UnreadableError, explain
from keelmark.proof.line import MAX_PAYLOAD_BYTES
from keelmark.store.layout import MAX_SESSION_ID_CHARS
from keelmark.store.side_by_side import side_by_side
from keelmark.verify.wording import count_of

BUFFER_BYTES = 8 << 20
PIECE_OVERHEAD_BYTES = 400


class Splitter:
    """With `into`, every piece goes to that one session. A session that fails does not stop the others."""

    def __init__(self, tally: Tally, importer: Importer, file: InputFile, into: str | None, erased: Erased) -> None:
        self._tally, self._importer, self._file, self._into, self._erased = tally, importer, file, into, erased
        self._writers: dict[str, SessionWriter] = {}
        self.checks: list[dict[str, Any]] = []
        self._damaged: dict[tuple[str, str], list[int]] = {}  # By kind and session: how many, and the first line.
        self._undecided: dict[str, list[Piece]] = defaultdict(list)  # Of sessions that nothing has called for yet.
        self._passed_over: set[str] = set()
        self._wanted: set[str] = set()

    def run(self) -> None:
        self._read_file()
        if self._passed_over & self._wanted:  # A session was called for after its first pieces had been let go.
            self._writers, self.checks, self._damaged = {}, [], {}
            self._read_file()

    def _read_file(self) -> None:
        buffered = 0
        try:
            for piece in self._importer.pieces(self._file):
                if len(piece.payload) > MAX_PAYLOAD_BYTES:
                    self._place_oversized(piece)
                else:
                    self._place(piece)
                buffered += len(piece.payload) + PIECE_OVERHEAD_BYTES
                if buffered >= BUFFER_BYTES:
                    self._flush(last=False)
                    buffered = 0
        except (UnreadableError, RecursionError) as error:
            cause = "it holds JSON that is nested too deeply" if isinstance(error, RecursionError) else error
            kept = " What came before that was imported." if self._writers else ""
            raise UnreadableError(f"{self._file.path}: {cause}.{kept}") from None
        finally:
            self._flush(last=True)

    def _place_oversized(self, piece: Piece) -> None:
        for at in range(0, len(piece.payload), MAX_PAYLOAD_BYTES):
            self._place(piece._replace(kind="unreadable", payload=piece.payload[at : at + MAX_PAYLOAD_BYTES]))

    def _place(self, piece: Piece) -> None:
        session_id = self._into or piece.session[:MAX_SESSION_ID_CHARS]
        if piece.kind == "check":
            self.checks.append({"session": session_id, **json.loads(piece.payload)})
        elif piece.kind in ("unreadable", "fragment"):
            line = json.loads(piece.meta or b"{}").get("line", 0)
            self._damaged.setdefault((piece.kind, session_id), [0, line])[0] += 1
        if writer := self._writers.get(session_id):
            writer.add(piece)
        elif session_id not in self._tally.failures:
            self._undecided[session_id].append(piece)
            if piece.stands_alone or self._into or session_id in self._wanted:
                self._open(session_id)

    def _open(self, session_id: str) -> None:
        session, pieces = self._tally.store.session(session_id), self._undecided.pop(session_id)
        self._wanted.add(session_id)
        try:
            self._tally.note(session, session.size())
            writer = self._writers[session_id] = SessionWriter(session, self._importer.name, self._file, self._erased)
        except (KeelmarkError, OSError) as error:
            self._tally.failures[session_id] = explain(error)
            return
        for piece in pieces:
            writer.add(piece)

    def _flush(self, *, last: bool) -> None:
        for session_id in list(self._undecided):
            if self._tally.store.session(session_id).folder.exists():
                self._open(session_id)
        self._passed_over.update(self._undecided)
        self._undecided.clear()
        due = [writer for writer in self._writers.values() if last or writer.waiting]
        list(side_by_side(lambda writer: self._write(writer, last), due))

    def _write(self, writer: SessionWriter, last: bool) -> None:
        try:
            writer.flush(last=last)
        except (KeelmarkError, OSError) as error:
            self._tally.failures[writer.session.id] = explain(error)
            del self._writers[writer.session.id]

    def warnings(self) -> list[str]:
        path, found = self._file.path, []
        for (kind, session_id), (count, line) in self._damaged.items():
            place = f"line {line}" + (f" ({fault})" if (fault := self._file.faults.get(line)) else "")
            if kind == "fragment":
                found.append(f"{path} ends inside the record at {place}. That part is kept in {session_id}.")
            else:
                found.append(f"{path}: {count_of(count, 'unreadable line')}, from {place}, kept in {session_id}.")
        if self._file.misencoded:
            found.append(encoding_warning(path, self._file.misencoded))
        for session_id, writer in self._writers.items():
            if writer.held_back:
                held = count_of(writer.held_back, "record")
                found.append(f"{path}: {held} left out of {session_id}, so that erased content does not come back.")
        if ignored := len(self._passed_over - self._wanted):
            found.append(f"{path}: left out {count_of(ignored, 'trace')} with no model call, tool or agent.")
        return found
