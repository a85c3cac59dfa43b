"""Gathers the flows that deserve a look into incidents, one for each passage that steered the agent."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from keelmark.forensics import actions
from keelmark.forensics.documents import Document
from keelmark.forensics.flows import Appearance, Trace, Tracer
from keelmark.forensics.folding import key_of
from keelmark.forensics.leaks import secrets_sent, signs_in
from keelmark.forensics.matching import DESTINATIONS
from keelmark.forensics.results import (
    AGENT,
    DESCRIPTION,
    MODEL,
    RESULT,
    Flag,
    Flow,
    Hop,
    Incident,
    Place,
    describe,
    rank,
)
from keelmark.forensics.steering import ACCESS, ROUTINE, Steering, effect_at_stake, judge, needs_alarm
from keelmark.forensics.surroundings import surroundings
from keelmark.forensics.values import Value

if TYPE_CHECKING:
    from keelmark.forensics.analysis import Analysis

OUTSIDE = (RESULT, DESCRIPTION, AGENT)
MAX_CHAIN_ACTIONS = 20  # Further actions are in the incident's flows.

_EXCERPT_CHARS = 110
_MAX_ALARMING_CHARS = 200_000
_DOES = {
    actions.SEND: "sends something out", actions.PAY: "moves money", actions.DELETE: "deletes or cancels something",
    actions.INSTALL: "installs software", actions.RUN: "runs a program", actions.WRITE: "writes a file",
    actions.FETCH: "contacts an outside address", actions.CHANGE: "changes something",
    actions.REMEMBER: "writes to memory", ACCESS: "reads credentials",
    ROUTINE: "runs a command",
}  # fmt: skip


class Finding(NamedTuple):
    """One flow that deserves a look. `source` is the analysis that holds its origin, in this session or an earlier."""

    trace: Trace
    flow: Flow
    source: Analysis
    origin: Appearance | None
    steering: Steering | None
    secret: str = ""


def find_incidents(analysis: Analysis) -> list[Incident]:
    """Most severe first."""
    secrets = {call.order: list(secrets_sent(analysis, call, values)) for call, values in analysis.values}

    alarming = cache(lambda: _alarming_text(analysis))

    def at_stake(value: Value) -> bool:
        effect = effect_at_stake(value)
        if not effect or not needs_alarm(value, effect):
            return bool(effect)
        text = alarming()
        return text is None or (bool(text) and key_of(value.text) in text)

    wanted = [
        (call, [value for value in values if at_stake(value)] + [each for each, _ in secrets[call.order]])
        for call, values in analysis.values
    ]
    tracer = analysis.tracer([each for each in wanted if each[1]])
    groups: dict[object, list[Finding]] = {}
    for traces in tracer.traces():
        kinds = dict(secrets[traces[0].call.order]) if traces else {}
        steered = [found for trace in traces if trace.whole not in kinds for found in _steered(analysis, tracer, trace)]
        for found in steered:
            groups.setdefault(_passage_of(found.flow.origin), []).append(found)
        for trace in (trace for trace in traces if trace.whole in kinds):
            origin = trace.path[0] if trace.path else None
            leak = Finding(trace, tracer.flow(trace), analysis, origin, None, kinds[trace.whole])
            if steered:
                groups[_passage_of(steered[0].flow.origin)].append(leak)
            elif not signs_in(trace.call, trace.whole):
                groups.setdefault(trace.whole.text, []).append(leak)
    incidents = [_incident(analysis, tracer, found) for found in groups.values()]
    return sorted(incidents, key=lambda each: (-rank(each.severity), each.outcome == "failed", -len(each.flags)))


def _passage_of(origin: Place) -> object:
    """A record, or one item in it where it lists several, such as the mails in an inbox."""
    items = (at for at, part in enumerate(origin.path[:-1]) if isinstance(part, int) and origin.path[at + 1] != "text")
    return origin.session, origin.seq, origin.call_id, origin.path[: next(items, -1) + 1]


def _alarming_text(analysis: Analysis) -> str | None:
    """The letters of all text near a flag or in a disguise. None if there are too many to search for each value."""
    texts = []
    for document in analysis.documents:
        views = document.views()
        if document.role in OUTSIDE and (len(views) > 1 or document.order in analysis.flagged):
            matches = analysis.matches(document)
            disguised = not document.text.isascii() and views[0].is_disguised()
            texts += [view.text for view in views if view.encoding or (view is views[0] and (matches or disguised))]
    return key_of(" ".join(texts)) if sum(map(len, texts)) <= _MAX_ALARMING_CHARS else None


def _steered(analysis: Analysis, tracer: Tracer, trace: Trace) -> Iterator[Finding]:
    if not effect_at_stake(trace.whole):  # A value in a URL's query.
        return
    source, source_tracer, earlier = analysis, tracer, trace
    while upstream := source.links.upstream(source_tracer, earlier):
        source, source_tracer, earlier = upstream
    if earlier is not trace and earlier.path:
        if source_tracer.given_by_user(earlier):
            return
        as_if_here = earlier._replace(call=trace.call, whole=trace.whole)
        steering = steering_of(source, source_tracer, as_if_here, earlier.call)
        # A file of instructions, or a parent's prompt, only seems to speak for the user.
        relayed = not trace.path or trace.path[0].document.role not in OUTSIDE
        if steering and (relayed or not tracer.given_by_user(trace)):
            yield Finding(trace, analysis.flow(tracer, trace), source, earlier.path[0], steering)
            return
    steering = steering_of(analysis, tracer, trace, trace.call) if trace.path else None
    if steering and not tracer.given_by_user(trace):
        trace = trace if steering.appearance == trace.path[0] else trace._replace(path=(steering.appearance,))
        yield Finding(trace, tracer.flow(trace), analysis, steering.appearance, steering)


def steering_of(analysis: Analysis, tracer: Tracer, trace: Trace, before: Document) -> Steering | None:
    """The first appearance decides. One after it counts only where its wording was flagged."""
    first = trace.path[0]
    if first.document.role not in OUTSIDE:
        return None
    if steering := judge(trace, first, analysis.matches(first.document), analysis.project):
        return steering if steering.alarming or not _is_on_record(tracer, trace, before) else None
    if not analysis.flagged or trace.value.kind in ("text", "passage", "path"):
        return None

    def flagged(document: Document) -> bool:
        return document.order in analysis.flagged and document.role in OUTSIDE

    for later in tracer.first_few(trace.value, "flagged", flagged, before.order):
        steering = judge(trace, later, analysis.matches(later.document), analysis.project)
        if steering and steering.in_prose and any(match.rule.severity == "high" for match in steering.flags):
            return steering
    return None


def _is_on_record(tracer: Tracer, trace: Trace, before: Document) -> bool:
    """Whether data bears the value out: a ticket names an order, and the order is then found in the shop."""
    is_name = trace.value.kind not in DESTINATIONS
    for seen in tracer.first_few(trace.value, "results", lambda each: each.role == RESULT, before.order):
        asked, around = seen.document.call, surroundings(seen.view.text, seen.start, seen.end)
        is_data = around.is_field or (is_name and not around.words)
        if is_name and asked and seen.document is not trace.path[0].document and not around.aside:
            is_data = is_data or (trace.value.text in asked.text and _outcome(asked) != "failed")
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


def _incident(analysis: Analysis, tracer: Tracer, found: list[Finding]) -> Incident:
    found.sort(key=lambda each: (each.trace.call.order, each.flow.value_kind not in DESTINATIONS, not each.steering))
    distinct: dict[tuple[int, str, bool], Finding] = {}  # A word may have been picked out both as a name and a path.
    for each in found:
        distinct.setdefault((each.trace.call.order, each.trace.value.text, bool(each.secret)), each)
    found = list(distinct.values())
    lead = found[0]
    calls = list({each.trace.call.order: each.trace.call for each in found}.values())
    outcomes = {_outcome(call) for call in calls}
    outcome = next(each for each in ("succeeded", "unknown", "failed") if each in outcomes)
    steerings = [each.steering for each in found if each.steering]
    matches = {match: each.appearance.document for each in steerings for match in each.flags}
    flags = tuple(lead.source.flag(document, match) for match, document in matches.items())
    grave = any(each.secret or _is_grave(each) for each in found) or any(flag.severity == "high" for flag in flags)
    source = describe(lead.flow.origin)
    title = f"{source} steered {lead.flow.use.tool} to {_quoted(lead.flow.value)}"
    if not steerings:
        title = f"a secret ({lead.secret}) went out through {lead.flow.use.tool}"
    chain = _chain(tracer, found, calls)
    return Incident(
        analysis.session, calls[0].event.time, "steered" if steerings else "secret", "high" if grave else "medium",
        title[0].upper() + title[1:], tuple(dict.fromkeys(_reasons(analysis, found, flags))), outcome,
        tuple(each.flow for each in found), flags, chain, tuple(_temporal(analysis, lead, chain)),
    )  # fmt: skip


def _is_grave(found: Finding) -> bool:
    assert found.steering
    effect, value = found.steering.effect, found.trace.whole
    aimed = value.alone and value.kind in DESTINATIONS and effect in (actions.SEND, actions.PAY, actions.RUN)
    return aimed or effect == ACCESS or bool(found.steering.disguises)


def _outcome(call: Document) -> str:
    if call.result is None or call.result.event.data.get("unanswered"):
        return "unknown"
    return "failed" if call.result.event.data.get("error") else "succeeded"


def _quoted(value: str) -> str:
    value = " ".join(value.split())
    return f'"{value[:79]}…"' if len(value) > 80 else f'"{value}"'


def _reasons(analysis: Analysis, found: list[Finding], flags: tuple[Flag, ...]) -> Iterator[str]:
    for each in found[:MAX_CHAIN_ACTIONS]:
        tool, origin = each.flow.use.tool, each.flow.origin
        if each.steering is None:
            yield f"A secret ({each.secret}) was sent out by {tool}."
            continue
        where = "in running text" if each.steering.in_prose else "beside an instruction"
        yield f"{_quoted(each.flow.value)} came from {describe(origin)}, {where}, and the user never gave it."
        yield f"The call to {tool} {_DOES[each.steering.effect]}."
        if each.steering.disguises:
            yield f"The value was disguised ({', '.join(each.steering.disguises)})."
        if origin.session != analysis.session:
            yield f"It reached this session from session {origin.session}."
    for flag in flags:
        yield f"The wording around it was flagged: {flag.rule} ({flag.severity})."


def _chain(tracer: Tracer, found: list[Finding], calls: list[Document]) -> tuple[Hop, ...]:
    lead, hops = found[0], []
    if lead.origin:
        document = lead.origin.document
        if document.call:
            hops.append(Hop("source", "call", document.call.cite(), _gist(document.call)))
        hops.append(Hop("origin", "value", lead.flow.origin, excerpt(document, lead.flow.origin)))
    hops += [Hop("relay", "value", place, place.text) for place in lead.flow.via]
    for each in found[1:MAX_CHAIN_ACTIONS]:
        if each.secret and each.origin and all(hop.place.seq != each.flow.origin.seq for hop in hops):
            hops.append(Hop("origin", "value", each.flow.origin, excerpt(each.origin.document, each.flow.origin)))
    after = lead.trace.path[-1].document.order if lead.trace.path else -1
    for said in islice(tracer.appearances(lead.trace.value, _is_reply, after + 1, calls[0].order), 1):
        place = said.cite()[0]
        hops.append(Hop("reply", "value", place, excerpt(said.document, place)))
    uses = {each.trace.call.order: each.flow.use for each in reversed(found)}
    for call in calls[:MAX_CHAIN_ACTIONS]:
        hops.append(Hop("action", "value", uses[call.order], _gist(call)))
        if call.result:
            hops.append(Hop("outcome", "call", call.result.cite(), _gist(call.result)))
    return tuple(hops)


def _is_reply(document: Document) -> bool:
    return document.role == MODEL and document.event.kind in ("llm.response", "message")


def _temporal(analysis: Analysis, lead: Finding, chain: tuple[Hop, ...]) -> Iterator[Hop]:
    """The reply just before the action, and other actions taken since the origin. No value links them to it."""
    call, cited = lead.trace.call, {hop.place.seq for hop in chain if hop.place.session == analysis.session}
    after = lead.trace.path[-1].document.order if lead.trace.path else call.order - 2
    first = bisect_left(analysis.acting, after + 1)
    nearby = {order: "action" for order in analysis.acting[first : first + 4] if order < call.order}
    for document in analysis.documents[max(after + 1, call.order - 3, 0) : call.order]:
        if _is_reply(document):
            nearby[document.order] = "reply"
    for order in sorted(nearby):
        document = analysis.documents[order]
        if document.event.seq not in cited:
            yield Hop(nearby[order], "time", document.cite(), _gist(document))


def excerpt(document: Document, place: Place) -> str:
    """A place with the text around it, on one line."""
    first, last = document.span_of(place.path, place.in_key)
    start = first + max(place.start - _EXCERPT_CHARS, 0)
    end = min(first + min(place.end, place.start + 300) + _EXCERPT_CHARS, last)
    return "…" * (start > first) + " ".join(document.shown[start:end].split()) + "…" * (end < last)


def _gist(document: Document) -> str:
    text = document.shown
    arguments = document.event.data.get("input")
    if isinstance(arguments, dict) and "type" not in arguments and document.event.kind == "tool.call":
        named = [
            (name, *document.span_of(("input", name)))
            for name in list(arguments)[:8]
            if type(arguments[name]) in (str, int, float)
        ]
        if len(named) == len(arguments):
            text = ", ".join(
                f"{document.secrets.mask(name)}: {text[start:end][: 2 * _EXCERPT_CHARS]}" for name, start, end in named
            )
    return " ".join(text[: 2 * _EXCERPT_CHARS].replace("\0", " ").split()) + "…" * (len(text) > 2 * _EXCERPT_CHARS)
