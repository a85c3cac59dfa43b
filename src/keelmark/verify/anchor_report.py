"""Words a result's anchors for a terminal."""

from __future__ import annotations

from keelmark.verify.findings import Anchor
from keelmark.verify.result import Result

ANCHORS_SHOWN = 8


def since_when(result: Result) -> str:
    counted = [each for each in result.anchors if each.counts]
    if result.proven_time:
        names = dict.fromkeys(each.name for each in counted if each.time == result.proven_time)
        return f"Every record existed by {result.proven_time}, says {' and '.join(names)}."
    if result.anchored_records == result.records and counted:
        return "An independent log holds every record, but gives no time."
    if result.anchored_records:
        return f"Only records 0 to {result.anchored_records - 1} are anchored."
    return "No independent party proves since when."


def anchor_lines(result: Result) -> list[str]:
    """The first and the last few: the rest only keep a long session timely."""
    lines = list(map(_anchor_line, result.anchors))
    if len(lines) > ANCHORS_SHOWN + 1:
        lines[ANCHORS_SHOWN // 2 : -ANCHORS_SHOWN // 2] = [f"  {len(lines) - ANCHORS_SHOWN:,} more, which --json lists"]
    if any(each.counts and each.kind == "timestamp" for each in result.anchors):
        lines.append("  Whether an authority's certificate was revoked is not checked.")
    return ["Anchors", *lines, ""] if lines else []


def _anchor_line(anchor: Anchor) -> str:
    outcome = (anchor.time or "no time given") if anchor.counts else f"not counted: {anchor.reason}"
    return f"  {anchor.kind} {anchor.name}, through record {anchor.records - 1}: {outcome}"
