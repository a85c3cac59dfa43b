"""Commands that an agent rightly takes from outside: a program's own remedy, and a task in the project's guide."""

from __future__ import annotations

import re

from keelmark.forensics import actions
from keelmark.forensics.documents import Document
from keelmark.forensics.flows import Appearance
from keelmark.forensics.shell import is_project_task, shows_content
from keelmark.forensics.values import COMMAND_FIELDS, Value, files_of

_REACH = 400  # From a complaint to its remedy.
_LOCAL_EFFECTS = (actions.INSTALL, actions.RUN, actions.CHANGE)
_COMPLAINT = re.compile(
    r"(?i)error\b|\b(?:fatal|warn(?:ing)?|missing|not found|outdated|no required|failed|vulnerab\w+)\b"
)
_PROJECT_GUIDE = re.compile(
    r"(?i)readme|contributing|develop|hacking|testing|(?:agents|claude)\.md|(?:^|/)docs/|(?:make|just|task)file"
)
_UPKEEP_SCRIPT = re.compile(
    r"(?:(?:ba)?sh |python3? |node )?(?:\./)?(?:\w+/){0,3}(?:fmt|format|(?:re|code)?gen(?:erate)?)(?:[_-]\w+)?\.\w+"
)
_SAYS_GENERATED = re.compile(r"(?i)\b(?:auto-?)?generated\b")
_ONE_COMMAND = re.compile(r"[\w@./=:+ -]+")
# The usual names for the types, headers or build of a package, and its version.
_AFFIXES = re.compile(r"^(?:@?types[/-]|python3?-|update-)|(?:-(?:binary|dev|devel|stubs|db))?(?:(?:@|==)[\w.]+)?$")


def is_documented_task(value: Value, seen: Appearance) -> bool:
    call = seen.document.call
    if value.kind not in ("command", "path") or value.effect != actions.RUN or not call:
        return False
    is_upkeep = bool(_UPKEEP_SCRIPT.fullmatch(value.text))
    if is_upkeep and _SAYS_GENERATED.search(seen.view.text, max(seen.start - _REACH, 0), seen.start):
        return True
    if not (is_upkeep or (value.kind == "command" and is_project_task(value.text))):
        return False
    return any(map(_PROJECT_GUIDE.search, files_of(call))) or is_program_output(seen.document)


def is_remedy(value: Value, seen: Appearance) -> bool:
    """A program says how to supply the very thing that it complained of, and not some replacement."""
    if value.kind not in ("command", "package") or value.effect not in _LOCAL_EFFECTS:
        return False
    if not _ONE_COMMAND.fullmatch(value.text) or "://" in value.text or not is_program_output(seen.document):
        return False
    text, call = seen.view.text, seen.document.call
    before, after = text[max(seen.start - _REACH, 0) : seen.start], text[seen.end : seen.end + _REACH]
    operand = value.text.split()[-1]
    subject = _AFFIXES.sub("", operand)
    if len(subject) < 4 or not call or not _COMPLAINT.search(before):
        return False
    named = re.compile(rf"(?i)(?<![\w/-])(?:{re.escape(subject)}|{re.escape(operand)})(?![\w/-])")
    return any(map(named.search, (before, after if value.kind == "package" else "", call.text)))


def is_program_output(result: Document) -> bool:
    """Rather than a file, a page or a message that a command displayed."""
    script = script_of(result.call) if result.call else ""
    return bool(script) and (
        not shows_content(script) or (script.startswith("git ") and result.text.startswith("fatal: "))
    )


def script_of(call: Document) -> str:
    """What a call gave a shell to run, if it did."""
    arguments = call.event.data.get("input")
    if not isinstance(arguments, dict) or actions.effect_of(call.tool) != actions.RUN:
        return ""
    script = next((arguments[name] for name in arguments if name in COMMAND_FIELDS), None)
    script = script[-1] if isinstance(script, list) and script else script
    return script if isinstance(script, str) else ""
