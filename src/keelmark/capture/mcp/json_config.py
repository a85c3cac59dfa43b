"""Changes how a server is started in a JSON file, which may have comments, and leaves every other byte alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from keelmark.capture.install.json_text import Member, members_of, without_comments, without_trailing_commas
from keelmark.capture.mcp.launch import Place, Relaunch

_ADDED_ARGS = ', "args": '  # On the line of "command", which is how taking it out again knows it for ours.


class JsonConfig:
    """Raises ValueError, with the line and the cause, if the text does not parse."""

    def __init__(self, text: str) -> None:
        self._text = self._plain = text
        try:
            self.settings = json.loads(text)
        except ValueError:
            self._plain = without_trailing_commas(without_comments(text))
            self.settings = json.loads(self._plain) if self._plain.strip() else {}
        self._objects: dict[Place, dict[str, Member]] = {}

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
        yield command.value_start, command.end, _literal(relaunch.command)
        if args is None:
            yield command.end, command.end, f"{_ADDED_ARGS}[{added}]"
            return
        items = list(members_of(self._plain, args.value_start))
        if len(items) > relaunch.dropped:
            if not relaunch.dropped:
                gap = self._plain[args.value_start + 1 : items[0].start]
                indent = re.search(r"\r?\n[ \t]*\Z", gap)
                yield items[0].start, items[0].start, f"{added},{indent[0] if indent else ' '}"
            elif added:
                yield items[0].start, items[relaunch.dropped - 1].end, added
            else:
                yield items[0].start, items[relaunch.dropped].start, ""
        elif not added and self._text[command.end : args.value_start] == _ADDED_ARGS:
            yield command.end, args.end, ""
        elif items:
            comma = self._text.startswith(",", items[-1].end) and not added
            yield items[0].start, items[-1].end + comma, added
        else:
            yield args.value_start + 1, args.value_start + 1, added

    def _members(self, place: Place) -> dict[str, Member]:
        if place not in self._objects:
            start = self._members(place[:-1])[place[-1]].value_start if place else self._plain.index("{")
            self._objects[place] = {member.name: member for member in members_of(self._plain, start)}
        return self._objects[place]


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
