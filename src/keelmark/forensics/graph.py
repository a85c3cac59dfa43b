"""The responsibility graph: who passed what to whom, and who acted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise

from keelmark.events.event import Json, text_field
from keelmark.forensics.actions import effect_of
from keelmark.forensics.results import AGENT, DESCRIPTION, MODEL, RESULT, SUMMARY, Flow, Incident, Place, worst
from keelmark.forensics.tracing import TracedSession
from keelmark.verify.wording import printable

MAX_EXAMPLES = 5  # Values and records named on one edge.

_SHAPES = {
    "agent": "box",
    "tool": "ellipse",
    "description": "note",
    "user": "house",
    "system": "note",
    "unhooked": "note",
}
_COLOURS = {"high": "red", "medium": "darkorange", "low": "goldenrod"}


@dataclass
class Node:
    id: str
    kind: str  # user, system, agent, tool or description.
    label: str
    session: str


@dataclass
class Edge:
    """`kind` is "passed" for values, "acted" for calls with an effect, or "read" for calls without."""

    source: str
    target: str
    kind: str
    count: int = 0
    values: list[str] = field(default_factory=list)
    seqs: list[int] = field(default_factory=list)
    severity: str | None = None  # Of the worst incident that runs along it.


@dataclass
class Graph:
    session: str
    nodes: list[Node]
    edges: list[Edge]

    def to_json(self) -> Json:
        return asdict(self)

    def to_dot(self) -> str:
        lines = ["digraph responsibility {", "  rankdir=LR;"]
        lines += [f"  {node.id} [label={_dot(node.label)}, shape={_SHAPES[node.kind]}];" for node in self.nodes]
        for edge in self.edges:
            label = _dot(f"{edge.kind} {edge.count}", *(value[:40] for value in edge.values[:3]))
            style = {"passed": "solid", "acted": "bold", "read": "dotted"}[edge.kind]
            colour = _COLOURS.get(edge.severity or "", "black")
            lines.append(f"  {edge.source} -> {edge.target} [label={label}, style={style}, color={colour}];")
        return "\n".join([*lines, "}"]) + "\n"


def _dot(*lines: str) -> str:
    escaped = (printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


class _Builder:
    def __init__(self, session: str, names: dict[str, str]) -> None:
        self.session = session
        self._names = names  # Of the sessions' own agents.
        self.nodes: dict[tuple[str, str, str], Node] = {}
        self.edges: dict[tuple[str, str, str], Edge] = {}
        self._counted: set[tuple[str, str, str]] = set()

    def node(self, kind: str, name: str, session: str) -> str:
        if (kind, name, session) not in self.nodes:
            label = {
                "agent": f"agent {name or self._names.get(session, '')}".strip(),
                "description": f"description of {name}" if name else "server instructions",
                "system": "system prompt",
                "unhooked": "message that no hook saw",
            }.get(kind, name or kind)
            label += "" if session == self.session else f" (session {session[:8]}…{session[-4:]})"
            self.nodes[kind, name, session] = Node(f"n{len(self.nodes)}", kind, label, session)
        return self.nodes[kind, name, session].id

    def edge(self, source: str, target: str, kind: str) -> Edge:
        return self.edges.setdefault((source, target, kind), Edge(source, target, kind))

    def call(self, place: Place) -> Edge:
        agent, tool = self.node("agent", place.agent, place.session), self.node("tool", place.tool or "", place.session)
        return self.edge(agent, tool, "acted" if effect_of(place.tool or "") else "read")

    def holders(self, place: Place) -> list[str]:
        """Who wrote the text at a place, then who read it."""
        agent = self.node("agent", place.agent, place.session)
        if place.role in (MODEL, SUMMARY) or place.kind in ("tool.call", "llm.response"):
            return [agent]
        if place.role == AGENT and not place.tool:
            return [agent]
        kind = {RESULT: "tool", AGENT: "tool", DESCRIPTION: "description"}.get(place.role, place.role)
        return [self.node(kind, place.tool or "", place.session), agent]

    def follow(self, flow: Flow, severity: str | None) -> None:
        holders = self.holders(flow.origin) if flow.origin.seq is not None else []
        for before, place in pairwise([flow.origin, *flow.via]):
            if before.session != place.session and before.kind == "tool.call":  # A file or a memory lies between.
                holders.append(self.node("tool", before.tool or "", before.session))
            holders += self.holders(place) if place.role == RESULT else self.holders(place)[-1:]
        holders.append(self.node("agent", flow.use.agent, flow.use.session))
        for source, target in pairwise(holders):
            if source != target:
                edge = self.edge(source, target, "passed")
                if (source, target, flow.value) not in self._counted:
                    self._counted.add((source, target, flow.value))
                    edge.count += 1
                    _note(edge, flow.value, flow.use.seq)
                edge.severity = worst(filter(None, [edge.severity, severity]))
        if severity:
            edge = self.call(flow.use)
            _note(edge, flow.value, flow.use.seq)
            edge.severity = worst(filter(None, [edge.severity, severity]))


def _note(edge: Edge, value: str, seq: int | None) -> None:
    value = " ".join(value[:200].split())
    if value and len(edge.values) < MAX_EXAMPLES and value not in edge.values:
        edge.values.append(value)
    if seq is not None and len(edge.seqs) < MAX_EXAMPLES and seq not in edge.seqs:
        edge.seqs.append(seq)


def _name_of(analysis: TracedSession) -> str:
    starts = (text_field(event.data, "name") for event in analysis.events if event.kind == "session.start")
    return analysis.mask(next(starts, ""))[:60]


def build_graph(family: Sequence[TracedSession], incidents: list[Incident]) -> Graph:
    """`family` is a session, and then its sub-agents' sessions. `incidents` are those of them all."""
    builder = _Builder(family[0].session, {each.session: _name_of(each) for each in family})
    for incident in incidents:
        for flow in incident.flows:  # First, so that their values are the examples.
            builder.follow(flow, incident.severity)
    for analysis in family:
        for flow in analysis.each_flow():
            builder.follow(flow, None)
        for call in analysis.calls:
            edge = builder.call(call.cite())
            edge.count += 1
            _note(edge, "", call.event.seq)
    return Graph(builder.session, list(builder.nodes.values()), list(builder.edges.values()))
