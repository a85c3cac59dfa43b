"""An add-checkpoint request of C2SP tlog-witness, and the ways in which it can be refused."""

from __future__ import annotations

from typing import NamedTuple

from keelmark.anchor.protocol import MAX_PROOF_LINES
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.merkle import EMPTY_ROOT, check_consistency
from keelmark.proof.note import Key, Note
from keelmark.proof.spelling import parse_count, parse_hash

MAX_REQUEST_BYTES = 128 << 10  # The standard asks for room for 16 signatures of 5 kB.
MAX_ORIGIN_BYTES = 255
MAX_TREE_SIZE = 2**63 - 1


class RefusedError(KeelmarkError):
    """`status` is the HTTP status.

    With 409, `size` is that of the last checkpoint cosigned for the origin. With 422, `note` is the one refused.
    """

    def __init__(self, status: int, reason: str, size: int | None = None, note: Note | None = None) -> None:
        super().__init__(reason)
        self.status, self.size, self.note = status, size, note


class Submission(NamedTuple):
    """With `log_key`, a log that the witness does not know yet is enrolled, if its origin follows from that key."""

    old_size: int
    proof: list[bytes]
    note: Note
    log_key: Key | None = None

    @classmethod
    def parse(cls, body: bytes, log_key: Key | None = None) -> Submission:
        front, _, rest = body.partition(b"\n\n")
        first, *lines = front.decode("ascii", "replace").split("\n")
        try:
            if not first.startswith("old ") or len(lines) > MAX_PROOF_LINES:
                raise TamperedError(f"it must start with 'old SIZE' and at most {MAX_PROOF_LINES} proof lines")
            proof = [parse_hash(line, "a proof hash") for line in lines]
            return cls(parse_count(first[4:], "the old size"), proof, Note.parse(rest), log_key)
        except TamperedError as error:
            raise RefusedError(400, f"the request is malformed: {error}") from None

    def checkpoint(self) -> Checkpoint:
        try:
            checkpoint = Checkpoint.parse(self.note.text)
        except TamperedError as error:
            raise RefusedError(400, f"the request is malformed: {error}") from None
        if len(checkpoint.origin.encode()) > MAX_ORIGIN_BYTES or checkpoint.size > MAX_TREE_SIZE:
            raise RefusedError(400, "the checkpoint's origin or size is too large")
        if checkpoint.text() != self.note.text:
            raise RefusedError(400, "this witness does not cosign extension lines")
        return checkpoint

    def check_follows(self, checkpoint: Checkpoint, size: int, root: bytes) -> None:
        """`size` and `root` are what the witness last cosigned for this origin."""
        if self.old_size > checkpoint.size:
            raise RefusedError(400, "the old size is greater than the checkpoint's")
        if self.old_size != size:
            raise RefusedError(409, f"the last checkpoint cosigned for this log has size {size}", size)
        if size == 0:
            if self.proof or (checkpoint.size == 0 and checkpoint.root != EMPTY_ROOT):
                raise RefusedError(422, "an empty tree takes no proof, and has one root", note=self.note)
            return
        try:
            check_consistency(size, checkpoint.size, root, checkpoint.root, self.proof)
        except TamperedError as error:
            reason = f"the checkpoint does not extend the last one cosigned: {error}"
            raise RefusedError(422, reason, note=self.note) from None
