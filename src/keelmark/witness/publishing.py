"""Puts the witness's own heads in other hands, so that it cannot show two histories unnoticed."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from keelmark.anchor.cosigning import OwnCheckpoint, request_cosignature
from keelmark.anchor.protocol import log_key_of
from keelmark.anchor.services import Service
from keelmark.anchor.timestamping import rekor_key, submit_to_rekor
from keelmark.anchor.transport import Transport
from keelmark.anchor.witness_log import Seen, append_heads
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import KeelmarkError, explain
from keelmark.proof.note import Note
from keelmark.proof.sigstore import RekorEntry
from keelmark.store.lock import FileLock
from keelmark.store.origin import COSIGNED_SUFFIX, AnchorFile, AnchorFolder
from keelmark.verify.anchors import REKOR_SUFFIX
from keelmark.witness.app import LogEvent
from keelmark.witness.core import Witness


class Publisher:
    """A destination is a file to append to, a second witness, or Rekor. Their answers are kept in `anchors/`."""

    def __init__(
        self, witness: Witness, destinations: Sequence[Path | Service], report: Callable[[LogEvent], None]
    ) -> None:
        self._witness, self._destinations, self._report = witness, destinations, report
        self._transport = Transport(origin=re.escape(witness.key.name))
        self._appended: dict[Path, int] = {}

    def start(self, interval: float) -> None:
        """Each destination has its own thread, so that one that hangs holds up no other."""

        def repeat(destination: Path | Service) -> None:
            while True:
                self.publish(destination)
                time.sleep(interval)

        for destination in self._destinations:
            threading.Thread(target=repeat, args=[destination], daemon=True).start()

    def publish(self, destination: Path | Service) -> None:
        """Sends the head unless the destination has it. A failure is reported, and left for the next round."""
        event: LogEvent = {"event": "publish", "to": str(destination)}
        try:
            if size := self._append(destination) if isinstance(destination, Path) else self._submit(destination):
                self._report(event | {"size": size})
        except (KeelmarkError, OSError) as error:
            self._report(event | {"error": explain(error)})

    def _head(self) -> tuple[Note, int]:
        note = Note.parse(self._witness.log.head())
        return note, Checkpoint.parse(note.text).size

    def _append(self, path: Path) -> int:
        note, size = self._head()
        if size == self._appended.get(path, 0):
            return 0
        append_heads(path, [Seen(note, f"the witness, at {time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())}")])
        self._appended[path] = size
        return size

    def _submit(self, service: Service) -> int:
        data, transport = self._witness.data, self._transport
        with FileLock(str(data / f"publish-{service.tag}.lock"), 2 * transport.timeout):
            (note, size), kept = self._head(), AnchorFolder(data)
            if size <= (old_size := kept.newest(service.tag)):
                return 0
            if service.kind == "rekor":
                content, _ = submit_to_rekor(transport, service, rekor_key(data), note.encode())
                RekorEntry(content).check_subject(note.encode())
                suffix = REKOR_SUFFIX
            else:
                log = self._witness.log
                own = OwnCheckpoint(log_key_of(self._witness.key), note, lambda old: log.consistency(old, size))
                content, suffix = request_cosignature(transport, service, own, old_size).note.encode(), COSIGNED_SUFFIX
            kept.add(note, AnchorFile(size, int(time.time()), service.tag, suffix), content)
            return size
