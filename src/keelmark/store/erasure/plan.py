"""Works out which of a session's records an erasure takes, and which of them get a masked copy first."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keelmark.proof.chain import Chain, follow_heads
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.record import Record
from keelmark.proof.seqs import Seqs
from keelmark.sources.bookkeeping import ERASURE_KIND
from keelmark.sources.events import Event
from keelmark.sources.timeline import read_events
from keelmark.store.masking.copies import Copies
from keelmark.store.masking.masker import MIN_CHOSEN_CHARS, Masker
from keelmark.store.masking.pieces import strings_in
from keelmark.store.masking.survey import Survey
from keelmark.store.store import Records, now
from keelmark.verify.stand_ins import StandIns

# They hold paths and sizes, and are what stops `sync` and `import` from bringing erased content back.
KEPT_KINDS = (ERASURE_KIND, "copy", "import")
MIN_ECHO_CHARS = 8

_CONTENT_FIELDS = ("text", "thinking", "input", "output")
_ECHOING_KINDS = ("other", "llm.request", "approval", "compaction")


class Request(NamedTuple):
    """With nothing set, it is for the whole session."""

    only: Seqs | None = None
    values: Sequence[str] = ()
    before: str = ""  # Expiry: whatever was recorded before this time.

    @property
    def scope(self) -> str:
        return "age" if self.before else "value" if self.values else "events" if self.only else "session"


class Plan:
    def __init__(self, session: Records, request: Request) -> None:
        self.session = session
        self.whole: set[int] = set()  # Originals that go with all their copies.
        self.copies: Copies | None = None  # For originals that lose only a value.
        self._times: dict[int, str] = {}  # Of every original that may be touched.
        self._readable: dict[int, int] = {}  # Each with its original, or itself.
        self._kept: set[int] = set()
        if request.before and not self._has_content_before(request.before):
            return
        if request.values:
            self._mask(request.values, self._records_of(request.only)[0] if request.only else None)
            if not self.masked:
                return
        if request.only and not request.values:
            self.whole, echoes, others = self._records_of(request.only)
            self.whole -= self._kept
            self._mask(echoes, others - self.whole - self._kept)
        elif not self._times:
            deque(self._noted_records(), maxlen=0)
        if not request.only and not request.values:
            self.whole = {seq for seq, time in self._times.items() if time < (request.before or "~")} - self._kept
        self.whole &= set(self._readable.values())

    def _records(self) -> Iterator[Record]:
        return follow_heads(Chain(self.session.hash), self.session.lines(), [])

    def _has_content_before(self, cutoff: str) -> bool:
        """Reads no further than the first record that is young enough, as this is asked of every session."""
        present = now()
        for record in self._records():
            if cutoff <= record.time <= present:
                break
            if record.time < cutoff and record.withheld != "expired" and record.kind not in KEPT_KINDS:
                return True
        return False

    def _noted_records(self) -> Iterator[Record]:
        for record in self._records():
            if record.copy_of is None:
                self._times[record.seq] = record.time
            if record.kind in KEPT_KINDS:
                self._kept.add(record.seq)
            if not record.withheld and record.kind != ERASURE_KIND:
                self._readable[record.seq] = record.seq if record.copy_of is None else record.copy_of
            yield record

    def _mask(self, values: Sequence[str], within: set[int] | None) -> None:
        masker = Masker(detects=False)
        masker.choose(values)
        if values:
            self.copies = Copies(self.session, Survey(masker, self.session.lines).locate(), within)

    def _records_of(self, only: Seqs) -> tuple[set[int], list[str], set[int]]:
        """The records of the events at `only`; their text; and the records that may merely repeat it."""
        size = self.session.size()
        if only.ranges[-1][0] >= size:
            raise KeelmarkError(f"the session's records go from 0 to {size - 1}; `keelmark show` lists them")
        events = read_events(self.session.id, StandIns(self.session.lines, []).apply(self._noted_records()))
        chosen = _events_at(events, only)
        seqs = {seq for seq in range(size) if seq in only}.union(*(event.records for event in chosen))
        files = {event.data["output_file"] for event in chosen if "output_file" in event.data}
        seqs |= {event.seq for event in events if event.kind == "other" and str(event.data.get("file")) in files}
        own = {seq for event in events if event.kind not in _ECHOING_KINDS for seq in event.records}
        requests = {seq for event in events if event.kind == "llm.request" for seq in event.records}
        echoes = {text for event in chosen for name in _CONTENT_FIELDS for text in _echoes(event.data.get(name))}
        return seqs, sorted(echoes), set(range(size)) - own | requests

    @property
    def masked(self) -> set[int]:
        """The originals that stay readable as masked copies."""
        return set(self.copies.wanted.values()) if self.copies else set()

    @property
    def newest(self) -> str:
        return max((self._times.get(seq, "") for seq in self.whole | self.masked), default="")

    def __bool__(self) -> bool:
        return bool(self.whole or self.masked)

    def records(self) -> Seqs:
        """All whose bodies go. Ask once the copies are made."""
        originals, spared = self.whole | self.masked, set(self.copies.chosen.values() if self.copies else ())
        return Seqs.of(seq for seq, original in self._readable.items() if original in originals and seq not in spared)


def _echoes(content: Any) -> Iterator[str]:
    """How other records would repeat an event's content. Short text is taken only as a whole JSON string."""
    texts = {text.strip() for text in strings_in(content)}
    if isinstance(content, (dict, list)):  # Its numbers and short strings go only as part of the whole.
        texts.add(str(content))
        for in_ascii in (True, False):
            texts |= {json.dumps(content, ensure_ascii=in_ascii, separators=each) for each in (None, (",", ":"))}
    elif isinstance(content, str) and MIN_CHOSEN_CHARS <= len(content.strip("* \n")) < MIN_ECHO_CHARS:
        yield json.dumps(content, ensure_ascii=False)
    yield from (text for text in texts if len(text.strip("*")) >= MIN_ECHO_CHARS)


def _events_at(events: list[Event], only: Seqs) -> list[Event]:
    """A call takes its result along, since the records of a result repeat the call's input."""
    shown = {event.seq for event in events}
    chosen = []
    open_calls: set[str | None] = set()
    for event in events:
        named = event.seq in only or any(seq in only and seq not in shown for seq in event.records)
        call_id = event.data.get("call_id")
        if named or (event.kind == "tool.result" and call_id in open_calls):
            chosen.append(event)
        if event.kind == "tool.call":  # An id may be used again, for another call.
            (open_calls.add if named else open_calls.discard)(call_id)
    return chosen
