"""Seals just the records that incidents cite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from keelmark.export.bundle import seal
from keelmark.export.output_file import refuse_protected
from keelmark.forensics.results import Incident
from keelmark.proof.errors import KeelmarkError
from keelmark.session import InStore, Location


def seal_incidents(
    location: Location, incidents: list[Incident], path: Path, clear: Callable[[Path], None] = refuse_protected
) -> list[tuple[Path, int]]:
    """Each file with its number of readable records. A bundle holds one session, so linked ones go beside `path`.

    `clear` raises for a file that may not be written, and sees them all before any is.
    """
    if not isinstance(location, InStore):
        raise KeelmarkError(
            "only the store that recorded a session can sign an excerpt of it; pass on the whole bundle"
        )
    cited: dict[str, set[int]] = defaultdict(set)
    for incident in incidents:
        for session, seqs in incident.cited().items():
            cited[session].update(seqs)
    targets = {
        session: path.with_stem(f"{path.stem}.linked-{number}") if number else path
        for number, session in enumerate(sorted(cited, key=lambda each: each != location.id))
    }
    for target in targets.values():
        clear(target)
    for session, target in targets.items():
        seal(location.session.store.session(session), target, only=cited[session])
    return [(target, len(cited[session])) for session, target in targets.items()]
