"""Gets a session's verdict, the events to show and their analysis out of as few passes over its records as it can."""

from __future__ import annotations

from copy import copy

from keelmark.catalogue.investigation import analyse
from keelmark.events.event import Event
from keelmark.forensics.analysis import Analysis
from keelmark.session.evidence import Evidence
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust


class Reader:
    """Call `verify`, then `events`, then `analyse`. What it hands out never changes afterwards."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    def verify(self, trust: Trust) -> Result:
        return self.evidence.read_verified(trust)

    def events(self) -> list[Event]:
        """Masked, and as far as the records hold."""
        return self.evidence.events()

    def analyse(self, shown: list[Event]) -> Analysis:
        """`shown` is what `events` gave. The analysis needs the secrets too, if there are any."""
        return analyse(self.evidence, events=self._unmasked_events() if self.evidence.has_masking else shown)

    def _unmasked_events(self) -> list[Event]:
        return copy(self.evidence).unmasked_events()  # The copy leaves alone what the requests are reading.

    def verify_again(self, trust: Trust) -> Result | None:
        """The records are as they were, but the heads, anchors or trust may not be. None if it takes a new reader."""
        result = None if self.evidence.damage else self.evidence.verify(trust)
        return result if result is not None and result.intact else None

    def catch_up(self, trust: Trust) -> Result | None:
        """As `verify_again`, after the records have changed. `events` then has the new ones."""
        return None
