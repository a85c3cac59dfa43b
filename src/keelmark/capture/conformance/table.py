"""Writes docs/sources.md from the manifests."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from keelmark.events.source import Source

_OPENING = """\
# What each source can see

`keelmark conformance --table` writes this page from the sources' manifests, and `keelmark conformance` holds each
manifest to its fixtures. A session can grade above D1 only if it was captured live and its source has ground truth:
a second record, kept by the agent, to compare ours with.

| Source | Live capture | Ground truth | Stable call ids | View | Can be complete (D2) |
|---|---|---|---|---|---|"""


def sources_page(sources: Collection[type[Source]]) -> Iterator[str]:
    ordered = sorted(sources, key=lambda source: (not source.capabilities.live_capture, source.name))
    yield from _OPENING.split("\n")
    for source in ordered:
        claims = source.capabilities
        flags = (claims.live_capture, claims.has_ground_truth, claims.stable_ids)
        live, truth, ids, complete = ("yes" if flag else "no" for flag in (*flags, all(flags[:2])))
        yield f"| `{source.name}` | {live} | {truth} | {ids} | {claims.view} | {complete} |"
    yield from ("", "## Blind spots", "", "Every verdict lists those of its source.")
    for source in ordered:
        yield from ("", f"### {source.name}", "")
        yield from (f"- `{kind}`: {reason}" for kind, reason in source.capabilities.blind_spots)
