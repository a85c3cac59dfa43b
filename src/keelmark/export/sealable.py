"""Finds the reasons to refuse a seal before anything is written, so that a refusal changes no file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from keelmark.anchor.services import configured_services
from keelmark.export.anchors import anchor_members
from keelmark.masking.masker import Masker
from keelmark.proof.chain import Chain, follow_heads
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.seqs import Seqs
from keelmark.store.erasure.intent import read_intent
from keelmark.store.log import StoreLog
from keelmark.store.secrets.memory import known_secrets
from keelmark.store.store import Session
from keelmark.verify.erasures import check_erasures, is_erasure


class Request(NamedTuple):
    excerpt: Seqs | None
    mask: Sequence[str]
    secrets: bool  # Whether they are masked.
    with_log: bool

    def fits(self, size: int) -> bool:
        return self.excerpt is None or bool(self.excerpt and self.excerpt.ranges[-1][0] < size)


def check_sealable(session: Session, request: Request) -> None:
    """Raises what signing and sealing would. It takes no lock, as even that can create a file.

    Call it inside `known_secrets`, which keeps what is learned here, and saves it only after a success.
    """
    if any(value and value in session.id for value in request.mask):
        raise KeelmarkError("a value to mask is part of the session's id, which every bundle must state")
    size = session.size()
    try:
        _check_signed(session, request.with_log)
    except TamperedError:
        if session.size() == size:
            raise
        _check_signed(session, request.with_log)  # An erasure ran meanwhile, and its record was not among those read.
    if not size and (request.excerpt or not session.spooled()):
        raise KeelmarkError(f"the session {session.id} has no records yet")
    if not request.fits(size):
        raise KeelmarkError(f"an excerpt must name records from 0 to {size - 1}; see `keelmark show`")
    # Each of these raises for a value or a file that cannot be used.
    Masker(detects=request.secrets).choose(request.mask)
    if request.secrets:
        with known_secrets(session.store) as memory:
            memory.notes_on(session)
    read_intent(session)
    configured_services(session.store)


def _check_signed(session: Session, with_log: bool) -> None:
    log = StoreLog(session.store)
    last = log.last_head(session.hash)
    chain, withheld, erasures = Chain(session.hash), {}, []
    for record in follow_heads(chain, session.lines(), [last.head] if last else []):
        if record.withheld:
            withheld[record.seq] = record.withheld
        elif is_erasure(record):
            erasures.append(record)
    check_erasures(withheld, erasures, chain.tree.size)
    if log.origins:
        log.current.signer()
        log.current.consistency(log.current.checkpoint.size)
    if last:
        last.origin.prove(last.position, last.head)
        anchor_members(session, log, last, with_log=with_log, submit=False)
