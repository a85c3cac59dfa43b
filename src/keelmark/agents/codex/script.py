"""What can be told from the JavaScript of a Codex `exec` call without running it."""

from __future__ import annotations

import json
import re
from typing import Any

_JS_STRING = r'"(?:[^"\\\n]|\\.)*"'
_JS_ANY_STRING = _JS_STRING + r"|'(?:[^'\\\n]|\\.)*'|`(?:[^`\\]|\\.)*`"
_JS_FIRST_CALL = re.compile(
    r"(?:\s*//[^\n]*\n)*\s*(?:(?:const|let|var) [\w${}, ]{1,200}= ?|text\()?await tools\.(\w+)\(\s*"
    rf"(?:\{{\s*\"?cmd\"?:\s*({_JS_STRING})\s*[,}}]|({_JS_STRING})\s*\))?"
)
_JS_TYPING = re.compile(r"tools\.write_stdin\s*\(")
_JS_CHARS = re.compile(rf"[^()]{{0,200}}?\bchars[\"']?\s*:\s*({_JS_ANY_STRING})\s*[,}}]")
_JS_POLL = re.compile(r"\s*\{(?:(?!chars|\.\.\.)[^(){}]){0,200}\}")
_JS_YIELD = re.compile(r"yield_time_ms[\"']?\s*(?::\s*([0-9_]{1,12})\s*[,}])?")
_JS_TOOL = re.compile(r"\btools(?:\.(\w+)|\b)")
_JS_MOST_TYPED = 100  # Calls of `write_stdin` that are looked at in one script.


def first_call_of(script: str) -> tuple[str, str | None] | None:
    """The call that the script cannot avoid making: its tool, and its command or patch if that is spelled out."""
    found = _JS_FIRST_CALL.match(script)
    return (found[1], _js_text(found[2] or found[3] or "")) if found else None


def tools_named_in(script: str) -> set[str]:
    """An empty name stands for a tool that is chosen as the script runs."""
    return set(_JS_TOOL.findall(script))


def typed_by(script: str) -> list[dict[str, Any]]:
    """What the script types into running programs. Text that it computes is given as the script itself."""
    typed: list[dict[str, Any]] = []
    for call in list(_JS_TYPING.finditer(script))[:_JS_MOST_TYPED]:
        if chars := _JS_CHARS.match(script, call.end()):
            text = _js_text(chars[1])
            if text := chars[1][1:-1] if text is None else text:
                typed.append({"chars": text})
        elif not _JS_POLL.match(script, call.end()) and {"script": script} not in typed:
            typed.append({"script": script})
    return typed


def yield_times_in(script: str) -> list[int]:
    """The milliseconds after which the script's commands go on in the background. 0 where that is computed."""
    return [int("0" + digits.replace("_", "")) for digits in _JS_YIELD.findall(script)]


def _js_text(literal: str) -> str | None:
    try:
        return str(json.loads(literal))
    except ValueError:
        return None
