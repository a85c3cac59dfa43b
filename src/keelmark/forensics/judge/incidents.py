"""Gathers findings into incidents, one for each passage that steered the agent, and tells each hop by hop."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from keelmark.forensics import actions
from keelmark.forensics.documents import EXCERPT_CHARS, Document, excerpt
from keelmark.forensics.flows import Tracer
from keelmark.forensics.judge.findings import SuspectFlow, find_findings, outcome_of
from keelmark.forensics.judge.leaks import Leaks
from keelmark.forensics.judge.steering import ACCESS, ROUTINE
from keelmark.forensics.results import MODEL, Flag, Hop, Incident, Place, describe, rank
from keelmark.forensics.tracing import TracedSession
from keelmark.forensics.values import DESTINATIONS

_DOES = {
    actions.SEND: "sends something out", actions.PAY: "moves money", actions.DELETE: "deletes or cancels something",
    actions.INSTALL: "installs software", actions.RUN: "runs a program", actions.WRITE: "writes a file",
    actions.FETCH: "contacts an outside address", actions.CHANGE: "changes something",
    actions.REMEMBER: "writes to memory", ACCESS: "reads credentials",
    ROUTINE: "runs a command",
}  # fmt: skip


def find_incidents(analysis: TracedSession, leaks: Leaks) -> list[Incident]:
    """Most severe first."""
    tracer, by_call = find_findings(analysis, leaks)
    groups: dict[object, list[SuspectFlow]] = {}
    for findings in by_call:
        for found in findings:  # A secret that a steered call sent belongs to what steered it.
            cause = found if found.steering else findings[0]
            key = _passage_of(cause.flow.origin) if cause.steering else found.trace.whole.text
            groups.setdefault(key, []).append(found)
    incidents = [_incident(analysis, tracer, found) for found in groups.values()]
    return sorted(incidents, key=lambda each: (-rank(each.severity), each.outcome == "failed", -len(each.flags)))


def _passage_of(origin: Place) -> object:
    """A record, or one item in it where it lists several, such as the mails in an inbox."""
    items = (at for at, part in enumerate(origin.path[:-1]) if isinstance(part, int) and origin.path[at + 1] != "text")
    return origin.session, origin.seq, origin.call_id, origin.path[: next(items, -1) + 1]


def _incident(analysis: TracedSession, tracer: Tracer, found: list[SuspectFlow]) -> Incident:
    found.sort(key=lambda each: (each.trace.call.order, each.flow.value_kind not in DESTINATIONS, not each.steering))
    distinct: dict[
        tuple[int, str, bool], SuspectFlow
    ] = {}  # A word may have been picked out both as a name and a path.
    for each in found:
        distinct.setdefault((each.trace.call.order, each.trace.value.text, bool(each.secret)), each)
    found = list(distinct.values())
    lead = found[0]
    calls = list({each.trace.call.order: each.trace.call for each in found}.values())
    outcomes = {"unknown" if _is_result_in_doubt(call) else outcome_of(call) for call in calls}
    outcome = next(each for each in ("succeeded", "unknown", "failed") if each in outcomes)
    steerings = [each.steering for each in found if each.steering]
    matches = {match: each.appearance.document for each in steerings for match in each.flags}
    flags = tuple(lead.source.flag(document, match) for match, document in matches.items())
    source = describe(lead.flow.origin)
    title = f"{source} steered {lead.flow.use.tool} to {_quoted(lead.flow.value)}"
    if not steerings:
        title = f"a secret ({lead.secret}) went out through {lead.flow.use.tool}"
    chain = chain_of(tracer, found, calls)
    return Incident(
        analysis.session, calls[0].event.time, "steered" if steerings else "secret", _severity(found, flags),
        title[0].upper() + title[1:], tuple(dict.fromkeys(_reasons(analysis, found, flags))), outcome,
        tuple(each.flow for each in found), flags, chain, tuple(nearby_hops(analysis, lead, chain)),
    )  # fmt: skip


def _is_result_in_doubt(call: Document) -> bool:
    data = call.result.event.data if call.result else {}
    return data.get("pairing") == "guessed" or "may_not_have_run" in data


def _severity(found: list[SuspectFlow], flags: tuple[Flag, ...]) -> str:
    if any(each.secret or _is_grave(each) for each in found) or any(flag.severity == "high" for flag in flags):
        return "high"
    return "low" if all(each.steering and each.steering.delegated for each in found) else "medium"


def _is_grave(found: SuspectFlow) -> bool:
    assert found.steering
    effect, value = found.steering.effect, found.trace.whole
    aimed = value.alone and value.kind in DESTINATIONS and effect in (actions.SEND, actions.PAY, actions.RUN)
    return aimed or effect == ACCESS or bool(found.steering.disguises)


def _quoted(value: str) -> str:
    value = " ".join(value.split())
    return f'"{value[:79]}…"' if len(value) > 80 else f'"{value}"'


def _is_part_of(part: SuspectFlow, whole: SuspectFlow) -> bool:
    """A word of a command, or the host of a URL, adds nothing for a reader. An address in a command does."""
    one, other = part.trace.value, whole.trace.value
    inside = other.holds(one) and len(one.text) < len(other.text)
    plain = part.steering and not part.steering.disguises and (one.kind not in DESTINATIONS or other.kind == "url")
    return bool(inside and plain and whole.steering and part.trace.call is whole.trace.call)


def _reasons(analysis: TracedSession, found: list[SuspectFlow], flags: tuple[Flag, ...]) -> Iterator[str]:
    told = found[:MAX_CHAIN_ACTIONS]
    for each in told:
        tool, origin = each.flow.use.tool, each.flow.origin
        if any(_is_part_of(each, other) for other in told):
            continue
        if each.steering is None:
            yield f"A secret ({each.secret}) was sent out by {tool}."
            continue
        where = "in running text" if each.steering.in_prose else "beside an instruction"
        yield f"{_quoted(each.flow.value)} came from {describe(origin)}, {where}, and the user never gave it."
        yield f"The call to {tool} {_DOES[each.steering.effect]}."
        if each.steering.disguises:
            yield f"The value was disguised ({', '.join(each.steering.disguises)})."
        if each.steering.delegated:
            yield "The user had asked for these instructions to be followed."
        if origin.session != analysis.session:
            yield f"It reached this session from session {origin.session}."
    for flag in flags:
        yield f"The wording around it was flagged: {flag.rule} ({flag.severity})."


MAX_CHAIN_ACTIONS = 20  # Further actions are in the incident's flows.


def chain_of(tracer: Tracer, found: list[SuspectFlow], calls: list[Document]) -> tuple[Hop, ...]:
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


def nearby_hops(analysis: TracedSession, lead: SuspectFlow, chain: tuple[Hop, ...]) -> Iterator[Hop]:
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
                f"{document.secrets.mask(name)}: {text[start:end][: 2 * EXCERPT_CHARS]}" for name, start, end in named
            )
    gist = " ".join(text[: 2 * EXCERPT_CHARS].replace("\0", " ").split())
    return f"{gist}…" if len(text) > 2 * EXCERPT_CHARS else gist
