"""Tells an incident hop by hop, from its origin to the outcome of each action."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from keelmark.forensics.documents import EXCERPT_CHARS, Document, excerpt
from keelmark.forensics.flows import Tracer
from keelmark.forensics.judge.findings import Finding
from keelmark.forensics.links import TracedSession
from keelmark.forensics.results import MODEL, Hop

MAX_CHAIN_ACTIONS = 20  # Further actions are in the incident's flows.


def chain_of(tracer: Tracer, found: list[Finding], calls: list[Document]) -> tuple[Hop, ...]:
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


def nearby_hops(analysis: TracedSession, lead: Finding, chain: tuple[Hop, ...]) -> Iterator[Hop]:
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
