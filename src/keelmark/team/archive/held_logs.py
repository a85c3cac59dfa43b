"""What the catalogue holds of one key's log, and whether an upload's heads extend it."""

from __future__ import annotations

from sqlalchemy import select

from keelmark.anchor.protocol import is_signed
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import TamperedError
from keelmark.proof.merkle import Prover, Tree, check_consistency, leaf_hash
from keelmark.proof.note import Note
from keelmark.proof.spelling import HASH_BYTES, parse_hash
from keelmark.team.archive.database import Transaction
from keelmark.team.archive.tables import Log, LogEntry
from keelmark.team.upload import REWRITTEN, STALE, HeldLog, Upload, UploadError

_WAY_ON = (
    "The archive keeps what it has. If a backup was restored, run `keelmark repair --restored-backup`. "
    "If the store was copied and both are in use, run `keelmark repair --copy`"
)


def rewritten(reason: str) -> UploadError:
    return UploadError(REWRITTEN, f"{reason}. {_WAY_ON}")


def tree_of(size: int, peaks: bytes) -> Tree:
    return Tree(size, [peaks[at : at + HASH_BYTES] for at in range(0, len(peaks), HASH_BYTES)])


def held_log(size: int, peaks: bytes, cosigned: str = "", custody: str = "") -> HeldLog:
    return HeldLog(size, tree_of(size, peaks).root().hex(), cosigned, bool(custody))


def prover_of(db: Transaction, origin: str) -> Prover:
    def subtree(level: int, index: int) -> bytes:
        place = LogEntry.origin == origin, LogEntry.position == ((index + 1) << level) - 1
        return (db.scalar(select(LogEntry.hashes).where(*place)) or b"")[level * HASH_BYTES :][:HASH_BYTES]

    return Prover(subtree)


def extend_log(log: Log, upload: Upload) -> tuple[list[bytes], Note | None]:
    """Returns the hashes to keep with each head and, if the new heads reach the checkpoint, that to cosign."""
    statement, entries = upload.statement, upload.entries()
    note = Note.parse(statement.checkpoint.encode()).only(statement.key)
    checkpoint = Checkpoint.parse(note.text)
    if not is_signed(note, statement.key) or checkpoint.origin != log.origin or checkpoint.text() != note.text:
        raise TamperedError("its checkpoint is not signed by the log's key")
    if statement.start != log.size:
        raise UploadError(STALE, f"the archive has {log.size:,} heads of this log, and not {statement.start:,}")
    if checkpoint.size < log.size:
        raise rewritten(
            f"the history was shortened: the archive has {log.size:,} heads, and the log now {checkpoint.size:,}"
        )
    tree = tree_of(log.size, log.peaks)
    nodes = [b"".join(tree.append(leaf_hash(entry))) for entry in entries]
    proof = [parse_hash(each, "a proof hash") for each in statement.consistency[:64]]
    try:
        if (tree.size, tree.root()) != (checkpoint.size, checkpoint.root):
            check_consistency(tree.size, checkpoint.size, tree.root(), checkpoint.root, proof)
    except TamperedError:
        if not log.size:
            raise TamperedError("its heads are not those that its checkpoint signed") from None
        raise rewritten(
            f"the history was rewritten: the log does not extend the {log.size:,} heads that the archive has"
        ) from None
    log.size, log.peaks = tree.size, b"".join(tree.peaks)
    return nodes, note if tree.size == checkpoint.size and entries else None
