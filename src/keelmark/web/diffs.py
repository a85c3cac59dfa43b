"""Reads the arguments of an editing tool as a diff."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from keelmark.events.event import objects_in, text_field

Line = tuple[str, str]  # Its sign and its text. The sign is "+", "-", " ", or "@" for a heading.

_PAIRS = (("old_string", "new_string"), ("old_str", "new_str"), ("oldText", "newText"), ("old_text", "new_text"))
_MAX_COMPARISONS = 250_000  # Lines times lines. Beyond it, all the old lines go and all the new ones come.
_PATCH_START = "*** Begin Patch\n"


def diff_of(tool: str, arguments: Any) -> list[Line]:
    """Empty for a call that edits nothing."""
    if not isinstance(arguments, dict):
        arguments = {"input": arguments}
    lines: list[Line] = []
    for edit in [arguments, *objects_in(arguments.get("edits"))]:
        for old, new in _PAIRS:
            if old in edit and new in edit:
                if lines:
                    lines.append(("@", ""))
                lines += _compare(text_field(edit, old), text_field(edit, new))
    if not lines and "write" in tool.lower() and ("file_path" in arguments or "path" in arguments):
        return [("+", line) for line in _lines(text_field(arguments, "content"))]
    for value in () if lines else arguments.values():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and _PATCH_START in text:
                lines += _patch(text.partition(_PATCH_START)[2].partition("\n*** End Patch")[0])
    return lines


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _compare(old_text: str, new_text: str) -> Iterator[Line]:
    old, new = _lines(old_text), _lines(new_text)
    steps: list[Any] = [("replace", 0, len(old), 0, len(new))]
    if len(old) * len(new) <= _MAX_COMPARISONS:
        steps = SequenceMatcher(None, old, new).get_opcodes()
    for step, old_start, old_end, new_start, new_end in steps:
        yield from ((" " if step == "equal" else "-", line) for line in old[old_start:old_end])
        if step != "equal":
            yield from (("+", line) for line in new[new_start:new_end])


def _patch(text: str) -> Iterator[Line]:
    """Codex's own patch format."""
    for line in _lines(text):
        if line.startswith(("***", "@@")):
            yield "@", line.lstrip("*@ ")
        else:
            yield (line[0], line[1:]) if line.startswith(("+", "-", " ")) else (" ", line)
