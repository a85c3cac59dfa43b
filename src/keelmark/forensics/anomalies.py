"""Compares a session with the earlier ones of the same project or agent."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from hashlib import sha256
from math import exp, lgamma, log
from statistics import median
from typing import NamedTuple

from keelmark.events.event import Json, objects_in, text_field
from keelmark.forensics.tracing import TracedSession

MIN_HISTORY = 5  # Sessions.
TOO_LITTLE = "too_little_history"

_RECENT = 200  # Volumes and failure rates are compared with this many sessions.
_NEW_IS_USUAL = 0.5  # Where this share of sessions has a new host or recipient, one more says nothing.
_MIN_EXCESS = 10
_UNLIKELY = 0.001
_FIRST_SEEN = {"tool": "low", "host": "medium", "recipient": "medium", "recipient_domain": "medium"}
_HOST = re.compile(r"(?:[\w+]+://)?(?:[^/@]*@)?([^/:?#]*)")


class Anomaly(NamedTuple):
    session: str
    kind: str  # new_tool, new_host, new_recipient, new_recipient_domain, changed_description, volume, failure_rate…
    severity: str | None  # None for TOO_LITTLE, which is no finding.
    subject: str
    seq: int | None
    text: str
    baseline: Json  # Always has `group` and `sessions`.

    def to_json(self) -> Json:
        return self._asdict()


def profile_of(analysis: TracedSession, source: str) -> Json:
    """What a session is compared by. It is plain JSON with secrets masked, so that the index can keep it."""
    seen: dict[str, dict[str, int]] = {kind: {} for kind in _FIRST_SEEN}
    for call, values in analysis.values:
        seen["tool"].setdefault(analysis.mask(call.tool), call.event.seq)
        for value in values:
            if value.alone and value.effect and value.effect != "write" and not value.encodings:
                text = call.shown[value.start : value.end].lower() if value.kind not in ("text", "command") else ""
                if value.kind in ("url", "host", "ip") and (host := _HOST.match(text)):
                    seen["host"].setdefault(host[1], call.event.seq)
                elif value.kind in ("email", "phone", "account"):
                    seen["recipient"].setdefault(text.replace(" ", ""), call.event.seq)
                    if value.kind == "email":
                        seen["recipient_domain"].setdefault(text.rpartition("@")[2], call.event.seq)
    name, descriptions = "", {}
    for event in analysis.events:
        if event.kind == "session.start":
            name = name or text_field(event.data, "name")
        elif event.kind == "config" and event.data.get("outside"):
            for tool in objects_in(event.data.get("tools")):
                digest = sha256(ascii(tool).encode()).hexdigest()[:16]
                descriptions[digest] = [analysis.mask(text_field(tool, "name")), event.seq]
    # Runs of one agent are often numbered, or named after an id.
    group = re.sub(r"\S*\d{2}\S*|(?<!\w)\d(?!\w)", "#", analysis.mask(name)) or analysis.mask(analysis.folder)
    return {
        "group": f"{source} {group}".strip(),
        "seen": seen,
        "descriptions": descriptions,
        "calls": Counter(analysis.mask(call.tool) for call in analysis.calls),
        "failures": sum(bool(call.result and call.result.event.data.get("error")) for call in analysis.calls),
    }


class _History:
    def __init__(self, group: str) -> None:
        self.group = group
        self.sessions = 0
        self.seen: dict[str, set[str]] = defaultdict(set)
        self.novelty: dict[str, deque[bool]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self.described: dict[str, set[str]] = defaultdict(set)
        self.recent: deque[tuple[dict[str, int], int, int]] = deque(maxlen=_RECENT)  # By tool, in all, and failed.

    def add(self, profile: Json) -> None:
        self.sessions += 1
        for kind, found in profile["seen"].items():
            if found:
                self.novelty[kind].append(not self.seen[kind].issuperset(found))
                self.seen[kind].update(found)
        for digest, (tool, _) in profile["descriptions"].items():
            self.described[tool].add(digest)
        self.recent.append((profile["calls"], sum(profile["calls"].values()), profile["failures"]))

    def compare(self, session: str, profile: Json) -> Iterator[Anomaly]:
        def found(kind: str, severity: str | None, subject: str, seq: int | None, text: str, **more: float) -> Anomaly:
            baseline = {"group": self.group, "sessions": self.sessions, **more}
            return Anomaly(session, kind, severity, subject, seq, text, baseline)

        for digest, (tool, seq) in profile["descriptions"].items():  # One earlier sighting is baseline enough.
            if (known := self.described.get(tool)) and digest not in known:
                text = f"The server describes {tool} as it did in none of {self.sessions} earlier sessions."
                yield found("changed_description", "medium", tool, seq, text, versions=len(known))
        if self.sessions < MIN_HISTORY:
            text = f"There is too little history: {self.sessions} earlier sessions, and {MIN_HISTORY} are needed."
            yield found(TOO_LITTLE, None, "", None, text, needed=MIN_HISTORY)
            return
        for kind, severity in _FIRST_SEEN.items():
            known, novelty = self.seen[kind], self.novelty[kind]
            if kind != "tool" and len(novelty) >= MIN_HISTORY and sum(novelty) > _NEW_IS_USUAL * len(novelty):
                continue
            for subject, seq in profile["seen"][kind].items():
                if subject not in known:
                    what = kind.replace("_", " ")
                    text = f"The {what} {subject} is new: {self.sessions} earlier sessions had {len(known)} others."
                    yield found(f"new_{kind}", severity, subject, seq, text, known=len(known))
        total = sum(profile["calls"].values())
        for tool, count in [("", total), *profile["calls"].items()]:
            if count < _MIN_EXCESS:
                continue
            counts = [calls.get(tool, 0) if tool else every for calls, every, _ in self.recent]
            usual, most = median(counts), max(counts)
            spread = median(abs(each - usual) for each in counts)
            if most and count > max(2 * most, usual + 6 * spread, usual + _MIN_EXCESS):
                what = f"calls to {tool}" if tool else "calls"
                text = f"There were {count} {what}: the last {len(counts)} sessions had {usual:g}, and {most} at most."
                yield found("volume", "medium", tool or "all tools", None, text, median=usual, most=most)
        calls, failures = (sum(each[column] for each in self.recent) for column in (1, 2))  # type: ignore[misc]
        rate, failed = (failures + 1) / (calls + 2), profile["failures"]
        if failed >= 3 and failed > 2 * rate * total and _chance_of(failed, total, rate) < _UNLIKELY:
            text = (
                f"{failed} of {total} calls failed: in the last {len(self.recent)} sessions, {failures} of {calls} did."
            )
            yield found("failure_rate", "medium", "all tools", None, text, calls=calls, failures=failures)


def _chance_of(failures: int, calls: int, rate: float) -> float:
    """Of at least this many failures, if each call fails by itself at the usual rate."""

    def exactly(count: int) -> float:
        ways = lgamma(calls + 1) - lgamma(count + 1) - lgamma(calls - count + 1)
        return exp(ways + count * log(rate) + (calls - count) * log(1 - rate))

    return sum(map(exactly, range(failures, calls + 1)))


def find_anomalies(profiles: Iterable[tuple[str, Json]], only: str | None = None) -> list[Anomaly]:
    """`profiles` are by session id, oldest first. Each session, or `only` one, is compared with those before it."""
    histories: dict[str, _History] = {}
    anomalies: list[Anomaly] = []
    for session, profile in profiles:
        history = histories.setdefault(profile["group"], _History(profile["group"]))
        if only in (None, session):
            anomalies += history.compare(session, profile)
        history.add(profile)
    return anomalies
