"""Words events as a timeline that reads like the conversation it was."""

from __future__ import annotations

from collections.abc import Iterable

from keelmark.catalogue.phrases import describe_event, with_marks
from keelmark.cli.terminal import line_width, say, shorten
from keelmark.events.event import Event
from keelmark.verify.wording import printable

_COLOURS = {"user": "green", "call": "cyan", "failed": "red", "GAP": "red"}
_COLOURS |= dict.fromkeys(("approval", "CHANGED", "user?", "withheld"), "yellow")
_LABEL_WIDTH = 10


def print_timeline(events: Iterable[Event], *, full: bool = False) -> None:
    day, width = "", line_width()
    for event in events:
        label, text = describe_event(event, full=full)
        if not text and event.kind == "llm.response":
            continue
        text = with_marks(event, text, full=full)
        if event.time[:10] != day:
            day = event.time[:10]
            say(f"{day} (UTC)")
        indent = "  | " if event.data.get("agent") else ""
        front = f"{event.seq:>6}  {event.time[11:19]}  {indent}{label:<{_LABEL_WIDTH}} "
        if full:
            first, *rest = text.expandtabs(4).split("\n")
            say(front + first, _COLOURS.get(label))
            for line in rest:
                say(" " * len(front) + line)
        else:
            say(shorten(printable(front + " ".join(text[: width * 4].split())), width), _COLOURS.get(label))
