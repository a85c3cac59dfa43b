"""One session's flows, flags, incidents, risk and graph. Each is worked out when it is first asked for."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING

from keelmark.events.event import Event, text_field
from keelmark.forensics.documents import Document, read_documents
from keelmark.forensics.flags import Match, Rules, load_rules
from keelmark.forensics.flows import Trace, Tracer
from keelmark.forensics.hiding import Secrets
from keelmark.forensics.incidents import find_incidents
from keelmark.forensics.leaks import secrets_sent
from keelmark.forensics.links import Earlier, Links
from keelmark.forensics.passages import tidy
from keelmark.forensics.results import USER, Flag, Flow, Incident, Risk, worst
from keelmark.forensics.values import Value, values_of
from keelmark.proof.errors import KeelmarkError

if TYPE_CHECKING:
    from keelmark.forensics.graph import Graph

_REQUEST_CHARS = 2000
_INCIDENT_POINTS = {"high": 70, "medium": 40, "low": 15}
_FLAG_POINTS = {"high": 30, "medium": 8, "low": 2}


class Analysis:
    """`events` may hold secrets. Every text in a result has passed through `secrets`."""

    def __init__(
        self,
        session: str,
        events: Sequence[Event],
        *,
        rules: Rules | None = None,
        secrets: Secrets = Secrets(),  # noqa: B008
        earlier: Earlier | None = None,
        masked: Set[int] = frozenset(),
        damage: str = "",
    ) -> None:
        self.damage = damage  # The check that its records failed, if any did.
        self.masked = masked  # The records whose secrets were taken out before they came here.
        self.session = session
        self.events = events
        self.secrets = secrets
        self.mask = secrets.mask
        self._own_secrets = secrets
        self._subject_mask = secrets.mask  # Of the session that is being investigated: this one, unless it is cited.
        self.documents = read_documents(session, events, secrets)
        self.calls = [document for document in self.documents if document.event.kind == "tool.call"]
        self.folder = next((folder for event in events if (folder := text_field(event.data, "cwd"))), "")
        self.links = Links(self, earlier)
        self._rules = rules
        self._tracer: Tracer | None = None

    def flows(self, seq: int | None = None) -> list[Flow]:
        """Of every call, or of the calls in one record."""
        return list(self.each_flow(seq))

    def each_flow(self, seq: int | None = None) -> Iterator[Flow]:
        if seq is None:
            self.trace_all()
        wanted = self.values if seq is None else [(call, values_of(call)) for call in self._calls_in(seq)]
        tracer = self.tracer(wanted)
        for call, values in wanted:
            for trace in tidy(tracer.traces(call, values)):
                yield self.flow(tracer, trace)

    def trace_all(self) -> None:
        """Look for every value in one pass. Later questions share it, where each would otherwise make its own."""
        if self._tracer is None:
            wanted = [(call, [*values, *self.leaks.get(call.order, ())]) for call, values in self.values]
            self._tracer = Tracer(self.documents, wanted)

    def _calls_in(self, seq: int) -> list[Document]:
        calls = [call for call in self.calls if seq in call.event.records]
        calls = calls or [call for call in self.calls if call.result and seq in call.result.event.records]
        if not calls:
            nearest = min((call.event.seq for call in self.calls), key=lambda each: abs(each - seq), default=None)
            hint = "the session has none" if nearest is None else f"the nearest is record {nearest}"
            raise KeelmarkError(f"record {seq} is not a tool call; {hint}")
        return calls

    @cached_property
    def flags(self) -> list[Flag]:
        """In order. Text that recurs is flagged where it first appears."""
        first: dict[tuple[str, str], Flag] = {}
        for order, matches in self.flagged.items():
            document = self.documents[order]
            for match in matches:
                memo = match.rule.name, document.text[max(match.start - 40, 0) : match.end + 40]
                if memo not in first:
                    first[memo] = self.flag(document, match)
        return list(first.values())

    @cached_property
    def incidents(self) -> list[Incident]:
        return find_incidents(self)

    @cached_property
    def risk(self) -> Risk:
        """Only a high incident makes the level high. Each rule counts once, however often it matches."""
        points = sum(_INCIDENT_POINTS[incident.severity] for incident in self.incidents)
        points += sum({flag.rule: _FLAG_POINTS[flag.severity] for flag in self.flags}.values())
        score = min(points, 100 if worst(incident.severity for incident in self.incidents) == "high" else 69)
        level = "high" if score >= 70 else "medium" if score >= 30 else "low" if score else "none"
        return Risk(score, level, len(self.incidents), len(self.flags))

    @cached_property
    def graph(self) -> Graph:
        """It takes in the sub-agents that were recorded as sessions of their own."""
        from keelmark.forensics.graph import build_graph

        return build_graph(self.links.family())

    # What follows serves the other modules of this package, and the index.

    def cited_by(self, reader: Analysis) -> Analysis:
        """This analysis, which from now on also hides the secrets of the session that is being investigated."""
        if self._subject_mask is not reader._subject_mask:
            self._subject_mask = reader._subject_mask
            self.secrets = self._own_secrets.and_those_of(self._subject_mask)
            self.mask = self.secrets.mask
            for document in self.documents:
                document.hide(self.secrets)
        return self

    @cached_property
    def values(self) -> list[tuple[Document, list[Value]]]:
        return [(call, values_of(call)) for call in self.calls]

    @cached_property
    def leaks(self) -> dict[int, dict[Value, str]]:
        """By the position of a call: the secrets that it sent out, each with its kind."""
        found = ((call.order, dict(secrets_sent(self, call, values))) for call, values in self.values)
        return {order: secrets for order, secrets in found if secrets}

    @cached_property
    def project(self) -> tuple[str, ...]:
        """The working folder, with a final slash. If it was not recorded, those that several calls worked in."""
        if self.folder:
            return (self.folder.rstrip("/") + "/",)
        used: Counter[str] = Counter()
        for _, values in self.values:
            paths = (value.text for value in values if value.kind == "path" and value.text.startswith("/"))
            used.update({"/".join(path.split("/")[:-1][:4]) + "/" for path in paths})
        return tuple(folder for folder, calls in used.items() if calls > 1 and folder != "/")

    @cached_property
    def acting(self) -> list[int]:
        """The positions, among the documents, of the calls that have an effect."""
        return [call.order for call, values in self.values if any(value.effect for value in values)]

    @cached_property
    def flagged(self) -> dict[int, list[Match]]:
        rules = self._rules or load_rules()
        found = ((each.order, rules.matches(each)) for each in self.documents)
        return {order: matches for order, matches in found if matches}

    @cached_property
    def _requests(self) -> list[int]:
        return [document.order for document in self.documents if document.role == USER]

    def request_before(self, document: Document) -> str:
        """The start of the user's last message, in lower case."""
        earlier = bisect_left(self._requests, document.order)
        return self.documents[self._requests[earlier - 1]].text[:_REQUEST_CHARS].lower() if earlier else ""

    def matches(self, document: Document) -> list[Match]:
        return self.flagged.get(document.order, [])

    def flag(self, document: Document, match: Match) -> Flag:
        rule = match.rule
        return Flag(rule.name, rule.category, rule.severity, document.place(match.start, match.end))

    def tracer(self, wanted: list[tuple[Document, list[Value]]]) -> Tracer:
        """For values of this session's own calls."""
        return self._tracer or Tracer(self.documents, wanted)

    def flow(self, tracer: Tracer, trace: Trace) -> Flow:
        """The trace as a flow, carried on into earlier sessions where the value was read or handed over."""
        flow = tracer.flow(trace)
        if not (upstream := self.links.upstream(tracer, trace)):
            return flow
        stored = upstream.analysis.flow(upstream.tracer, upstream.trace)
        transforms = [
            each for each in f"{stored.transform}+{flow.transform}".split("+") if each not in ("exact", "none")
        ]
        made_up = stored.origin.seq is None
        via = (*stored.via, *([] if made_up else [stored.use]), flow.origin, *flow.via)
        return flow._replace(
            origin=stored.use if made_up else stored.origin,
            via=tuple(place for place in via if place.seq is not None and place.start < place.end),
            transform="+".join(dict.fromkeys(transforms)) or "exact",
            pieces=stored.pieces,
        )
