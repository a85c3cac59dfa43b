"""Seals a session into a bundle (docs/format.md)."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from keelmark import __version__
from keelmark.capture.settle import catch_up
from keelmark.export.verifier import generate_verifier
from keelmark.export.zip_writer import write_zip
from keelmark.proof.chain import Chain
from keelmark.proof.errors import BadRecordError, TamperedError
from keelmark.proof.head import Head
from keelmark.store.heads import current_head
from keelmark.store.store import Session, now
from keelmark.verify.examine import follow_heads
from keelmark.verify.manifest import MANIFEST_MEMBER, RECORDS_MEMBER, Manifest
from keelmark.verify.render import LIMITS_NOTICE


def seal(session: Session, path: Path) -> Manifest:
    """Bring the session up to date, sign it, and write the bundle. A damaged session is refused."""
    try:
        catch_up(session)
        return _write_bundle(session, path)
    except TamperedError as error:
        raise TamperedError(f"the session is damaged, so it was not sealed: {error}. See `keelmark repair`") from None


def _write_bundle(session: Session, path: Path) -> Manifest:
    log, (head, origin, position) = current_head(session)
    signer = origin.signer()
    with write_zip(path) as archive:
        archive.add("README.txt", _readme())
        archive.add("verify.py", generate_verifier())
        archive.add_lines(RECORDS_MEMBER, _checked_lines(session, head), may_be_huge=True)
        archive.add(f"heads/{head.size}.head", head.encode())
        archive.add(f"heads/{head.size}.tlog-proof", origin.prove(position, head).encode())
        for each in reversed(log.standing()):
            if each.handover:
                archive.add(f"handovers/{each.number}.note", each.handover_note)
        manifest = Manifest(session.id, signer.key, now(), head.size, dict(archive.digests), {})
        archive.add(MANIFEST_MEMBER, signer.sign(manifest.text()).encode())
    return manifest


def _checked_lines(session: Session, head: Head) -> Iterator[bytes]:
    for record in follow_heads(Chain(session.hash), islice(session.lines(), head.size), [head]):
        if record.withheld:
            raise BadRecordError(record.seq, "its content was taken out, and no signed erasure allows that")
        yield record.line


def _readme() -> bytes:
    template = Path(__file__).with_name("bundle_readme.txt").read_text("utf-8")
    return template.format(version=__version__, limits=LIMITS_NOTICE).encode()
