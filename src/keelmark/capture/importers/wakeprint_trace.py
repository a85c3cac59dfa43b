"""Reads the events of a wakeprint trace, and checks their chain and anchors by wakeprint's own rules."""

from __future__ import annotations

import hashlib
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress

from keelmark.capture.importers.documents import Document, parse_object
from keelmark.capture.importers.importer import Check, Piece, unreadable, verbatim
from keelmark.capture.importers.wakeprint_hash import hash_holds
from keelmark.events.event import Json, text_field

ANCHORS_FOLDER = "anchors"
MAX_ANCHOR_BYTES = 16 << 20


class Trace:
    def __init__(self, session_id: str, anchors: dict[str, bytes]) -> None:
        self.session = f"wakeprint-{session_id}"
        self.head: object = "0" * 64
        self.count = 0
        self._anchors = anchors
        self._anchored: dict[str, object] = {
            repr(parse_object(each).get("anchored_seq")): None for each in anchors.values()
        }
        self._broken = ""

    def read(self, documents: Iterable[Document]) -> Iterator[Piece]:
        for document in documents:
            event = document.value
            if not isinstance(event, dict):
                if not document.unfinished:
                    self._broken = self._broken or f"line {document.line} is not an event"
                yield from unreadable(self.session, document)
                continue
            if not self._broken and event.get("prev_hash") != self.head:
                self._broken = f"event {self.count} does not follow the one before it"
            elif not self._broken and not hash_holds(event):
                self._broken = f"event {self.count} does not match its hash"
            self.head, self.count, seq = event.get("hash"), self.count + 1, repr(event.get("seq"))
            if seq in self._anchored:
                self._anchored[seq] = self.head
            yield verbatim(self.session, "row", document, seq)
        for data in self._anchors.values():
            yield Piece(self.session, "anchor", data, "anchor")

    def checks(self) -> list[Check]:
        chain = Check("chain", not self._broken, self._broken or f"the hash chain holds through {self.count:,} events")
        return [chain, *(self._check_anchor(parse_object(data)) for data in self._anchors.values())]

    def _check_anchor(self, anchor: Json) -> Check:
        seq, head = repr(anchor.get("anchored_seq")), text_field(anchor, "anchored_hash")
        if not head or self._anchored[seq] != head:
            return Check("anchor", False, f"the trace does not have the event {seq} that was anchored")
        if anchor.get("method") != "rfc3161":
            return Check("anchor", True, f"a local anchor matches event {seq}")
        with suppress(ValueError):
            if hashlib.sha256(head.encode()).digest() in b64decode(text_field(anchor, "tsr_b64")):
                return Check("anchor", True, f"a timestamp names event {seq} (its signature was not checked)")
        return Check("anchor", False, f"the timestamp of event {seq} is for something else")
