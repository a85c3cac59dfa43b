"""Merges the sightings of a session into one ordered list of events."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from hashlib import sha256

from keelmark.proof.record import Record
from keelmark.sources.events import HOOK, Event, Sighting, text_field
from keelmark.sources.reader import SessionReader


class Timeline:
    """Takes records in ledger order. `keep_other=False` leaves out the events of kind `other`."""

    def __init__(self, session_id: str, *, keep_other: bool = True) -> None:
        self.reader = SessionReader(session_id)
        self._keep_other = keep_other
        self._first_hook = -1
        self._events: list[Event] = []
        self._by_key: dict[Hashable, list[Event]] = defaultdict(list)
        self._next_match: dict[Hashable, int] = defaultdict(int)
        self._replies: dict[Hashable, Event] = {}
        self._rows: dict[bytes, int] = {}  # The most times that one version of a file held each row.
        self._versions: dict[str, tuple[int, dict[bytes, int]]] = {}  # By file: the last offset, and its rows.
        self._file_times: dict[str, str] = {}
        self._undated: dict[str, deque[Event]] = defaultdict(deque)

    def add(self, record: Record) -> None:
        sightings = self.reader.read(record)
        if record.kind == "hook" and self._first_hook < 0:
            self._first_hook = record.seq
        if sightings and record.kind == "line" and sightings[0].kind != "other" and self._repeats_a_row(record):
            return
        for sighting in sightings:
            if sighting.kind != "other" or self._keep_other or "logged" in sighting.data:
                self._place(record, sighting)

    def _repeats_a_row(self, record: Record) -> bool:
        """A file that was rewritten or imported again holds the same rows a second time."""
        file, offset = text_field(record.meta, "file"), record.meta.get("offset")
        offset = offset if type(offset) is int else 0
        last_offset, counts = self._versions.get(file, (-1, {}))
        if offset <= last_offset:
            counts = {}
        self._versions[file] = offset, counts
        row = sha256(record.payload().strip()).digest()
        # Only where calls have no ids can a file hold the same row twice and mean it.
        counts[row] = 1 if self.reader.source.rows_have_ids else counts.get(row, 0) + 1
        if counts[row] <= self._rows.get(row, 0):
            return True
        self._rows[row] = counts[row]
        return False

    def _place(self, record: Record, sighting: Sighting) -> None:
        file = text_field(record.meta, "file")
        dated = bool(sighting.time)
        if record.kind == "line":
            # Rows stay in file order, whatever their clocks say. One with no time takes its neighbour's.
            sighting.time = self._file_times[file] = max(sighting.time, self._file_times.get(file, ""))
            while dated and self._undated[file]:
                self._undated[file].pop().time = sighting.time
        event = self._merge(sighting)
        if not event.time:
            event.time = record.time
            self._undated[file].append(event)

    def _merge(self, sighting: Sighting) -> Event:
        reply = sighting.data.get("reply_id") if sighting.kind == "llm.response" else None
        earlier = self._replies.get(reply) if reply else None
        event = self._match(sighting)
        if earlier:
            _extend_reply(earlier, sighting, event)
            return earlier
        if event:
            _add_view(event, sighting)
        else:
            event = Event(sighting)
            self._events.append(event)
            if sighting.key:
                self._by_key[sighting.key].append(event)
        if reply:
            self._replies[reply] = event
        return event

    def _match(self, sighting: Sighting) -> Event | None:
        """The first event with this key that has not yet been seen in this way. Ids and prompts can recur."""
        if not sighting.key or "inherited_from" in sighting.data:
            sighting.key = None
            return None
        candidates, way = self._by_key[sighting.key], _way(sighting.kind, sighting.view, sighting.exact)
        if sighting.revises and candidates:
            return candidates[min(self._next_match[sighting.key, way], len(candidates)) - 1]
        position = self._next_match[sighting.key, way]
        if sighting.view == HOOK:  # A hook speaks of the latest event, but not of one from before there were hooks.
            position = max(position, len(candidates) - 1)
            position += position < len(candidates) and candidates[position].seq < self._first_hook
        self._next_match[sighting.key, way] = position + 1
        return candidates[position] if position < len(candidates) else None

    def events(self) -> list[Event]:
        """Call this once, after the last record."""
        for sighting in self.reader.finish():
            self._merge(sighting)
        events = [event for event in self._events if event.records]
        # What hooks alone saw must come before whatever they saw next, even if the clocks disagree.
        places, ceiling = {}, "~"
        for event in reversed(events):
            hooked = event.views[0][0] == HOOK
            ceiling = min(ceiling, event.time) if hooked else ceiling
            only_hooked = all(view == HOOK for view, _ in event.views)
            places[event] = (ceiling, 0, event.seq) if only_hooked else (event.time, 1, _row_of(event))
        events.sort(key=places.__getitem__)
        tools: dict[str, str] = {}
        for event in events:
            if event.kind == "tool.call":
                tools[event.data["call_id"]] = event.data["tool"]
            elif event.kind == "tool.result":
                event.data.setdefault("tool", tools.get(event.data["call_id"], ""))
                event.data.setdefault("error", False)
        return events


def _way(kind: str, view: str, exact: bool) -> Hashable:
    return view, exact or not kind.startswith("tool.")


def _row_of(event: Event) -> int:
    return next(seq for seq, (view, _) in zip(event.records, event.views) if view != HOOK)


def _add_view(event: Event, sighting: Sighting) -> None:
    """Exact content replaces what was there; anything else only fills in what is missing."""
    event.data = {**event.data, **sighting.data} if sighting.exact else {**sighting.data, **event.data}
    if sighting.view != HOOK and sighting.time:
        # A row that is written when a call is over says little about when it began.
        late = not sighting.exact and sighting.kind == "tool.call"
        event.time = min(event.time, sighting.time) if late else sighting.time
    event.records += sighting.seq, *sighting.also
    event.views += [(sighting.view, sighting.exact)] * (1 + len(sighting.also))


def _extend_reply(reply: Event, row: Sighting, hooked: Event | None) -> None:
    """Add one more row of a reply, and absorb the hook's sighting of its text."""
    for name in ("text", "thinking"):
        if row.data.get(name):
            reply.data[name] = "\n".join(filter(None, (reply.data.get(name), row.data[name])))
    reply.data["usage"] = row.data["usage"] or reply.data["usage"]
    reply.records.append(row.seq)
    reply.views.append((row.view, row.exact))
    if hooked and hooked is not reply and hooked.views[-1][0] == HOOK:
        reply.records += hooked.records
        reply.views += hooked.views
        hooked.records = []


def read_events(session_id: str, records: Iterable[Record], *, keep_other: bool = True) -> list[Event]:
    timeline = Timeline(session_id, keep_other=keep_other)
    for record in records:
        timeline.add(record)
    return timeline.events()
