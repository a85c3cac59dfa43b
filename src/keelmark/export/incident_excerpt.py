"""Seals just the records that incidents cite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from keelmark.export.bundle import seal
from keelmark.export.output_file import refuse_protected
from keelmark.forensics.results import Incident
from keelmark.proof.errors import KeelmarkError
from keelmark.session.evidence import Evidence, StoredSession


def seal_incidents(
    evidence: Evidence, incidents: list[Incident], path: Path, clear: Callable[[Path], None] = refuse_protected
) -> list[tuple[Path, int]]:
    """Each file with its number of readable records. A bundle holds one session, so linked ones go beside `path`.

    `clear` raises for a file that may not be written, and sees them all before any is.
    """
    if not isinstance(evidence, StoredSession):
        raise KeelmarkError(
            "only the store that recorded a session can sign an excerpt of it; pass on the whole bundle"
        )
    cited: dict[str, set[int]] = defaultdict(set)
    for incident in incidents:
        for session, seqs in incident.cited().items():
            cited[session].update(seqs)
    targets = {
        session: path.with_stem(f"{path.stem}.linked-{number}") if number else path
        for number, session in enumerate(sorted(cited, key=lambda each: each != evidence.id))
    }
    for target in targets.values():
        clear(target)
    for session, target in targets.items():
        seal(evidence.session.store.session(session), target, only=cited[session])
    return [(target, len(cited[session])) for session, target in targets.items()]
