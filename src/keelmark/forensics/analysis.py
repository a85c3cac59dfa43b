"""One session's flows, flags, incidents, risk and graph. Each is worked out when it is first asked for."""

from __future__ import annotations

from functools import cached_property

from keelmark.forensics.documents import Document
from keelmark.forensics.graph import Graph, build_graph
from keelmark.forensics.judge.incidents import find_incidents
from keelmark.forensics.judge.leaks import Leaks, secrets_sent
from keelmark.forensics.results import Incident, Risk, level_of, worst
from keelmark.forensics.tracing import TracedSession
from keelmark.forensics.values import Value

_INCIDENT_POINTS = {"high": 70, "medium": 40, "low": 15}
_FLAG_POINTS = {"high": 30, "medium": 8, "low": 2}


class Analysis(TracedSession):
    """A traced session, with what the judge makes of its flows."""

    @cached_property
    def incidents(self) -> list[Incident]:
        return find_incidents(self, self._leaks)

    @cached_property
    def risk(self) -> Risk:
        """Only a high incident makes the level high. Each rule counts once, however often it matches."""
        points = sum(_INCIDENT_POINTS[incident.severity] for incident in self.incidents)
        points += sum({flag.rule: _FLAG_POINTS[flag.severity] for flag in self.flags}.values())
        score = min(points, 100 if worst(incident.severity for incident in self.incidents) == "high" else 69)
        return Risk(score, level_of(score), len(self.incidents), len(self.flags))

    @cached_property
    def graph(self) -> Graph:
        """The graph takes in the sub-agents that were recorded as sessions of their own."""
        family = self.family()
        for member in family:
            member.trace_all()
        return build_graph(family, [incident for member in family for incident in member.incidents])

    def family(self) -> list[Analysis]:
        """This session, then the sessions of its sub-agents and of theirs."""
        return [member for member in self.links.family() if isinstance(member, Analysis)]

    @cached_property
    def _leaks(self) -> Leaks:
        found = ((call.order, dict(secrets_sent(self, call, values))) for call, values in self.values)
        return {order: secrets for order, secrets in found if secrets}

    def _all_values(self) -> list[tuple[Document, list[Value]]]:
        return [(call, [*values, *self._leaks.get(call.order, ())]) for call, values in self.values]
