"""The witness itself, with no HTTP: it cosigns checkpoints that extend what it has seen, and logs that it did."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keelmark.anchor.protocol import is_signed, may_enrol
from keelmark.proof.checkpoint import Checkpoint, TlogProof
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.merkle import EMPTY_ROOT
from keelmark.proof.note import ED25519_KEY, Key, Note
from keelmark.store.layout import make_folders, sync_folder
from keelmark.store.lock import FileLock
from keelmark.witness.database import LOCK_PATIENCE, Database
from keelmark.witness.key import WitnessKey
from keelmark.witness.own_log import OwnLog
from keelmark.witness.request import RefusedError, Submission, origin_hash

KEY_FILE, SQLITE_FILE = "witness.key", "witness.sqlite"
MAX_LOGS = 100_000

_SAVE_LOG = (
    "INSERT INTO witness_logs VALUES (?, ?, ?, ?, ?) ON CONFLICT (origin_hash)"
    " DO UPDATE SET size = excluded.size, root = excluded.root, note = excluded.note"
)


class Cosigned(NamedTuple):
    """`note` has the log's signature and the witness's. `receipt` proves that it is in the witness's own log."""

    note: Note
    receipt: TlogProof


class _Signed(NamedTuple):
    """A submission whose signature holds."""

    submission: Submission
    checkpoint: Checkpoint
    key: Key


def read_public_key(data: Path) -> Key:
    if not (data / KEY_FILE).exists():
        raise KeelmarkError(f"there is no witness in {data}; `keelmark witness serve` makes its key at the first start")
    return WitnessKey.load(data / KEY_FILE).key


class Witness:
    """Safe to share between threads. Any number of processes may open the same folder and database."""

    def __init__(
        self, data: Path, database_url: str | None = None, *, name: str | None = None, max_logs: int = MAX_LOGS
    ) -> None:
        """The first opening creates the key, in `data`. Without a URL the state is in SQLite, beside it."""
        self.data = data.resolve()
        make_folders(str(self.data))
        location = database_url or self.data / SQLITE_FILE
        self._writer, self._reader = Database(location), Database(location)
        self._max_logs = max_logs
        self._keys: dict[str, Key] = {}  # A log's key never changes.
        with FileLock(str(self.data / "start.lock"), LOCK_PATIENCE):
            self._writer.create_tables()
            self._signer = self._open_key(name)
        self.key = self._signer.key
        self.log = OwnLog(self._reader, self._signer)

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

    def add_log(self, key: Key, origin: str | None = None) -> bool:
        """Accept a log that cannot enrol itself. False if it was already known."""
        if key.algorithm != ED25519_KEY:
            raise KeelmarkError("a log's key must be an Ed25519 vkey of type 0x01")
        hashed = origin_hash(origin or key.name)
        with self._writer.transaction():
            known = self._writer.query("SELECT vkey FROM witness_logs WHERE origin_hash = ?", [hashed])
            if not known:
                self._writer.query(_SAVE_LOG, [hashed, str(key), 0, EMPTY_ROOT, b""])
        if known and known != [(str(key),)]:
            raise KeelmarkError(f"the log {origin or key.name} is already known, with another key")
        return not known

    def latest(self, hashed_origin: str) -> bytes | None:
        """The last checkpoint cosigned for the origin that has this `origin_hash`."""
        rows = self._reader.query("SELECT note FROM witness_logs WHERE origin_hash = ?", [hashed_origin])
        return rows[0][0] or None if rows else None

    def cosign(self, submission: Submission) -> Cosigned:
        """On return the new state and the log entry are durable. Raises RefusedError or DatabaseError."""
        (outcome,) = self.cosign_many([submission])
        if isinstance(outcome, RefusedError):
            raise outcome
        return outcome

    def cosign_many(self, submissions: Sequence[Submission]) -> list[Cosigned | RefusedError]:
        """In order, and in one transaction, so that they share one write to the disk."""
        outcomes: dict[int, Cosigned | RefusedError] = {}
        signed: dict[int, _Signed] = {}
        for number, submission in enumerate(submissions):
            try:
                signed[number] = self._authenticate(submission)
            except RefusedError as refusal:
                outcomes[number] = refusal
        if signed:
            with self._writer.transaction():
                outcomes |= self._advance(signed)
        return [outcomes[number] for number in range(len(submissions))]

    def _authenticate(self, submission: Submission) -> _Signed:
        checkpoint = submission.checkpoint()
        key = self._known_key(checkpoint.origin) or submission.log_key
        if key is None or (
            checkpoint.origin not in self._keys and not (key.name == checkpoint.origin and may_enrol(key))
        ):
            raise RefusedError(404, "this witness does not know the log; its operator can add it")
        if not is_signed(submission.note, key):
            raise RefusedError(403, "the checkpoint has no valid signature by the log's key")
        return _Signed(submission, checkpoint, key)

    def _known_key(self, origin: str) -> Key | None:
        if origin not in self._keys:
            for (vkey,) in self._reader.query(
                "SELECT vkey FROM witness_logs WHERE origin_hash = ?", [origin_hash(origin)]
            ):
                self._keys[origin] = Key.parse(vkey)
        return self._keys.get(origin)

    def _advance(self, signed: dict[int, _Signed]) -> dict[int, Cosigned | RefusedError]:
        """Inside the transaction: compare, cosign, and store."""
        hashes = {number: origin_hash(each.checkpoint.origin) for number, each in signed.items()}
        marks = ", ".join("?" * len(hashes))
        rows = self._writer.query(f"SELECT * FROM witness_logs WHERE origin_hash IN ({marks})", [*hashes.values()])
        logs, changed = {row[0]: row for row in rows}, {}
        room = 0 if logs.keys() >= {*hashes.values()} else self._room()
        outcomes: dict[int, Cosigned | RefusedError] = {}
        notes: dict[int, Note] = {}
        for number, (submission, checkpoint, key) in signed.items():
            hashed = hashes[number]
            _, vkey, size, root, _ = logs.get(hashed) or (hashed, str(key), 0, EMPTY_ROOT, b"")
            try:
                if hashed not in logs and room <= 0:
                    raise RefusedError(404, "this witness has as many logs as its operator allows")
                submission.check_follows(checkpoint, size, root)
            except RefusedError as refusal:
                outcomes[number] = refusal
                continue
            room -= hashed not in logs
            notes[number] = self._signer.cosign(submission.note.only(key), int(time.time()))
            logs[hashed] = changed[hashed] = hashed, vkey, checkpoint.size, checkpoint.root, notes[number].encode()
        if notes:
            self._writer.write_many(_SAVE_LOG, [*changed.values()])
            receipts = OwnLog(self._writer, self._signer).append([note.encode() for note in notes.values()])
            outcomes |= {number: Cosigned(notes[number], receipt) for number, receipt in zip(notes, receipts)}
        return outcomes

    def _room(self) -> int:
        return self._max_logs - int(self._writer.query("SELECT count(*) FROM witness_logs")[0][0])
