"""Seals an archived session into a bundle that verifies with its machine's key, and opens it as evidence."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from keelmark.export.anchors import members_of
from keelmark.export.bundle import write_bundle
from keelmark.index.evidence import Evidence, Ledger
from keelmark.proof.custody import CUSTODY_MEMBER
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.handover import Handover
from keelmark.proof.head import Head
from keelmark.proof.merkle import Prover
from keelmark.proof.note import Key, Note
from keelmark.proof.seqs import Seqs
from keelmark.proof.spelling import HASH_BYTES
from keelmark.store.anchor_choice import choose_anchors
from keelmark.store.anchors import COSIGNED_SUFFIX, AnchorFile, AnchorFolder
from keelmark.store.log import SignedHead, StoreLog
from keelmark.store.masking.masker import Masker
from keelmark.store.masking.survey import Survey
from keelmark.store.origin import Origin
from keelmark.team.archive.database import Transaction
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.tables import Cosignature, Log, LogEntry
from keelmark.verify.bundle import verify_bundle
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust
from keelmark.verify.verdict import CheckFailed, checking

_SERVICE = "0" * 8


class _Cosignatures(AnchorFolder):
    """The first over each of one session's heads."""

    def __init__(self, key: Key, rows: list[Cosignature]) -> None:
        files = {AnchorFile(row.size, row.seconds, _SERVICE, COSIGNED_SUFFIX): row.note.encode() for row in rows}
        self.by_service = {_SERVICE: sorted(files)}
        self._files = {file.name(): note for file, note in files.items()}
        self._files |= {f"{file.size}.checkpoint": Note.parse(note).only(key).encode() for file, note in files.items()}

    def read(self, name: str) -> bytes:
        return self._files[name]


class _HeldOrigin(Origin):
    """One key's log as the catalogue has it, up to the last checkpoint that was cosigned."""

    def __init__(self, db: Transaction, log: Log, session: str) -> None:
        self._db, self.custody, self.number = db, log.custody, log.number
        self.key = Key.parse(log.vkey)
        self.note = Note.parse(log.cosigned.encode()).only(self.key) if log.cosigned else Note("", {})
        self.handover_note = log.handover.encode()
        self.handover = Handover.open(Note.parse(self.handover_note)) if log.handover else None
        later = (Cosignature.origin == log.origin) & (Cosignature.size > LogEntry.position)
        first = select(Cosignature.size).where(later).order_by(Cosignature.size).limit(1).correlate(LogEntry)
        sizes = select(first.scalar_subquery()).where(LogEntry.session == session, LogEntry.origin == log.origin)
        query = select(Cosignature).where(Cosignature.origin == log.origin, Cosignature.size.in_(sizes))
        self.anchors = _Cosignatures(self.key, list(db.scalars(query)))
        self._hashes = cache(self._read_hashes)

    def _read_hashes(self, position: int) -> bytes:
        place = LogEntry.origin == self.key.name, LogEntry.position == position
        return self._db.scalar(select(LogEntry.hashes).where(*place)) or b""

    @contextmanager
    def prover(self) -> Iterator[Prover]:
        yield Prover(lambda level, index: self._hashes(((index + 1) << level) - 1)[level * HASH_BYTES :][:HASH_BYTES])

    def _rebuild_hashes(self) -> bytes:
        raise TamperedError("the catalogue's copy of the log is damaged; run `keelmark team rebuild`")


class _HeldLog(StoreLog):
    """The keys that lead to one session's last head, and its heads under them."""

    def __init__(self, db: Transaction, session: ArchivedSession) -> None:
        logs = {log.origin: log for log in db.scalars(select(Log).where(Log.machine == session.row.machine))}
        mine = LogEntry.session == session.key, LogEntry.size <= session.size()
        entries = [each for each in db.scalars(select(LogEntry).where(*mine)) if _is_cosigned(each, logs[each.origin])]
        entries.sort(key=lambda each: (logs[each.origin].number, each.position), reverse=True)
        last = next((each for each in entries if logs[each.origin].custody and each.size == session.size()), None)
        if last is None:
            raise KeelmarkError("its machine is in the middle of pushing it; try again once that has finished")
        held, name = {}, last.origin
        while name:
            held[name], name = _HeldOrigin(db, logs[name], session.key), logs[name].previous
        self.origins = [*reversed(held.values())]
        self.custody = held[last.origin].custody
        self._heads = [SignedHead(Head.parse(e.entry), held[e.origin], e.position) for e in entries if e.origin in held]

    def standing(self) -> list[Origin]:
        return self.origins[::-1]

    def heads_of(self, session: bytes) -> Iterator[SignedHead]:
        return iter(self._heads)


def _is_cosigned(entry: LogEntry, log: Log) -> bool:
    return bool(log.cosigned) and entry.position < int(log.cosigned.split("\n")[1])


def seal_archived(
    session: ArchivedSession, path: Path, only: Seqs | None = None, *, include_secrets: bool = False
) -> Key:
    """Returns the machine's key that the bundle verifies with."""
    if only is not None and (not only or only.ranges[-1][0] >= session.size()):
        raise KeelmarkError(f"an excerpt must name records from 0 to {session.size() - 1}")
    with session.archive.database.open() as db:
        log = _HeldLog(db, session)
        heads = list(log.heads_of(session.hash))
        members = members_of(choose_anchors(session, heads[::-1])) | {CUSTODY_MEMBER: log.custody.encode()}
        withholding = session.withholding(only, include_secrets=include_secrets)
        write_bundle(session, path, withholding, log, heads[0], members, session.archive.key.sign_head)
    return heads[0].origin.key


class ArchivedEvidence(Evidence):
    def __init__(self, session: ArchivedSession) -> None:
        self.session = session

    @property
    def id(self) -> str:
        return self.session.id

    def verify(self, trust: Trust, min_grade: str | None = None) -> Result:
        """Exactly what the bundle would say to someone who trusts the archive, and the key that it holds."""
        result = Result()
        result.session = self.id
        with TemporaryDirectory(prefix="keelmark-") as folder, suppress(CheckFailed):
            with checking(result, "records"):
                trust.policy.logs.append(seal_archived(self.session, Path(folder, "bundle.zip")))
            return verify_bundle(f"{folder}/bundle.zip", trust, min_grade)
        return result

    @cached_property
    def heads(self) -> list[Head]:
        return self.session.heads()

    @cached_property
    def _survey(self) -> Survey:
        return Survey(Masker(), self.session.masked_lines).learn().locate()

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        yield Ledger(self.session.masked_lines, self.heads, lambda stand_ins: None)
