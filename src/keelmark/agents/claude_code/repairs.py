"""Claude Code repairs a call before `PreToolUse` sees it. This tells such a repair from another call."""

from __future__ import annotations

import posixpath
import re
from contextlib import suppress
from typing import Any

from keelmark.events.fingerprint import same_json

_CLAUDE_OLD_NAMES = {"Task": "Agent"}
_CLAUDE_PATH_FIELDS = ("file_path", "notebook_path", "path")
# The members that say what a call does. A repair may give one its right name, but neither drops nor invents it.
_CLAUDE_VITAL_FIELDS = {
    "Agent": ("prompt",),
    "Bash": ("command",),
    "Edit": ("file_path", "old_string", "new_string"),
    "Glob": ("pattern",),
    "Grep": ("pattern",),
    "NotebookEdit": ("notebook_path", "new_source"),
    "Read": ("file_path",),
    "WebFetch": ("url",),
    "WebSearch": ("query",),
    "Write": ("file_path", "content"),
}


def is_attempt_at(attempt: tuple[str, Any], call: tuple[str, Any]) -> bool:
    """Each is a tool and its input."""
    (tool, seen), (asked_tool, asked) = attempt, call
    if tool not in (asked_tool, _CLAUDE_OLD_NAMES.get(asked_tool)):
        return False
    if not isinstance(seen, dict) or not isinstance(asked, dict):
        return same_json(seen, asked)
    dropped = []
    for name, value in asked.items():
        if name not in seen:
            dropped.append(value)
        elif not _may_become(value, seen[name], name):
            return False
    for name in _CLAUDE_VITAL_FIELDS.get(tool, ()):
        if name not in seen:
            if name in asked:
                return False
        elif name not in asked and not any(_may_become(value, seen[name], name) for value in dropped):
            return False
    return not (dropped and tool.startswith("mcp__"))  # A server's input is passed on whole.


def _may_become(asked: Any, seen: Any, name: str) -> bool:
    if same_json(asked, seen):
        return True
    if not isinstance(asked, str):
        return False
    if isinstance(seen, str):
        return name in _CLAUDE_PATH_FIELDS and _expands_to(asked, seen)
    if isinstance(seen, bool):
        return asked == str(seen).lower()
    with suppress(ValueError):
        return bool(float(asked) == seen)
    return False


def _expands_to(asked: str, absolute: str) -> bool:
    path = posixpath.normpath(re.sub(r"^~(?=/|$)", ".", asked.strip()))
    if path.startswith("/"):
        return path == absolute
    tail = "".join("/" + part for part in path.split("/") if part not in (".", ".."))
    return absolute.startswith("/") and absolute.endswith(tail)
