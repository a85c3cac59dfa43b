"""Gives a JSON file a new value, and leaves the comments and layout of whatever did not change."""

from __future__ import annotations

import json
import re
from typing import Any

from keelmark.capture.install.json_text import Member, members_of, value_after, without_comments

_GONE: Any = object()


def with_value(text: str, value: Any) -> str:
    """`text` is valid JSON but for comments, or holds no value at all."""
    if not without_comments(text).strip():
        text += "{}\n" if text.endswith("\n") or not text else "\n{}\n"
    editor = _Editor(text)
    old = value_after(editor.plain, 0)
    return text[: old.start] + editor.rewritten(old.start, old.end, old.value, value) + text[old.end :]


class _Editor:
    def __init__(self, text: str) -> None:
        self._text, self.plain = text, without_comments(text)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented = re.search(r'\n([ \t]+)"', self.plain)
        self._step = indented[1] if indented else "  "

    def rewritten(self, start: int, end: int, old: Any, new: Any) -> str:
        if old == new:
            return self._text[start:end]
        indent = re.match(r"[ \t]*", self._text[self._text.rfind("\n", 0, start) + 1 : start])[0]  # type: ignore[index]
        if type(old) is not type(new) or not isinstance(new, (dict, list)):
            return self._written(new, indent)
        members, text = list(members_of(self.plain, start)), self._text
        kept, added = _align(members, new)
        parts, comments, at = [], "", start + 1
        for member, value in zip(members, kept):
            comma = member.end if member is members[-1] else self.plain.index(",", member.end)
            lead, trail = text[at : member.start], text[member.end : comma]
            if value is _GONE:
                comments += lead.rstrip() + trail.rstrip()
            else:
                body = self.rewritten(member.value_start, member.end, member.value, value)
                parts.append(self._after(comments, lead) + text[member.start : member.value_start] + body + trail)
                comments = ""
            at = comma + (member is not members[-1])
        tail = text[at : end - 1]
        comments, closing = comments + tail.rstrip(), tail[len(tail.rstrip()) :]
        for name, value in added:
            label = f"{json.dumps(name, ensure_ascii=False)}: " if isinstance(new, dict) else ""
            inner = indent + self._step
            parts.append(f"{comments}{self._newline}{inner}{label}{self._written(value, inner, not label)}")
            comments, closing = "", closing if members or "\n" in closing else self._newline + indent
        return (
            text[start] + ",".join(parts) + self._after(comments, closing if parts or comments else "") + text[end - 1]
        )

    def _after(self, comments: str, rest: str) -> str:
        """A line comment must not swallow what now follows it."""
        unended = "//" in comments and not rest.lstrip(" \t").startswith(("\r", "\n"))
        return comments + (self._newline if unended else "") + rest

    def _written(self, value: Any, indent: str, in_array: bool = False) -> str:
        """An array, or an item of one, takes one line, which keeps the diff that the user must read short."""
        if in_array or not isinstance(value, dict) or not value:
            return json.dumps(value, ensure_ascii=False)
        inner = indent + self._step
        members = (
            f"{self._newline}{inner}{json.dumps(name, ensure_ascii=False)}: {self._written(each, inner)}"
            for name, each in value.items()
        )
        return f"{{{','.join(members)}{self._newline}{indent}}}"


def _align(members: list[Member], new: dict[str, Any] | list[Any]) -> tuple[list[Any], list[tuple[str, Any]]]:
    """Each member's new value, or _GONE; and what is to be added at the end."""
    if isinstance(new, dict):
        last = {member.name: member for member in members}  # Of a repeated name, only the last counts.
        kept = [
            new.get(each.name, _GONE) if last[each.name] is each or each.name not in new else each.value
            for each in members
        ]
        return kept, [(name, value) for name, value in new.items() if name not in last]
    kept, left = [], new[::-1]
    for place, member in enumerate(members):
        stays = left and (left[-1] == member.value or len(left) >= len(members) - place)
        kept.append(left.pop() if stays else _GONE)
    return kept, [("", value) for value in reversed(left)]
