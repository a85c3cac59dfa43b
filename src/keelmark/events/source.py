"""What every source provides: a capability manifest, and a reader of its records."""

from __future__ import annotations

from typing import NamedTuple

from keelmark.events.event import Sighting
from keelmark.proof.record import Record


class Capabilities(NamedTuple):
    live_capture: bool  # It can record while the agent runs.
    has_ground_truth: bool  # The agent keeps a record of its own to compare ours with.
    stable_ids: bool  # A call has the same id in both records.
    view: str  # "full" or "partial".
    blind_spots: tuple[tuple[str, str], ...]  # (kind, reason): what it never sees.


class Source:
    """Reads one session's records, in order. The base class stands in for a source that we do not know."""

    name = "unknown"
    capabilities = Capabilities(
        live_capture=False,
        has_ground_truth=False,
        stable_ids=False,
        view="partial",
        blind_spots=(("unknown_source", "This version of keelmark cannot interpret the source's records."),),
    )

    rows_have_ids = True  # So two equal rows of a file are one row, written twice.

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id

    def read(self, record: Record) -> list[Sighting]:
        return [Sighting(record, "", "other", {"type": record.kind})]

    def finish(self) -> list[Sighting]:
        """Events that were still open when the records ran out, such as a stream that never ended."""
        return []
