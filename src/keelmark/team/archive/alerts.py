"""Things that an admin or an auditor should look at."""

from __future__ import annotations

from typing import NamedTuple

from keelmark.team.upload import digest_of


class Concern(NamedTuple):
    """Those with the same kind, machine and `about` are one alert, however often it happens."""

    kind: str  # rewritten, forged, wrong_token, damaged, repaired, masked or storage.
    severity: str
    machine: str
    reason: str
    about: str = ""
    evidence: str = ""  # A signed checkpoint that proves it.

    @property
    def id(self) -> str:
        return digest_of(f"{self.kind} {self.machine} {self.about}".encode())[:12]
