"""Puts a planned erasure into words that a person can check: the session, each match, and the incidents it takes."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from keelmark.forensics.analysis import Analysis
from keelmark.index.evidence import Evidence
from keelmark.index.phrases import describe_event, one_line, session_name
from keelmark.proof.record import Record
from keelmark.proof.seqs import Seqs
from keelmark.sources.events import Event, Json
from keelmark.store.erasure.outcome import Outcome
from keelmark.store.erasure.plan import Plan, masker_for
from keelmark.store.erasure.selection import strings_of
from keelmark.store.masking.masker import Masker
from keelmark.store.masking.survey import stored_payload

CONTEXT_BYTES = 32  # On each side of a match.
TEXT_CHARS = 100
_LONGER_REST = re.compile(rb"[\w.@+\x80-\xff-]{0,60}")

Analyse = Callable[[], Analysis]


def describe(plan: Plan, evidence: Evidence, analyse: Analyse) -> Json:
    """Secrets are masked. For a session that loses nothing, there are only the longer values."""
    longer = {"longer_values": _longer_values(plan, evidence.masker) if plan.wider else []}
    if not plan:
        return longer
    analysis, going = analyse(), plan.whole | plan.masked
    incidents = [
        {"severity": each.severity, "title": each.title, "time": each.time}
        for each in analysis.incidents
        if not going.isdisjoint(each.cited().get(evidence.id, ()))
    ]
    events = []
    for event in analysis.events if plan.request.scope in ("events", "copies") else ():
        if not plan.whole.isdisjoint(event.records) and _is_worth_listing(event, plan):
            label, text = describe_event(event)
            events.append({"seq": event.seq, "kind": label, "text": one_line(evidence.mask(text), TEXT_CHARS)})
    return longer | {
        "id": evidence.id,
        "name": one_line(evidence.mask(session_name(analysis.events)), TEXT_CHARS),
        "seqs": str(Seqs.of(going)),
        "events": events,
        "matches": _matches(plan, evidence.masker),
        "quoted_by": plan.quoting,
        "incidents": incidents,
    }


def _is_worth_listing(event: Event, plan: Plan) -> bool:
    """A client's own rows that a fork copied would hide the conversation."""
    return event.kind != "other" or "title" in event.data or plan.request.scope == "events"


def _records_at(plan: Plan, seqs: Iterable[int]) -> Iterator[Record]:
    wanted = set(seqs)
    return (Record(line, seq) for seq, line in enumerate(plan.session.lines() if wanted else ()) if seq in wanted)


def _texts(record: Record, masker: Masker) -> list[bytes]:
    """Those that have a match. A match in no one string, such as a number, is shown as it is stored."""
    strings = [each.encode("utf-8", "surrogatepass") for each in dict.fromkeys(strings_of(record))]
    stored = [stored_payload(record), json.dumps(record.meta).encode()]
    return list(filter(masker.spans, strings)) or list(filter(masker.spans, stored))


def _without_secrets(text: bytes, secrets: Masker) -> bytes:
    masked = bytearray(text)
    for start, end, _ in secrets.spans(text):
        masked[start:end] = b"*" * (end - start)
    return bytes(masked)


def _words(text: bytes) -> str:
    return re.sub(r"\s+", " ", text.decode(errors="ignore"))


def _in_context(text: bytes, start: int, end: int) -> tuple[str, str, str]:
    before, after = text[max(0, start - CONTEXT_BYTES) : start], text[end : end + CONTEXT_BYTES]
    return _words(before).lstrip(), one_line(_words(text[start:end]), TEXT_CHARS), _words(after).rstrip()


def _matches(plan: Plan, secrets: Masker) -> list[Json]:
    """Each context once. Those that show a new spelling or neighbour come first."""
    if not (plan.survey and plan.copies):
        return []
    found: dict[tuple[str, str, str], set[int]] = {}
    for record in _records_at(plan, plan.copies.wanted):
        for text in _texts(record, plan.survey.masker):
            shown, done = _without_secrets(text, secrets), 0
            for start, end, _ in plan.survey.masker.spans(text):
                if end > done:
                    found.setdefault(_in_context(shown, start, end), set()).add(plan.copies.wanted[record.seq])
                    done = end
    seen: Counter[tuple[str, str, str]] = Counter()
    ranked = []
    for (before, match, after), seqs in found.items():
        seen[word := (before[-1:], match, after[:1])] += 1
        ranked.append((seen[word], {"before": before, "text": match, "after": after, "seqs": str(Seqs.of(seqs))}))
    return [match for _, match in sorted(ranked, key=lambda each: each[0])]


def _longer_values(plan: Plan, secrets: Masker) -> list[str]:
    assert plan.wider
    whole, found = masker_for(plan.request.values, whole=True), set()
    for record in _records_at(plan, plan.wider.spans):
        for text in _texts(record, plan.wider.masker):
            left = set(plan.wider.masker.spans(text)) - set(whole.spans(text))
            shown = _without_secrets(text, secrets) if left else b""
            for start, end, _ in left:
                before, after = shown[max(0, start - 60) : start][::-1], shown[end : end + 60]
                back, on = (rest.end() if (rest := _LONGER_REST.match(each)) else 0 for each in (before, after))
                found.add(_words(shown[start - back : end + on]).strip(".-"))
    return sorted(found)


def without_values(outcomes: Sequence[Outcome], values: Sequence[str]) -> list[Outcome]:
    """For values that the user kept off the screen."""
    masker = masker_for(values, whole=False)
    hidden = []
    for outcome in outcomes:
        details = {
            name: each if name in ("id", "seqs") else masker.value(each) for name, each in outcome.details.items()
        }
        for match in details.get("matches", ()):
            match["text"] = "*" * len(match["text"])  # It may be the value in another spelling, or its start.
        hidden.append(outcome._replace(details=details))
    return hidden


def longer_values(outcomes: Iterable[Outcome]) -> list[Json]:
    """Those that are left, each with the number of sessions that have it."""
    counts = Counter(text for outcome in outcomes for text in outcome.details.get("longer_values", ()))
    return [{"text": text, "sessions": count} for text, count in counts.most_common()]
