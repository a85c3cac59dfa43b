"""All that is known of a session at one moment, and the answers that the page gets from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from keelmark.catalogue.phrases import one_line, session_name
from keelmark.events.event import Event, Json, text_field
from keelmark.forensics.analysis import Analysis
from keelmark.forensics.results import Place, rank
from keelmark.session.evidence import Evidence
from keelmark.session.unread import Unread
from keelmark.verify.anchor_report import since_when
from keelmark.verify.render import three_answers
from keelmark.verify.result import GRADES, Result
from keelmark.verify.wording import LIMITS_NOTICE
from keelmark.web.conversation import Conversation
from keelmark.web.rows import brief

LONG_RECORDS = 2000  # A shorter session is read so quickly that a change to it is published in one step.
NAME_CHARS = 200
STRIP_BUCKETS = 240
MAX_LISTED = 200  # Of incidents, flags, gaps and so on, in the side panel. All are marked in their rows.
MAX_MARKED_CHARS = 2000


@dataclass
class Reading:
    """The masked events of one version of a ledger, or of its opening."""

    evidence: Evidence
    events: list[Event]
    is_whole: bool
    unread: Sequence[Unread] = ()  # Known once it is whole.
    _conversations: dict[bool, Conversation] = field(default_factory=dict)

    @cached_property
    def records(self) -> int:
        """How many the events go up to."""
        return max((max(event.records) for event in self.events), default=-1) + 1

    @property
    def is_long(self) -> bool:
        """Whole, and too long to wait for while it is read again."""
        return self.is_whole and self.records > LONG_RECORDS

    def conversation(self, everything: bool) -> Conversation:
        if everything not in self._conversations:
            self._conversations[everything] = Conversation(self.events, everything=everything)
        return self._conversations[everything]

    @cached_property
    def facts(self) -> Json:
        times = [event.time for event in self.events if event.kind not in ("other", "gap")]

        def first(name: str) -> str:
            own = (event.data for event in self.events if event.kind != "other" and "agent" not in event.data)
            return one_line(next(filter(None, (text_field(data, name) for data in own)), ""), NAME_CHARS)

        return {
            "id": self.evidence.id,
            "source": self.evidence.source,
            "name": one_line(session_name(self.events), NAME_CHARS),
            "project": first("cwd"),
            "model": first("model"),
            "started": min(times, default=None),
            "active": max(times, default=None),
            "calls": sum(event.kind == "tool.call" for event in self.events),
        }


@dataclass
class Snapshot:
    """Once published, it never changes. `analysis` has its incidents and flags worked out."""

    version: str = ""
    reading: Reading | None = None
    result: Result | None = None
    analysis: Analysis | None = None
    analysed_records: int = 0
    is_analysis_behind: bool = False  # That of a long session follows its reading.
    error: str = ""
    erased: bool = False  # The page must drop what it has, though the whole is not read again yet.
    _sheets: dict[bool, Sheet] = field(default_factory=dict, init=False)

    @property
    def is_worth_serving(self) -> bool:
        """While more is being read. A short session's next version is worth the wait."""
        return bool(self.reading and (self.reading.is_long or not self.reading.is_whole))

    def sheet(self, everything: bool) -> Sheet:
        if everything not in self._sheets:
            conversation = self.reading.conversation(everything) if self.reading else Conversation([])
            self._sheets[everything] = Sheet(conversation, self)
        return self._sheets[everything]

    def to_json(self, everything: bool) -> Json:
        reading, sheet = self.reading, self.sheet(everything)
        return {
            "version": self.version,
            "error": self.error,
            "facts": reading.facts if reading else None,
            "whole": bool(reading and reading.is_whole),
            "erased": self.erased,
            "damage": reading.evidence.damage if reading else "",
            "unread": [each.to_json() for each in reading.unread[:MAX_LISTED]] if reading else [],
            "rows": len(sheet.conversation.rows),
            "strip": sheet.strip,
            "anchored_rows": sheet.anchored_rows,
            "verdict": None if self.result is None else _verdict(self.result, reading),
            "findings": _findings(self.analysis) if self.analysis else None,
            "analysed_up_to": self.analysed_records - 1 if self.is_analysis_behind else None,
        }


def _verdict(result: Result, reading: Reading | None) -> Json:
    shown = result.to_json()
    lists = {name: value for name, value in shown.items() if isinstance(value, list)}
    shown |= {name: value[:MAX_LISTED] for name, value in lists.items()}
    for name in ("gaps", "pending", "blind_spots"):  # They can quote a record.
        shown[name] = reading.evidence.mask(shown[name]) if reading else []
    counts = {name: len(value) for name, value in lists.items()}
    answers = [dict(zip(("question", "tone", "answer"), each)) for each in _answers(result)]
    wording = {"failure": result.failure, "answers": answers, "grades": GRADES, "notice": LIMITS_NOTICE}
    return shown | wording | {"counts": counts}


def _answers(result: Result) -> Iterator[tuple[str, str, str]]:
    intact, complete, vouched = (answer[0].upper() + answer[1:] for answer in three_answers(result))
    if not result.intact:
        yield "Intact?", "bad", f"{intact}: {result.failure}."
        yield "Complete?", "warn", f"{complete}."
        yield "Vouched for?", "bad", f"{vouched}."
        return
    yield "Intact?", "good", f"{intact}."
    yield "Complete?", "good" if result.complete else "bad" if result.gaps else "warn", f"{complete}."
    signed = any(check.ok for check in result.checks if check.name == "signer")
    tone = "good" if signed else "bad" if result.verdict == "rejected" else "warn"
    yield "Vouched for?", tone, f"{vouched}. {since_when(result)}"


def _findings(analysis: Analysis) -> Json:
    flags = sorted(analysis.flags, key=lambda flag: -rank(flag.severity))
    return {
        "risk": analysis.risk.to_json(),
        "incidents": [incident.to_json() for incident in analysis.incidents[:MAX_LISTED]],
        "flags": [flag.to_json() for flag in flags[:MAX_LISTED]],
    }


class Sheet:
    """A conversation with what the verifier and the analysis found written beside its rows."""

    def __init__(self, conversation: Conversation, snapshot: Snapshot) -> None:
        self.conversation = conversation
        self.notes: dict[int, list[Json]] = defaultdict(list)
        self.anchored_rows = 0  # How many rows, from the top, rest only on anchored records.
        if snapshot.reading and snapshot.reading.is_whole and snapshot.result is not None:
            self._note_verdict(snapshot.result, snapshot.reading.evidence)
        if snapshot.analysis:
            self._note_analysis(snapshot.analysis)

    def _note_verdict(self, result: Result, evidence: Evidence) -> None:
        for kind, findings in (("gap", result.gaps), ("pending", result.pending)):
            for finding in findings:
                index = None if finding.seq is None else self.conversation.find(finding.seq, finding.call_id)
                if index is not None and self.conversation.rows[index].style != "gap":
                    self.notes[index].append({"kind": kind, "text": evidence.mask(finding.reason)[:500]})
        if anchored := result.anchored_records:
            rows = self.conversation.rows
            later = (index for index, row in enumerate(rows) if row.records[-1] >= anchored)
            self.anchored_rows = next(later, len(rows))
            text = f"Anchored up to here. {since_when(result)}"
            self.notes[self.anchored_rows - 1].append({"kind": "anchor", "text": text})

    def _note_analysis(self, analysis: Analysis) -> None:
        def note(place: Place, kind: str, severity: str, text: str) -> None:
            if place.session == analysis.session and place.seq is not None:
                index = self.conversation.find(place.seq, place.call_id, place.kind)
                entry = {"kind": kind, "severity": severity, "text": text, "value": place.text[:MAX_MARKED_CHARS]}
                if index is not None and entry not in self.notes[index]:
                    self.notes[index].append(entry)

        for number, incident in enumerate(analysis.incidents, 1):
            for flow in incident.flows:
                for origin in flow.pieces or [flow.origin]:
                    note(origin, "origin", incident.severity, f"Origin of incident {number}")
                note(flow.use, "use", incident.severity, f"Incident {number}")
        for flag in analysis.flags:
            note(flag.place, "flag", flag.severity, flag.rule)

    def rows(self, start: int, count: int) -> list[Json]:
        return [self._row(index) for index in range(start, min(start + count, len(self.conversation.rows)))]

    def _row(self, index: int) -> Json:
        notes = self.notes.get(index, [])[:MAX_LISTED]
        marked = next((note["value"] for note in notes if note["kind"] in ("origin", "flag")), "")
        rows = self.conversation.rows
        new_day = index > 0 and rows[index].event.time[:10] != rows[index - 1].event.time[:10]
        return brief(rows[index], marked) | {"ref": self.conversation.ref(index), "notes": notes, "new_day": new_day}

    def notable(self, index: int) -> str:
        """The most important thing about a row, or an empty string."""
        row, kinds = self.conversation.rows[index], {note["kind"] for note in self.notes.get(index, ())}
        if kinds & {"origin", "use"}:
            return "incident"
        if "gap" in kinds or row.event.kind == "gap":
            return "gap"
        return "flag" if "flag" in kinds else ""

    @cached_property
    def strip(self) -> list[Json]:
        """The whole session in equal parts: how many rows of each style each has, and its first notable row."""
        rows = self.conversation.rows
        parts = min(len(rows), STRIP_BUCKETS)
        buckets: list[Json] = [{} for _ in range(parts)]
        for index, row in enumerate(rows):
            bucket, style = buckets[index * parts // len(rows)], "failed" if row.failed else row.style
            bucket[style] = bucket.get(style, 0) + 1
            if (style == "gap" or index in self.notes) and (mark := self.notable(index)):
                bucket.setdefault("marks", {}).setdefault(mark, index)
        return buckets
