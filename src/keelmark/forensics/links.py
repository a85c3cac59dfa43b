"""Carries a trace into another session: through a file or a memory, or between a parent and its sub-agents.

Sessions find each other by links. A link is a short hash of a value with the name of the file that
holds it, or of a session's id, so an index of links holds no content.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING, NamedTuple, Protocol

from keelmark.events.event import text_field
from keelmark.forensics.actions import REMEMBER, WRITE
from keelmark.forensics.documents import Document
from keelmark.forensics.flows import Trace, Tracer
from keelmark.forensics.folding import key_of
from keelmark.forensics.resources import files_behind, files_of, resolved, same_file
from keelmark.forensics.results import AGENT, MODEL, NOT_THE_USER, RESULT, SYSTEM, USER
from keelmark.forensics.values import Value

if TYPE_CHECKING:
    from keelmark.forensics.analysis import Analysis

_MIN_CHARS = 6  # A shorter value turns up in two sessions by chance.
_MAX_FILES = 8  # Of one call.
_MAX_SIBLINGS = _MAX_ANCESTORS = 8
_ALWAYS, _EVER = "", "~"  # Before and after any time.


class Earlier(Protocol):
    def writers(self, link: int, before: str) -> Iterable[Analysis]:
        """The other sessions that offered a link before a time, earliest first."""

    def session(self, name: str) -> Analysis | None: ...

    @property
    def damaged(self) -> dict[str, str]:
        """Each session that was read so far and failed its check, with the reason."""


class Upstream(NamedTuple):
    analysis: Analysis
    tracer: Tracer
    trace: Trace  # Up to where the value was stored or handed over.


class Links:
    def __init__(self, analysis: Analysis, earlier: Earlier | None) -> None:
        self.asked: dict[int, str] = {}  # What other sessions were asked for, or would have been, and when.
        self._analysis = analysis
        self._earlier = earlier
        starts = (event for event in analysis.events if event.kind == "session.start")
        self._parent = next((text_field(event.data, "parent") for event in starts), "")
        self._children = [document for document in analysis.documents if document.event.kind == "agent.start"]
        self.has_children = bool(self._children)

    def offered(self) -> dict[int, str]:
        """The links that lead to this session, each with the time from which it does."""
        links = {link: stored[0][0].event.time for link, stored in self._stored.items()}
        return links | ({_hash(self._analysis.session): _ALWAYS} if self._parent or self._children else {})

    def damaged(self) -> dict[str, str]:
        """The other sessions that the findings so far rest on, and whose records fail their check."""
        found = self._earlier.damaged if self._earlier else {}
        return {session: reason for session, reason in found.items() if session != self._analysis.session}

    def family(self) -> list[Analysis]:
        """This session, then the sessions of its sub-agents and of theirs."""
        family, known = [self._analysis], {self._analysis.session}
        for member in family:
            for start in member.links._children:
                child = member.links._child(start)
                if child and child.session not in known:
                    known.add(child.session)
                    family.append(child)
        return family

    def upstream(self, tracer: Tracer, trace: Trace) -> Upstream | None:
        """One step further back than this session's own records go."""
        if not _travels(trace.value):
            return None
        first = trace.path[0].document if trace.path else None
        if first and first.role in (USER, SYSTEM) and self._parent and first.order < self._first_turn:
            return self._from_parent(tracer, trace)
        found = None
        if self._children and (first is None or first.role in (RESULT, AGENT)):
            found = self._from_child(tracer, trace, first)
        return found or (self._from_file(trace) if first and first.role in (RESULT, SYSTEM) else None)

    def given_before_fork(self, tracer: Tracer, trace: Trace) -> bool:
        """Whether the user named the value in a prompt that this session inherited, and that its parent bears out."""

        def is_inherited(document: Document) -> bool:
            return document.role == NOT_THE_USER and "inherited_from" in document.event.data

        prompts = tracer.appearances(trace.value, is_inherited, 0, trace.call.order)
        return any(each.document.text.strip() in self._prompts_before_fork for each in prompts)

    @cached_property
    def _prompts_before_fork(self) -> set[str]:
        replies = (event for event in self._analysis.events if event.kind == "llm.response")
        names = dict.fromkeys(filter(None, (text_field(reply.data, "inherited_from") for reply in replies)))
        parents = filter(None, map(self._session, list(names)[-_MAX_ANCESTORS:]))
        return {each.text.strip() for parent in parents for each in parent.documents if each.role == USER}

    def _ask(self, link: int, before: str) -> Iterable[Analysis]:
        self.asked[link] = before
        writers = self._earlier.writers(link, before) if self._earlier else ()
        return (writer.cited_by(self._analysis) for writer in writers)

    def _session(self, name: str) -> Analysis | None:
        self.asked[_hash(name)] = _EVER
        other = self._earlier.session(name) if self._earlier and name != self._analysis.session else None
        return other.cited_by(self._analysis) if other else None

    def _child(self, start: Document) -> Analysis | None:
        child = self._session(text_field(start.event.data, "session"))
        return child if child and child.links._parent == self._analysis.session else None

    @cached_property
    def _first_turn(self) -> int:
        """What a sub-agent is told before it first speaks is its parent's prompt."""
        return next((each.order for each in self._analysis.documents if each.role == MODEL), 0)

    def _from_parent(self, tracer: Tracer, trace: Trace) -> Upstream | None:
        parent = self._session(self._parent)
        for start in parent.links._children if parent else ():
            earlier = start.event.time < trace.call.event.time  # So that no two sessions can lead to each other.
            if parent and earlier and text_field(start.event.data, "session") == self._analysis.session:
                found = _trace_in(parent, start, tracer, trace)
                return found if found.trace.path else parent.links.upstream(found.tracer, found.trace)
        return None

    def _from_child(self, tracer: Tracer, trace: Trace, first: Document | None) -> Upstream | None:
        after = first.call.order if first and first.call else -1
        before = (first or trace.call).order
        for start in [each for each in self._children if after < each.order < before][: -_MAX_SIBLINGS - 1 : -1]:
            if (child := self._child(start)) and child.documents:
                last = next((each for each in reversed(child.documents) if each.text), child.documents[-1])
                end = Document(child.session, len(child.documents), last.event, MODEL, last.names, child.secrets)
                found = _trace_in(child, end, tracer, trace)
                if found.trace.path and found.trace.path[0].document.order >= child.links._first_turn:
                    return found
        return None

    def _from_file(self, trace: Trace) -> Upstream | None:
        first = trace.path[0]
        when = first.document.event.time
        for file in files_behind(first.document, first.view.source(first.start, first.end)[0])[:_MAX_FILES]:
            link = _link(file, trace.value)
            for writer in self._ask(link, when):
                for call, value, written in writer.links._stored.get(link, ()):
                    if call.event.time < when and same_file(resolved(file, self._analysis.folder), written):
                        tracer = writer.links._tracer
                        return Upstream(writer, tracer, tracer.trace(value, call))
        return None

    @cached_property
    def _stored(self) -> dict[int, list[tuple[Document, Value, str]]]:
        """By link: the call that stored a value, the value, and the file."""
        links: dict[int, list[tuple[Document, Value, str]]] = {}
        for call, values in self._analysis.values:
            stored = [value for value in values if value.effect in (WRITE, REMEMBER) and _travels(value)]
            if stored and not (call.result and call.result.event.data.get("error")):
                for file in files_of(call)[:_MAX_FILES]:
                    path = resolved(file, self._analysis.folder)
                    for value in stored:
                        if value.text != file:
                            links.setdefault(_link(file, value), []).append((call, value, path))
        return links

    @cached_property
    def _tracer(self) -> Tracer:
        storing = {call.order for stored in self._stored.values() for call, _, _ in stored}
        return self._analysis.tracer([each for each in self._analysis.values if each[0].order in storing])


def _trace_in(other: Analysis, until: Document, tracer: Tracer, trace: Trace) -> Upstream:
    """The other session is read once, for all the values that `tracer` follows."""
    name = f"{other.session} {until.order}"
    if name not in tracer.others:
        tracer.others[name] = Tracer(other.documents, [(until, tracer.values)])
    value = trace.value._replace(start=0, end=0, encodings=())
    return Upstream(other, tracer.others[name], tracer.others[name].trace(value, until))


def _travels(value: Value) -> bool:
    return value.kind not in ("passage", "number") and len(value.text) >= _MIN_CHARS


def _link(file: str, value: Value) -> int:
    return _hash(f"{file.rstrip('/').rpartition('/')[2]}\0{key_of(value.text)}")


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=6).digest())
