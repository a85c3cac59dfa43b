"""Seals just the records that incidents cite."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from keelmark.export.bundle import seal
from keelmark.forensics.results import Incident
from keelmark.index.evidence import Evidence, StoredSession
from keelmark.proof.errors import KeelmarkError


def seal_incidents(evidence: Evidence, incidents: list[Incident], path: Path) -> list[tuple[Path, int]]:
    """Each file with its number of readable records. A bundle holds one session, so linked ones go beside `path`."""
    if not isinstance(evidence, StoredSession):
        raise KeelmarkError(
            "only the store that recorded a session can sign an excerpt of it; pass on the whole bundle"
        )
    cited: dict[str, set[int]] = defaultdict(set)
    for incident in incidents:
        for session, seqs in incident.cited().items():
            cited[session].update(seqs)
    written = []
    for number, session in enumerate(sorted(cited, key=lambda each: each != evidence.id)):
        target = path.with_stem(f"{path.stem}.linked-{number}") if number else path
        seal(evidence.session.store.session(session), target, only=cited[session])
        written.append((target, len(cited[session])))
    return written
