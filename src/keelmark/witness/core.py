"""The witness itself, with no HTTP: it cosigns checkpoints that extend what it has seen, and logs that it did."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keelmark.anchor.protocol import is_signed, may_enrol, origin_hash
from keelmark.proof.checkpoint import Checkpoint, TlogProof
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.merkle import EMPTY_ROOT, Tree
from keelmark.proof.note import ED25519_KEY, Key, Note
from keelmark.store.layout import make_folders, sync_folder
from keelmark.store.lock import FileLock
from keelmark.witness.database import LOCK_PATIENCE, Database, HighWater
from keelmark.witness.key import WitnessKey
from keelmark.witness.own_log import OwnLog
from keelmark.witness.request import MAX_ORIGIN_BYTES, RefusedError, Submission

KEY_FILE, SQLITE_FILE, HIGH_WATER_FILE = "witness.key", "witness.sqlite", "witness.size"
MAX_LOGS = 100_000

_NOT_SIGNED = "the checkpoint has no valid signature by the log's key"
_LOG_KEY = "SELECT vkey FROM witness_logs WHERE origin_hash = ?"
_SAVE_LOG = (
    "INSERT INTO witness_logs VALUES (?, ?, ?, ?, ?) ON CONFLICT (origin_hash)"
    " DO UPDATE SET size = excluded.size, root = excluded.root, note = excluded.note"
)


class Cosigned(NamedTuple):
    """`note` has the log's signature and the witness's. `receipt` proves that it is in the witness's own log."""

    note: Note
    receipt: TlogProof


class _Log(NamedTuple):
    """A row of `witness_logs`: what was last cosigned for one origin."""

    origin_hash: str
    vkey: str
    size: int = 0
    root: bytes = EMPTY_ROOT
    note: bytes = b""


class _Signed(NamedTuple):
    """A submission whose signature holds."""

    submission: Submission
    checkpoint: Checkpoint
    blank: _Log  # The row that its log would start with.


def read_public_key(data: Path) -> Key:
    if not (data / KEY_FILE).exists():
        raise KeelmarkError(f"there is no witness in {data}; `keelmark witness serve` makes its key at the first start")
    return WitnessKey.load(data / KEY_FILE).key


class Witness:
    """A witness is safe to share between threads. Any number of processes may open the same folder and database."""

    def __init__(
        self, data: Path, database_url: str | None = None, *, name: str | None = None, max_logs: int = MAX_LOGS
    ) -> None:
        """The first opening creates the key, in `data`. Without a URL the state is in SQLite, beside it."""
        self.data = Path(os.path.realpath(data))
        make_folders(str(self.data))
        location = database_url or self.data / SQLITE_FILE
        self._writer, self._reader = Database(location), Database(location)
        self._max_logs = max_logs
        self._keys: dict[str, Key] = {}  # A log's key never changes.
        with FileLock(str(self.data / "start.lock"), LOCK_PATIENCE):
            self._writer.create_tables()
            self._signer = self._open_key(name)
        self.key = self._signer.key
        self.is_remote = self._writer.is_postgres
        self.log, self._growing = OwnLog(self._reader, self._signer), OwnLog(self._writer, self._signer)
        self._high_water = HighWater(self.data / HIGH_WATER_FILE)
        with self._writer.transaction():
            self._high_water.check(self._growing.tree().size)

    def _open_key(self, name: str | None) -> WitnessKey:
        """The key takes its final name only once the database knows it, so a lost database shows."""
        final, draft = self.data / KEY_FILE, self.data / f"{KEY_FILE}.new"
        with self._writer.transaction():
            known = [vkey for (vkey,) in self._writer.query("SELECT vkey FROM witness_head")]
            if not known and final.exists():
                raise KeelmarkError(
                    f"{final} has been in use, but this database holds none of its state. A witness that forgot "
                    "what it signed could cosign a fork. Name the right database, or start anew in an empty folder"
                )
            if not known:
                WitnessKey(name).save(draft)
            path = final if final.exists() else draft
            signer = WitnessKey.load(path) if path.exists() else None
            if signer is None or known not in ([], [str(signer.key)]):
                raise KeelmarkError(f"this database belongs to {known[0]}; copy that witness's key to {final}")
            if not known:
                OwnLog(self._writer, signer).create()
        if path == draft:
            draft.rename(final)
            sync_folder(str(self.data))
        if name not in (None, signer.key.name):
            raise KeelmarkError(f"this witness is named {signer.key.name}, and a name cannot change; leave --name out")
        return signer

    def close(self) -> None:
        self._writer.close()
        self._reader.close()
        self._high_water.close()

    def add_log(self, key: Key, origin: str | None = None) -> bool:
        """Accepts a log that cannot enrol itself. Returns False if it was already known."""
        if key.algorithm != ED25519_KEY:
            raise KeelmarkError("a log's key must be an Ed25519 vkey of type 0x01")
        origin = origin or key.name
        if not all(each.isprintable() and len(each.encode()) <= MAX_ORIGIN_BYTES for each in (origin, key.name)):
            raise KeelmarkError(
                f"a log's origin and its key's name are each one line of up to {MAX_ORIGIN_BYTES} bytes"
            )
        with self._writer.transaction():
            known = self._writer.query(_LOG_KEY, [origin_hash(origin)])
            if not known:
                self._writer.query(_SAVE_LOG, _Log(origin_hash(origin), str(key)))
        if known and known != [(str(key),)]:
            raise KeelmarkError(f"the log {origin} is already known, with another key")
        return not known

    def latest(self, hashed_origin: str) -> bytes | None:
        """Returns the last checkpoint cosigned for the origin that has this `origin_hash`."""
        rows = self._reader.query("SELECT note FROM witness_logs WHERE origin_hash = ?", [hashed_origin])
        return rows[0][0] or None if rows else None

    def cosign(self, submission: Submission) -> Cosigned:
        """On return the new state and the log entry are durable. Raises RefusedError or DatabaseError."""
        (outcome,) = self.cosign_many([submission])
        if isinstance(outcome, RefusedError):
            raise outcome
        return outcome

    def cosign_many(self, submissions: Sequence[Submission]) -> list[Cosigned | RefusedError]:
        """Cosigns in order, and in one transaction, so that they share one write to the disk."""
        outcomes: dict[int, Cosigned | RefusedError] = {}
        signed: dict[int, _Signed] = {}
        for number, submission in enumerate(submissions):
            try:
                signed[number] = self._authenticate(submission)
            except RefusedError as refusal:
                outcomes[number] = refusal
        if signed:
            with self._writer.transaction():
                tree = self._growing.tree()
                self._high_water.check(tree.size)
                outcomes |= self._advance(signed, tree)
            self._high_water.note(tree.size)
        return [outcomes[number] for number in range(len(submissions))]

    def _authenticate(self, submission: Submission) -> _Signed:
        checkpoint, offered = submission.checkpoint(), submission.log_key
        key = self._known_key(checkpoint.origin)
        if key is None and offered and offered.name == checkpoint.origin and may_enrol(offered):
            key = offered
        if key is None:
            raise RefusedError(404, "this witness does not know the log; its operator can add it")
        if not is_signed(submission.note, key):
            raise RefusedError(403, _NOT_SIGNED)
        submission = submission._replace(note=submission.note.only(key))
        return _Signed(submission, checkpoint, _Log(origin_hash(checkpoint.origin), str(key)))

    def _known_key(self, origin: str) -> Key | None:
        if origin not in self._keys:
            for (vkey,) in self._reader.query(_LOG_KEY, [origin_hash(origin)]):
                self._keys[origin] = Key.parse(vkey)
        return self._keys.get(origin)

    def _advance(self, signed: dict[int, _Signed], tree: Tree) -> dict[int, Cosigned | RefusedError]:
        """Compares, cosigns and stores, inside the transaction."""
        hashes = {each.blank.origin_hash for each in signed.values()}
        statement = f"SELECT * FROM witness_logs WHERE origin_hash IN ({', '.join('?' * len(hashes))})"
        logs = {row[0]: _Log(*row) for row in self._writer.query(statement, [*hashes])}
        room = self._room() if len(logs) < len(hashes) else 0
        outcomes: dict[int, Cosigned | RefusedError] = {}
        notes: dict[int, Note] = {}
        entries: list[bytes] = []
        changed: dict[str, _Log] = {}
        for number, (submission, checkpoint, blank) in signed.items():
            log = logs.get(blank.origin_hash, blank)
            try:
                if log is blank and room <= 0:
                    raise RefusedError(404, "this witness has as many logs as its operator allows")
                if log.vkey != blank.vkey:  # The origin was given another key after the signature was checked.
                    raise RefusedError(403, _NOT_SIGNED)
                submission.check_follows(checkpoint, log.size, log.root)
            except RefusedError as refusal:
                outcomes[number] = refusal
                continue
            if log is blank:
                room -= 1
            notes[number] = self._signer.cosign(submission.note, int(time.time()))
            entries.append(notes[number].encode())
            log = log._replace(size=checkpoint.size, root=checkpoint.root, note=entries[-1])
            logs[log.origin_hash] = changed[log.origin_hash] = log
        if notes:
            self._writer.write_many(_SAVE_LOG, [*changed.values()])
            for number, receipt in zip(notes, self._growing.append(tree, entries)):
                outcomes[number] = Cosigned(notes[number], receipt)
        return outcomes

    def _room(self) -> int:
        return self._max_logs - int(self._writer.query("SELECT count(*) FROM witness_logs")[0][0])
