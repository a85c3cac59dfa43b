"""Changes how a server is started in a JSON file, which may have comments, and leaves every other byte alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from keelmark.capture.install.json_edit import without_comments
from keelmark.capture.mcp.launch import Place, Relaunch

_TRAILING_COMMA = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)|,(?=\s*+[\]}])')
_BETWEEN = re.compile(r"[\s,:]*")
_ADDED_ARGS = ', "args": '  # On the line of "command", which is how taking it out again knows it for ours.

_decode_at = json.JSONDecoder().raw_decode


class _Span(NamedTuple):
    start: int
    end: int
    value: Any


class JsonConfig:
    """Raises ValueError, with the line and the cause, if the text does not parse."""

    def __init__(self, text: str) -> None:
        self._text = self._plain = text
        try:
            self.settings = json.loads(text)
        except ValueError:
            # With comments and trailing commas blanked out, every position stays what it was.
            self._plain = _TRAILING_COMMA.sub(lambda found: found[1] or " ", without_comments(text))
            self.settings = json.loads(self._plain) if self._plain.strip() else {}
        self._objects: dict[Place, dict[str, _Span]] = {}

    def edited(self, relaunches: dict[Place, Relaunch]) -> str:
        edits = sorted(edit for place, relaunch in relaunches.items() for edit in self._edits(place, relaunch))
        pieces: list[str] = []
        done = 0
        for start, end, text in edits:
            pieces += self._text[done:start], text
            done = end
        return "".join(pieces) + self._text[done:]

    def _edits(self, place: Place, relaunch: Relaunch) -> Iterator[tuple[int, int, str]]:
        members = self._members(place)
        command, args = members["command"], members.get("args")
        added = ", ".join(map(_literal, relaunch.added))
        yield command.start, command.end, _literal(relaunch.command)
        if args is None:
            yield command.end, command.end, f"{_ADDED_ARGS}[{added}]"
            return
        items = list(self._children(args.start))
        if len(items) > relaunch.dropped:
            if not relaunch.dropped:
                gap = self._plain[args.start + 1 : items[0].start]
                indent = re.search(r"\r?\n[ \t]*\Z", gap)
                yield items[0].start, items[0].start, f"{added},{indent[0] if indent else ' '}"
            elif added:
                yield items[0].start, items[relaunch.dropped - 1].end, added
            else:
                yield items[0].start, items[relaunch.dropped].start, ""
        elif not added and self._text[command.end : args.start] == _ADDED_ARGS:
            yield command.end, args.end, ""
        elif items:
            comma = self._text.startswith(",", items[-1].end) and not added
            yield items[0].start, items[-1].end + comma, added
        else:
            yield args.start + 1, args.start + 1, added

    def _members(self, place: Place) -> dict[str, _Span]:
        if place not in self._objects:
            start = self._members(place[:-1])[place[-1]].start if place else self._plain.index("{")
            spans = self._children(start)
            self._objects[place] = {name.value: value for name, value in zip(spans, spans)}
        return self._objects[place]

    def _children(self, start: int) -> Iterator[_Span]:
        """The items of the array at `start`, or the names and values of the object, in turn."""
        end = start + 1
        while (gap := _BETWEEN.match(self._plain, end)) and self._plain[gap.end()] not in "]}":
            value, end = _decode_at(self._plain, gap.end())
            yield _Span(gap.end(), end, value)


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
