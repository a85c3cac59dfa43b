"""Finds all the records of some events, and what else in the session repeats them or was written from them."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from keelmark.events.event import Event, object_field, objects_in, text_field
from keelmark.masking.decoding import strings_in
from keelmark.masking.masker import MIN_CHOSEN_CHARS
from keelmark.proof.record import Record
from keelmark.proof.spelling import Seqs

MIN_ECHO_CHARS = 8  # Of a text that is repeated whole, or of its start before an ellipsis.
MIN_PASSAGE_CHARS = 40  # Of any other part. Shorter ones are common to unrelated texts.
MIN_QUOTE_CHARS = 160  # Of one from the middle, in a string that is not mostly such parts. Code repeats its lines.

_BLOCK = 16  # Every passage that is long enough has one of these at a multiple of its length, on either side.
_FULLY_INDEXED_CHARS = 200_000
_CUT = re.compile(r"\s*(?:…|\.\.\.)\s*$")


def evenly_spaced(text: str) -> str:
    return " ".join(text.split())


def before_ellipsis(text: str) -> str:
    """What a client kept of a text that it cut short, or nothing if it is not such a text."""
    cut = _CUT.search(text, max(0, len(text) - 8))
    return text[: cut.start()] if cut else ""


class Passages:
    def __init__(self, texts: Iterable[str]) -> None:
        self._whole = {evenly_spaced(text) for text in texts} - {""}
        self._text = "\n".join(["", *sorted(self._whole)])  # No text has a newline left.
        # The shorter side is taken at every offset.
        self._stride = _BLOCK if len(self._text) <= _FULLY_INDEXED_CHARS else 1
        offsets = range(0, len(self._text), _BLOCK // self._stride)
        self._blocks = {self._text[at : at + _BLOCK]: at for at in reversed(offsets)}

    def is_whole(self, string: str) -> bool:
        return len(spaced := evenly_spaced(string)) >= MIN_ECHO_CHARS and spaced in self._whole

    def find(self, string: str) -> list[str]:
        """As `string` spells them."""
        kept = evenly_spaced(before_ellipsis(string))
        if self.is_whole(string) or (len(kept) >= MIN_ECHO_CHARS and self._has_start(kept)):
            return [string.strip()]
        spaced = evenly_spaced(string)
        runs = [(a, b) for a, b in self._runs(spaced) if b - a >= MIN_PASSAGE_CHARS and self._is_telling(spaced[a:b])]
        if 2 * sum(end - start for start, end in runs) < len(spaced):  # It is mostly something else.
            runs = [(a, b) for a, b in runs if b - a >= MIN_QUOTE_CHARS or self._has_start(spaced[a:b])]
        places = [found.start() for found in re.finditer(r"\S|(?<=\S)\s", string)] if runs else []
        return [string[places[start] : places[end - 1] + 1].strip() for start, end in runs]

    def _has_start(self, start: str) -> bool:
        return f"\n{start.strip()}" in self._text

    def _is_telling(self, run: str) -> bool:
        """A path, an id or a ruled line is shared by texts that have nothing to do with each other."""
        is_prose = (run.strip().count(" ") > 2 or not run.isascii()) and len(set(run)) > MIN_ECHO_CHARS
        return is_prose or run.strip() in self._whole

    def _runs(self, spaced: str) -> Iterator[tuple[int, int]]:
        at = done = 0
        while at + _BLOCK <= len(spaced):
            there = self._blocks.get(spaced[at : at + _BLOCK])
            if there is None:
                at += self._stride
                continue
            back = 0
            while back < min(at - done, there) and spaced[at - back - 1] == self._text[there - back - 1]:
                back += 1
            end = at + _common_length(spaced, at, self._text, there)
            yield at - back, end
            # A short run may be another place's, and hide the start of a long one.
            at, done = (end, end) if end - at + back >= MIN_PASSAGE_CHARS else (at + self._stride, done)


def _common_length(one: str, here: int, other: str, there: int) -> int:
    length = 0
    for step in (1024, 32, 1):
        while (piece := one[here + length : here + length + step]) and other.startswith(piece, there + length):
            length += len(piece)
    return length


Reader = Callable[[], Iterable[Record]]  # Gives a session's originals, with any copy in its original's place.

_CONTENT_FIELDS = ("text", "thinking", "input", "output")
_ECHOING_KINDS = ("other", "llm.request", "approval", "compaction", "session.start", "agent.start", "agent.end")
_ECHOING_ROLES = ("summary", "agent")  # A subagent's prompt is the input of the call that started it.
_TITLE_TYPES = ("ai-title", "summary")
_MIN_ID_CHARS = 16
_WORD = re.compile(r"\w{4,}")


class Inheritance(NamedTuple):
    """What is erased from the session `source`, as another session may hold it too."""

    source: str
    rows: frozenset[str]  # By `row_ids`.
    texts: frozenset[str]
    descends: bool  # Whether that session names `source` among its ancestors. If not, only the rows tie them.


def row_ids(record: Record) -> set[str]:
    """A client that copies a conversation into another session keeps each row's id and time."""
    if record.kind != "line" or record.withheld:
        return set()
    record.parse_body()
    if not isinstance(row := record.json(), dict):
        return set()
    rows = [row, *objects_in((object_field(row, "$set") or row).get("messages"))]
    named = ((text_field(each, "uuid") or text_field(each, "id"), text_field(each, "timestamp")) for each in rows)
    return {f"{name} {time}" for name, time in named if len(name) >= _MIN_ID_CHARS and time}


def strings_of(record: Record) -> list[str]:
    record.parse_body()
    value = record.json()
    return [record.payload().decode(errors="replace")] if value is None else list(strings_in(value))


def content_of(event: Event) -> set[str]:
    return {text for name in _CONTENT_FIELDS for text in _spellings(event.data.get(name))}


def _spellings(content: Any) -> Iterator[str]:
    """How other records would repeat an event's content. Short text is taken only as a whole JSON string."""
    texts = {text.strip() for text in strings_in(content)}
    if isinstance(content, (dict, list)):  # Its numbers and short strings go only as part of the whole.
        texts.add(str(content))
        for in_ascii in (True, False):
            texts |= {json.dumps(content, ensure_ascii=in_ascii, separators=each) for each in (None, (",", ":"))}
    elif isinstance(content, str) and MIN_CHOSEN_CHARS <= len(content.strip("* \n")) < MIN_ECHO_CHARS:
        yield _quoted(content)
    yield from (text for text in texts if len(text.strip("*")) >= MIN_ECHO_CHARS)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _is_echoing(event: Event) -> bool:
    return event.kind in _ECHOING_KINDS or event.data.get("role") in _ECHOING_ROLES


def events_at(events: list[Event], only: Seqs) -> list[Event]:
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


class Selection:
    """The records in `whole` go. In those `within`, the `texts` are overwritten."""

    def __init__(self, events: list[Event], read: Reader, chosen: list[Event], seqs: Iterable[int]) -> None:
        self.whole = set(seqs).union(*(event.records for event in chosen))
        files = {event.data["output_file"] for event in chosen if "output_file" in event.data}
        self.whole |= {event.seq for event in events if event.kind == "other" and str(event.data.get("file")) in files}
        self.texts: set[str] = set()
        self.within: set[int] = set()
        self.quoting: list[int] = []  # Events that have some of the same text in their own right, and stay.
        self._read, self._chosen = read, chosen
        self._erased = {text for event in chosen for text in content_of(event)}
        self._staying = [event for event in events if not self.whole.issuperset(event.records)]
        self._first_prompt = next((event for event in events if event.data.get("role") == "user"), None)
        self._requests = {seq for event in events if event.kind == "llm.request" for seq in event.records}
        self._own: dict[int, list[Event]] = defaultdict(list)  # By record: the events that are its purpose.
        for event in self._staying:
            for seq in () if _is_echoing(event) else set(event.records) - self._requests:
                self._own[seq].append(event)

    @classmethod
    def named(cls, events: list[Event], read: Reader, only: Seqs, size: int) -> Selection:
        selection = cls(events, read, events_at(events, only), (seq for seq in range(size) if seq in only))
        passages = Passages(selection._erased)
        selection._find_echoes(passages, lambda _seq, _text: True)
        selection.texts |= selection._erased
        selection.within |= set(range(size)) - selection.whole - selection._own.keys()
        for event in selection._staying:
            if event.seq in selection._own and any(map(passages.find, _said_in([event]))):
                selection.quoting.append(event.seq)
        return selection

    @classmethod
    def inherited(cls, events: list[Event], read: Reader, inheritance: Inheritance) -> Selection:
        """What this session says in its own right stays, even if the other said the same."""
        shared, emptied = set[int](), set[int]()
        for record in read() if inheritance.rows else ():
            if (ids := row_ids(record)) & inheritance.rows:
                (emptied if ids <= inheritance.rows else shared).add(record.seq)
        marked = [event for event in events if "inherited_from" in event.data and inheritance.descends]
        chosen = [event for event in events if not emptied.isdisjoint(event.records)]
        if not emptied:  # Its client gives rows no ids.
            chosen = [event for event in marked if set() < content_of(event) <= inheritance.texts]
        selection = cls(events, read, chosen, emptied)
        handed = shared.union(*(event.records for event in marked))
        if inheritance.descends and any(event.kind == "session.start" and event.data.get("parent") for event in events):
            handed.add(min(selection._requests, default=-1))  # An SDK's child is told its task there.
        for seq in shared:
            selection._own.pop(seq, None)
        taken = "\n".join(map(evenly_spaced, selection._erased))
        selection._erased |= inheritance.texts
        own = {event for seq, events in selection._own.items() if seq not in handed for event in events}
        said = "\n".join(evenly_spaced(text) for event in own for text in strings_in(event.data))

        def is_inherited(seq: int, text: str) -> bool:
            if seq in handed:
                return True
            text = evenly_spaced(before_ellipsis(text) or text).strip('"')
            return text not in said and (text in taken or (inheritance.descends and len(text) >= MIN_PASSAGE_CHARS))

        if selection._erased:
            selection._find_echoes(Passages(selection._erased), is_inherited)
        return selection

    def _find_echoes(self, passages: Passages, is_echo: Callable[[int, str], bool]) -> None:
        find = lru_cache(1024)(passages.find)
        summaries = {seq for event in self._staying if _is_summary(event) for seq in event.records}
        titles = {event.seq for event in self._staying if _is_title(event)}
        telling = self._telling_words(summaries | titles)
        for record in self._read():
            if (seq := record.seq) in self.whole or record.withheld:
                continue
            strings = strings_of(record)
            if seq in summaries | titles or _is_recap(record):
                # A model wrote it in its own words, so there is no passage to find.
                is_from_first_prompt = seq in titles and self._first_prompt in self._chosen
                if is_from_first_prompt or not telling.isdisjoint(_words(each for each in strings if " " in each)):
                    self.whole.add(seq)
                    continue
            if seq in self._own:  # It may hold more than its event, as a row that lists the whole conversation does.
                shown = {text.strip() for event in self._own[seq] for text in strings_in(event.data)}
                found = {each.strip() for each in strings if " " in each and passages.is_whole(each)} - shown
            else:
                found = {text for each in strings for text in find(each)}
                found |= {_quoted(each) for each in strings if len(each) < MIN_ECHO_CHARS} & self._erased
            if found := {text for text in found if len(text.strip("* ")) >= MIN_CHOSEN_CHARS and is_echo(seq, text)}:
                self.texts |= found
                self.within.add(seq)

    def _telling_words(self, digests: set[int]) -> set[str]:
        """Those that only the erased events have."""
        staying = (event for event in self._staying if event.seq not in digests)
        return _words(_said_in(self._chosen)) - _words(_said_in(staying))


def _said_in(events: Iterable[Event]) -> Iterator[str]:
    return (text for event in events for name in _CONTENT_FIELDS for text in strings_in(event.data.get(name)))


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text.casefold())}


def _is_summary(event: Event) -> bool:
    return event.data.get("role") == "summary" or (event.kind == "compaction" and bool(event.data.get("summary")))


def _is_title(event: Event) -> bool:
    """One that a model wrote. The user's own is overwritten only where it repeats the text."""
    is_written = "title" in event.data and event.data.get("type") != "custom-title"
    return (
        event.kind == "other" and "logged" not in event.data and (is_written or event.data.get("type") in _TITLE_TYPES)
    )


def _is_recap(record: Record) -> bool:
    return isinstance(record.value, dict) and record.value.get("subtype") == "away_summary"
