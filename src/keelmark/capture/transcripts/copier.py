"""Copies what is new in an agent's files into the ledger, and records when one is rewritten or deleted."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from os import fstat
from pathlib import Path
from typing import Any, BinaryIO

from keelmark.capture.agents.agent import Agent
from keelmark.capture.transcripts.files import fingerprint_of, hash_range
from keelmark.capture.transcripts.progress import Progress
from keelmark.proof.line import MAX_PAYLOAD_BYTES, encode_payload, format_time
from keelmark.proof.record import parse_padded_json
from keelmark.sources.bookkeeping import IMPORTED_PREFIX, MAIN_FILE
from keelmark.store.append import Entry
from keelmark.store.segments import SEGMENT_BYTES, rotate
from keelmark.store.store import Session, now

BATCH_BYTES = 1 << 20  # Per append, so that a hook never waits long for the lock.
CHUNK_BYTES = 4 << 20  # Per record, for a file that is not made of lines.


class Copier:
    """The caller holds the session's work lock."""

    def __init__(self, session: Session, agent: Agent) -> None:
        self._session, self._agent = session, agent
        self._appender = session.appender(agent.name)
        self._progress = Progress.load(session)
        self._began_at = self._progress.records
        self._changes: dict[str, dict[str, Any]] = {}
        self._batch: list[Entry] = []
        self._batch_bytes = self._unrotated_bytes = self._copied_bytes = 0
        self._looked = False

    def follow(self, *, thorough: bool) -> int:
        """Copy from the transcript that the agent itself writes. Returns the number of bytes copied."""
        progress = self._progress
        if progress.named.endswith(".jsonl") and (Path(progress.named).is_file() or not progress.transcript):
            progress.transcript = progress.named
        transcript = Path(progress.transcript)
        if progress.transcript and (progress.live or transcript.is_relative_to(self._agent.home())):
            files = self._agent.files_of(transcript)
            self._copy_files(files, thorough=thorough)
            for name, copied in progress.files.items():
                if name not in files and not copied.deleted and self._is_followed(name):
                    copied.deleted, copied.fingerprint = True, []
                    self._changes[name] = {"status": "deleted"}
        return self._finish(settles=progress.live)

    def _is_followed(self, name: str) -> bool:
        return not name.startswith(IMPORTED_PREFIX) and Path(name).name not in {
            Path(path).name for path in self._progress.other_paths
        }

    def take_in(self, transcript: Path) -> int:
        """Import a transcript from anywhere. Returns the number of bytes copied."""
        progress, files = self._progress, self._agent.files_of(transcript)
        if str(transcript) in (progress.transcript, progress.named):
            if progress.live:
                return self.follow(thorough=True)
        elif progress.other_paths.get(str(transcript)) == fingerprint_of(transcript.stat()):
            return 0
        elif MAIN_FILE in files and not progress.live and self._continues(transcript):
            progress.transcript = str(transcript)
        else:
            progress.other_paths[str(transcript)] = fingerprint_of(transcript.stat())
            self._looked = True
            if MAIN_FILE in files or progress.live:
                files = self._as_other_copy(transcript, files)
        self._copy_files(files, thorough=True)
        return self._finish(settles=False)

    def _continues(self, transcript: Path) -> bool:
        with open(transcript, "rb") as file:
            return self._progress.file(MAIN_FILE).is_start_of(file)

    def _as_other_copy(self, transcript: Path, files: dict[str, Path]) -> dict[str, Path]:
        """A file from elsewhere is kept apart, so that it can never stand in for the agent's own record."""
        with open(transcript, "rb") as file:
            size = file.seek(0, 2)
            digest = hash_range(file, 0, size)
        own = self._progress.files.get(MAIN_FILE)
        if digest in self._progress.imported or (own and own.size == size and self._continues(transcript)):
            return {}
        return {f"{IMPORTED_PREFIX}{digest[:12]}/{name}": path for name, path in files.items()}

    def _copy_files(self, files: dict[str, Path], *, thorough: bool) -> None:
        for name, path in sorted(files.items(), key=lambda item: not item[0].endswith(MAIN_FILE)):
            copied = self._progress.file(name)
            with suppress(FileNotFoundError):  # It went away just now. The next pass records that.
                if copied.fingerprint != fingerprint_of(path.stat()) or (thorough and not copied.checked):
                    with open(path, "rb") as file:
                        self._copy_file(name, path, file, thorough=thorough)

    def _copy_file(self, name: str, path: Path, file: BinaryIO, *, thorough: bool) -> None:
        progress, copied, status = self._progress, self._progress.file(name), fstat(file.fileno())
        if not copied.is_start_of(file, thorough=thorough):
            copied.restart()
            if not name.endswith(".meta.json"):  # The client rewrites these as it goes.
                self._add_note("copy", {"files": {name: {"status": "rewritten"}}})
        before = (copied.size, copied.fragment, copied.deleted)
        is_new = status.st_size > max(copied.size, copied.fragment)
        if is_new and (not progress.live or name.startswith(IMPORTED_PREFIX)):
            progress.imported.append(digest := hash_range(file, 0, status.st_size))
            self._add_note("import", {"file": name, "path": str(path), "bytes": status.st_size, "sha256": digest})
            progress.active = max(progress.active, min(format_time(status.st_mtime_ns), now()))
        file.seek(copied.size)
        meta_start = b'{"file":%b,"offset":' % json.dumps(name).encode()
        if name.endswith(".jsonl"):
            pieces = self._lines(name, file, status.st_size, keep_unfinished=thorough)
        else:
            pieces = (("file", chunk) for chunk in iter(lambda: file.read(CHUNK_BYTES), b""))
        for kind, data in pieces:
            offset = copied.size
            if kind != "file" and data.endswith(b"\n"):
                self._add(kind, data[:-1], b'%b%d,"newline":true}' % (meta_start, offset))
            else:
                self._add(kind, data, b"%b%d}" % (meta_start, offset))
            if kind != "fragment":
                copied.add(offset, data)
            self._copied_bytes += len(data)
        copied.fingerprint, copied.checked, copied.deleted = fingerprint_of(status), thorough, False
        self._looked = True
        if is_new or before != (copied.size, copied.fragment, False):
            self._changes[name] = {"status": "copied", "bytes": copied.size}

    def _lines(self, name: str, file: BinaryIO, end: int, *, keep_unfinished: bool) -> Iterator[tuple[str, bytes]]:
        """A last line that the client may still be writing is kept as a fragment, and copied again once whole."""
        left, copied = end - file.tell(), self._progress.file(name)
        while left > 0 and (line := file.readline(min(left, MAX_PAYLOAD_BYTES))):
            left -= len(line)
            if left or line.endswith(b"\n") or isinstance(parse_padded_json(line), dict):
                yield "line", line
            elif keep_unfinished and copied.fragment != end:
                copied.fragment = end
                yield "fragment", line

    def _add_note(self, kind: str, fields: dict[str, Any]) -> None:
        self._add(kind, json.dumps(fields, separators=(",", ":")).encode(), b"")

    def _add(self, kind: str, payload: bytes, meta: bytes) -> None:
        self._batch.append(self._appender.entry(kind, encode_payload(payload)[0], meta))
        self._batch_bytes += len(payload) + 300
        if self._batch_bytes >= BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        size = self._appender.append(self._batch, durable=False)
        self._progress.account_for(self._session, size, len(self._batch))
        self._unrotated_bytes += self._batch_bytes
        self._batch, self._batch_bytes = [], 0
        if self._unrotated_bytes >= SEGMENT_BYTES - BATCH_BYTES:
            rotate(self._appender)
            self._unrotated_bytes = 0

    def _finish(self, *, settles: bool) -> int:
        """With `settles`, the copy record says that the hooks before it have had their rows copied."""
        progress = self._progress
        if self._changes or (settles and progress.unsettled):
            fields = {"transcript": progress.transcript, "active": progress.active, "files": self._changes}
            progress.unsettled &= not settles or progress.last_hook >= self._began_at
            self._add_note("copy", {"after": self._began_at, **fields} if settles else fields)
        if self._batch:
            self._flush()
        if self._looked or progress.records > self._began_at:
            progress.save(self._session)
        return self._copied_bytes
