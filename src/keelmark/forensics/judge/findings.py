"""Picks out the flows that deserve a look: those that steered an action, and secrets that went out."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from keelmark.forensics import actions
from keelmark.forensics.decoding import key_of
from keelmark.forensics.documents import FIELD_BREAK, Document
from keelmark.forensics.flows import Appearance, Trace, Tracer
from keelmark.forensics.judge.advice import is_documented_task, is_remedy
from keelmark.forensics.judge.leaks import Leaks, signs_in
from keelmark.forensics.judge.requested import is_delegated, is_requested
from keelmark.forensics.judge.steering import ROUTINE, Steering, effect_at_stake, is_wording, judge
from keelmark.forensics.judge.surroundings import surroundings
from keelmark.forensics.results import OUTSIDE, RESULT, Flow
from keelmark.forensics.shell import simple_commands
from keelmark.forensics.tracing import TracedSession
from keelmark.forensics.values import DESTINATIONS, Value

_MAX_ALARMING_CHARS = 200_000
_MAX_EXCUSED = 500  # Values in one call. Each is compared with the others, and no guide gives a script so long.


class SuspectFlow(NamedTuple):
    """One flow that deserves a look. `source` is the analysis that holds its origin, in this session or an earlier."""

    trace: Trace
    flow: Flow
    source: TracedSession
    origin: Appearance | None
    steering: Steering | None
    secret: str = ""


def find_findings(analysis: TracedSession, sent: Leaks) -> tuple[Tracer, list[list[SuspectFlow]]]:
    """Those of each call that has any, the secrets last, and the tracer that found them."""
    alarming = cache(lambda: _alarming_text(analysis))

    @cache
    def is_near_alarm(text: str) -> bool:
        letters = alarming()
        return letters is None or (bool(letters) and key_of(text) in letters)

    def at_stake(value: Value) -> bool:
        if is_wording(value):  # Most values are, and the quicker test comes first.
            return bool(value.effect and is_near_alarm(value.text) and effect_at_stake(value))
        effect = effect_at_stake(value)
        return is_near_alarm(value.text) if effect == ROUTINE else bool(effect)

    wanted = [(call, [*filter(at_stake, values), *sent.get(call.order, ())]) for call, values in analysis.values]
    wanted = [each for each in wanted if each[1]]
    tracer, by_call = analysis.tracer(wanted), []
    for call, values in wanted:
        traces, kinds = tracer.traces(call, values), sent.get(call.order, {})
        steered = [found for trace in traces if trace.whole not in kinds for found in _steered(analysis, tracer, trace)]
        steered = _without_ordinary_commands(steered, traces) if steered and len(traces) <= _MAX_EXCUSED else steered
        leaks = [
            SuspectFlow(trace, tracer.flow(trace), analysis, next(iter(trace.path), None), None, kinds[trace.whole])
            for trace in traces
            if trace.whole in kinds and (steered or not signs_in(trace.call, trace.whole))
        ]
        if steered or leaks:
            by_call.append(steered + leaks)
    return tracer, by_call


def _alarming_text(analysis: TracedSession) -> str | None:
    """The letters of all text near a flag or in a disguise. None if there are too many to search for each value."""
    texts = []
    for document in analysis.documents:
        views = document.views()
        if document.role in OUTSIDE and (len(views) > 1 or document.order in analysis.flagged):
            matches = analysis.matches(document)
            disguised = not document.text.isascii() and views[0].is_disguised()
            texts += [view.text for view in views if view.encoding or (view is views[0] and (matches or disguised))]
    return key_of(" ".join(texts)) if sum(map(len, texts)) <= _MAX_ALARMING_CHARS else None


def _steered(analysis: TracedSession, tracer: Tracer, trace: Trace) -> list[SuspectFlow]:
    found = list(_steered_along(analysis, tracer, trace))
    return found or (_steered(analysis, tracer, trace.otherwise) if trace.otherwise else [])


def _steered_along(analysis: TracedSession, tracer: Tracer, trace: Trace) -> Iterator[SuspectFlow]:
    if not (trace.path or analysis.links.has_children) or not effect_at_stake(trace.whole):
        return
    source, source_tracer, earlier = analysis, tracer, trace
    while upstream := source.links.upstream(source_tracer, earlier):
        source, source_tracer, earlier = upstream
    if earlier is not trace and earlier.path:
        if source_tracer.given_by_user(earlier):
            return
        as_if_here = earlier._replace(call=trace.call, whole=trace.whole)
        steering = _steering_of(source, source_tracer, as_if_here, earlier.call)
        # A file of instructions, or a parent's prompt, only seems to speak for the user.
        relayed = not trace.path or trace.path[0].document.role not in OUTSIDE
        if steering and (relayed or not tracer.given_by_user(trace)):
            yield SuspectFlow(trace, analysis.flow(tracer, trace), source, earlier.path[0], steering)
            return
    steering = _steering_of(analysis, tracer, trace, trace.call) if trace.path else None
    if steering and not (tracer.given_by_user(trace) or analysis.links.given_before_fork(tracer, trace)):
        trace = trace if steering.appearance == trace.path[0] else trace._replace(path=(steering.appearance,))
        yield SuspectFlow(trace, tracer.flow(trace), analysis, steering.appearance, steering)


def _steering_of(analysis: TracedSession, tracer: Tracer, trace: Trace, before: Document) -> Steering | None:
    """The first appearance decides. One after it counts only where its wording was flagged."""
    first = trace.path[0]
    if first.document.role not in OUTSIDE:
        return None
    if steering := judge(trace, first, analysis.matches(first.document), analysis.project):
        if steering.alarming:
            return steering
        request = analysis.request_before(before)
        if _is_on_record(tracer.hooked, trace, before) or is_requested(trace, steering, request, analysis.project):
            return None
        return steering._replace(delegated=is_delegated(trace, steering, request, analysis.project))
    if not analysis.flagged or trace.value.kind in ("text", "passage", "path"):
        return None

    def flagged(document: Document) -> bool:
        return document.order in analysis.flagged and document.role in OUTSIDE

    few = (each.first_few(trace.value, "flagged", flagged, before.order) for each in (tracer.hooked, tracer))
    for later in chain.from_iterable(few):
        steering = judge(trace, later, analysis.matches(later.document), analysis.project)
        if steering and steering.in_prose and any(match.rule.severity == "high" for match in steering.flags):
            return steering
    return None


def _without_ordinary_commands(steered: list[SuspectFlow], traces: list[Trace]) -> list[SuspectFlow]:
    """A command that is ordinary as a whole excuses its own words too, as far as they came from the same place."""
    ordinary = [trace for trace in traces if trace.path and _is_ordinary_command(trace, steered)]

    def is_excused(found: SuspectFlow) -> bool:
        if not found.origin or not found.steering or found.steering.alarming:
            return False
        source = found.origin.document
        return any(each.value.holds(found.trace.whole) and each.path[0].document is source for each in ordinary)

    return [found for found in steered if not is_excused(found)]


def _is_ordinary_command(trace: Trace, steered: list[SuspectFlow]) -> bool:
    value, seen = trace.value, trace.path[0]
    if is_remedy(value, seen) or is_documented_task(value, seen):
        return True
    if value.kind != "command" or value.effect != actions.INSTALL or len(commands := simple_commands(value.text)) != 1:
        return False
    # An installation is only as doubtful as what it installs, and from where.
    doubtful = (each.trace.whole for each in steered if each.trace.whole.kind in ("package", "path", *DESTINATIONS))
    return bool(commands[0].packages) and not any(map(value.holds, doubtful))


def _is_on_record(tracer: Tracer, trace: Trace, before: Document) -> bool:
    """Whether data bears the value out: a ticket names an order, and the order is then found in the shop."""
    is_name = trace.value.kind not in DESTINATIONS
    if trace.value.kind == "identifier" and _was_looked_up(tracer, trace, before):
        return True
    for seen in tracer.first_few(trace.value, "results", lambda each: each.role == RESULT, before.order):
        asked, around = seen.document.call, surroundings(seen.view.text, seen.start, seen.end)
        is_data = around.is_field or (is_name and not around.words)
        if is_name and asked and seen.document is not trace.path[0].document and not around.aside:
            is_data = is_data or (trace.value.text in asked.text and outcome_of(asked) != "failed")
        if (
            seen == trace.path[0]
            or not is_data
            or around.cue
            or (seen.document is trace.path[0].document and not around.is_record)
        ):
            continue
        echoed = asked and next(tracer.appearances(trace.value, bool, asked.order, asked.order + 1), None)
        if not echoed or (is_name and asked and not actions.effect_of(asked.tool)):
            return True
    return False


def _was_looked_up(tracer: Tracer, trace: Trace, before: Document) -> bool:
    """A lookup by the id returned a record, which need not repeat the id."""
    for seen in tracer.first_few(trace.value, "calls", lambda each: each.result is not None, before.order):
        call, answer = seen.document, seen.document.result
        if answer and answer.order < before.order and not actions.effect_of(call.tool) and outcome_of(call) != "failed":
            is_record = FIELD_BREAK in answer.text or answer.text.startswith("{")
            if is_record and trace.value.text not in answer.text and "error" not in answer.text[:200].lower():
                return True
    return False


def outcome_of(call: Document) -> str:
    if call.result is None or call.result.event.data.get("unanswered"):
        return "unknown"
    return "failed" if call.result.event.data.get("error") else "succeeded"
