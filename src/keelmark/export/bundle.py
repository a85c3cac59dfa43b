"""Seals a session into a bundle (docs/format.md)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from keelmark import __version__
from keelmark.capture.settle import catch_up
from keelmark.export.anchors import anchor_members
from keelmark.export.verifier import generate_verifier
from keelmark.export.withholding import Withholding
from keelmark.export.zip_writer import write_zip
from keelmark.proof.chain import Chain, follow_heads
from keelmark.proof.checkpoint import TlogProof
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.proof.head import Head
from keelmark.proof.note import Key, Note
from keelmark.proof.seqs import Seqs
from keelmark.store.heads import add_head, current_head
from keelmark.store.masking.cover import cover_session
from keelmark.store.store import Records, Session, now
from keelmark.verify.manifest import MANIFEST_MEMBER, RECORDS_MEMBER, Manifest
from keelmark.verify.wording import LIMITS_NOTICE


class Sealed(NamedTuple):
    manifest: Manifest
    masked: dict[str, int]  # How many different values of each kind.
    masked_records: int
    statements: int  # Of those records, the ones whose copy is only the owner's later statement.

    @property
    def records(self) -> int:
        return self.manifest.records

    @property
    def signer(self) -> Key:
        return self.manifest.signer


class Provenance(NamedTuple):
    """What a bundle needs of the log that signed its session, which a store or a team archive holds."""

    key: Key
    last: Head
    heads: Iterable[Head]
    prove: Callable[[Head], TlogProof]  # Under the first key that signed it; the last head, under `key`.
    handovers: dict[int, bytes]  # By the number of the key that each began, oldest first.


def seal(
    session: Session,
    path: Path,
    *,
    only: Iterable[int] | None = None,
    mask: Sequence[str] = (),
    include_secrets: bool = False,
    with_log: bool = False,
) -> Sealed:
    """Bring the session up to date, sign it, and write the bundle. A damaged session is refused.

    With `only`, just those records stay readable. Secrets, and the values in `mask`, are masked.
    `with_log` adds every head in the store's log.
    """
    if any(value and value in session.id for value in mask):
        raise KeelmarkError("a value to mask is part of the session's id, which every bundle must state")
    try:
        catch_up(session)
        add_head(session)
        excerpt = None if only is None else Seqs.of(only)
        if excerpt is not None and (not excerpt or excerpt.ranges[-1][0] >= session.size()):
            raise KeelmarkError(f"an excerpt must name records from 0 to {session.size() - 1}; see `keelmark show`")
        with session.masking_lock():
            cover = cover_session(session, mask, secrets=not include_secrets)
            withholding = Withholding(cover, excerpt)
            manifest, statements = _sign_and_write(session, path, withholding, with_log)
        counts = cover.counts if withholding.shown else {}
        return Sealed(manifest, counts, withholding.masked_records, statements)
    except TamperedError as error:
        raise TamperedError(f"the session is damaged, so it was not sealed: {error}. See `keelmark repair`") from None


def _sign_and_write(session: Session, path: Path, withholding: Withholding, with_log: bool) -> tuple[Manifest, int]:
    log, last = current_head(session, withholding.cover.size)
    signer = last.origin.signer()
    anchors = anchor_members(session, log, last, with_log=with_log)
    signed = {each.head: each for each in log.heads_of(session.hash)} | {last.head: last}
    handovers = {origin.number: origin.handover_note for origin in reversed(log.standing()) if origin.handover}

    def prove(head: Head) -> TlogProof:
        return signed[head].origin.prove(signed[head].position, head)

    provenance = Provenance(last.origin.key, last.head, signed, prove, handovers)
    return write_bundle(session, path, withholding, provenance, anchors, signer.sign)


def write_bundle(
    session: Records,
    path: Path,
    withholding: Withholding,
    provenance: Provenance,
    more_members: dict[str, bytes],
    sign: Callable[[str], Note],
) -> tuple[Manifest, int]:
    """Also returns how many of the copies shown are only later statements. An archive seals through this too."""
    head, key = provenance.last, provenance.key
    with write_zip(path) as archive:
        archive.add("README.txt", _readme())
        archive.add("verify.py", generate_verifier())
        records = follow_heads(Chain(session.hash), islice(session.lines(), head.size), [head])
        archive.add_lines(RECORDS_MEMBER, withholding.apply(records))
        first_heads, statements = withholding.first_heads(provenance.heads)
        for each in sorted({*first_heads, head}, key=lambda each: each.size):
            archive.add(f"heads/{each.size}.head", each.encode())
            archive.add(f"heads/{each.size}.tlog-proof", provenance.prove(each).encode())
        for number, note in provenance.handovers.items():
            archive.add(f"handovers/{number}.note", note)
        for name, content in (withholding.members() | more_members).items():
            archive.add(name, content)
        members, masking = dict(archive.digests), withholding.cover.masking
        manifest = Manifest(session.id, key, now(), head.size, members, withholding.by_reason(), masking)
        archive.add(MANIFEST_MEMBER, sign(manifest.text()).encode())
    return manifest, statements


def _readme() -> bytes:
    template = Path(__file__).with_name("bundle_readme.txt").read_text("utf-8")
    return template.format(version=__version__, limits=LIMITS_NOTICE).encode()
