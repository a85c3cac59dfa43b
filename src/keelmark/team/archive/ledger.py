"""The archive's own record of who saw and changed what: a keelmark store, which it pushes to itself.

Each place that runs the archive has its own store and key, so processes need share no disk.
"""

from __future__ import annotations

import json
import socket
from pathlib import Path

from keelmark.events.bookkeeping import OWN_SOURCE
from keelmark.events.event import Json
from keelmark.proof.line import encode_payload
from keelmark.store.store import Store, now
from keelmark.team.archive.objects import StorageError
from keelmark.team.upload import digest_of


class OwnLedger:
    """The archive's own record of who saw and changed what. It is a keelmark store, with one session for each day.

    Each place that runs the archive has its own store and key, so processes need share no disk.
    """

    def __init__(self, data: Path) -> None:
        self.host = socket.gethostname()
        # A data folder that is copied elsewhere must not go on with the same log.
        self.store = Store(data / "ledgers" / digest_of(f"{self.host} {data}".encode(errors="replace"))[:12])
        self.has_news = False

    def append(self, kind: str, entry: Json) -> str:
        """On return it is durable on this disk. Returns its time."""
        when = now()
        appender = self.store.session(f"ledger-{when[:10]}").appender(OWN_SOURCE)
        try:
            appender.append([appender.entry(kind, encode_payload(json.dumps(entry).encode())[0], when=when)])
        except OSError as error:
            raise StorageError(
                f"the archive records every reading and change, and cannot write its ledger in {self.store.path}: "
                f"{error.strerror}"
            ) from None
        self.has_news = True
        return when
