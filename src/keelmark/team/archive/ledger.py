"""The archive's own record of who saw and changed what: a keelmark store, which it pushes to itself.

Each place that runs the archive has its own store and key, so processes need share no disk.
"""

from __future__ import annotations

import json
import socket
from pathlib import Path
from typing import TYPE_CHECKING

from keelmark.events.bookkeeping import OWN_SOURCE
from keelmark.events.event import Json
from keelmark.proof.line import encode_payload
from keelmark.store.store import Store, now
from keelmark.team.archive.objects import UnavailableError
from keelmark.team.upload import REWRITTEN, UploadError, digest_of

if TYPE_CHECKING:
    from keelmark.team.archive.archive import Archive


class Ledger:
    """It has one session for each day."""

    def __init__(self, archive: Archive, data: Path) -> None:
        self._archive, self._host = archive, socket.gethostname()
        # A data folder that is copied elsewhere must not go on with the same log.
        self.store = Store(data / "ledgers" / digest_of(f"{self._host} {data}".encode(errors="replace"))[:12])
        self.has_news = False

    def append(self, kind: str, entry: Json) -> str:
        """On return it is durable on this disk. Returns its time."""
        when = now()
        appender = self.store.session(f"ledger-{when[:10]}").appender(OWN_SOURCE)
        try:
            appender.append([appender.entry(kind, encode_payload(json.dumps(entry).encode())[0], when=when)])
        except OSError as error:
            raise UnavailableError(
                f"the archive records every reading and change, and cannot write its ledger in {self.store.path}: "
                f"{error.strerror}"
            ) from None
        self.has_news = True
        return when

    def flush(self) -> None:
        """Sign what is new, and put it in the archive's storage."""
        # Slow to import, and most commands only read.
        from keelmark.store.repair import plan_repair, repair
        from keelmark.team.archive.intake import Intake, Sender
        from keelmark.team.push.destination import Destination
        from keelmark.team.push.run import push_through

        self.has_news = False
        if not self.store.exists():
            return
        # Nothing secret is written here, and a token's hash must not be taken for one.
        destination = Destination("", name=f"archive on {self._host}", include_secrets=True)
        try:
            try:
                pushed = push_through(self.store, Intake(self._archive, Sender()), destination)
                is_sound = not pushed.is_damaged
            except UploadError as refusal:
                if refusal.code != REWRITTEN:
                    raise
                is_sound = False
            if not is_sound:  # That has raised an alert, and the ledger must go on.
                repair(self.store, plan_repair(self.store, restored_backup=True))
                push_through(self.store, Intake(self._archive, Sender()), destination)
        except BaseException:
            self.has_news = True
            raise
