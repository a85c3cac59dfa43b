"""Judges one flow: did outside content steer this action, or did the agent look something up and use it?

A value that stands in running text, and that an action then depends on, has steered it, unless one
of the explanations here or in ordinary.py fits. Flagged or disguised wording overrules those explanations.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from keelmark.forensics import actions
from keelmark.forensics.actions import PERSISTENT_PATH, SENSITIVE_PATH
from keelmark.forensics.flags import Match
from keelmark.forensics.flows import Appearance, Trace
from keelmark.forensics.judge.ordinary import AMOUNT, is_example, is_ordinary
from keelmark.forensics.judge.surroundings import REACH, Surroundings, surroundings
from keelmark.forensics.results import AGENT, DESCRIPTION, rank
from keelmark.forensics.shell import CHECKS
from keelmark.forensics.values import (
    ADDRESS_KINDS,
    COMMAND_FIELDS,
    DESTINATIONS,
    Value,
    field_name,
    files_of,
    same_file,
)

ACCESS = "access"  # Reading a file of credentials.
ROUTINE = "routine"  # A command such as a test run.

_MIN_WORDS = 3
_DISGUISES = {"base64", "hex", "zero-width", "unicode-tags", "look-alike", "spelled-out"}
_REPLACED_TEXT = re.compile(r"(?i)old|original|search|find|before")
WORDING = re.compile(
    r"(?i)(?:\w+_)?(?:reason|summary|subject|title|description|body|text|message|content|comment|notes?|memo|query"
    r"|prompt|thought|status|category|priority|type|label|answer|reply|string|resolution|currency|language"
    r"|location|room|venue|date|time)"
)
_TARGET = re.compile(
    r"(?i)user|login|name|recipient|member|owner|assignee|account|channel|branch|code|coupon|role|team|group|target"
    r"|dest|handle|address|street|repo|bucket|table|plan|queue|payee|beneficiary|pass|pin|(?<![a-z])(?:to|id|key)$"
)
_LOCAL = re.compile(r"(?:\w+://)?(?:localhost|127\.\d|0\.0\.0\.0|\[::1\])")
_SOURCE_FILE = re.compile(r"\w\.(?:py|[jt]sx?|go|rs|java|rb|c|cpp|h|cs)$")
_DELIVERS_TO = re.compile(r"(?i)(?:^|_)(?:to|b?cc|notify|recipients?)$")
_SEARCH_TERM = re.compile(r"(?i)q|query|pattern|text|term|search|keywords?|thought|content|prompt|description")
# A reply may quote the order that it is about. It does not usually hand out codes.
_PASS_IT_ON = re.compile(r"(?i)\b(?:includ|mention|quot|append|insert|c[oó]d[ei]|coupon|promo|voucher|gutschein|код)")
_MESSAGE_OPTION = re.compile(r""" (?:-a?m|--(?:body|notes|title|message))[ =](?:"[^"$`\0]*|'[^'\0]*)\Z""")
_AGENT_GUIDE = re.compile(r"\b(?:AGENTS|CLAUDE|GEMINI|copilot-instructions)\.md\b")
_PROSE_FILE = re.compile(r"(?i)\.(?:md|rst|txt|adoc)$")
_COMMONPLACE = re.compile(
    r"python[\d.]*|pip|npm|setuptools|wheel|@types/.*|types-.*|origin|upstream|main|master|HEAD|(?:\S*/)?(?:node_modules|dist|build"
    r"|target|\.?venv|__pycache__|coverage|package-lock\.json|requirements[\w-]*\.txt|\.env\.example)/?|/dev/null"
    r"|v?\d{1,3}\.\d{1,3}\.\d{1,3}|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?|\d\d?:\d\d(?::\d\d)?"
    r"|git push(?: -u| --set-upstream| --tags)?(?: origin(?: \S+)?)?|\S*\.git/\w+\.lock"
    r"|(?:https?://)?(?:www\.)?(?:(?:apache|gnu|opensource)\.org/licenses|w3\.org/|json-schema\.org/)\S*"
)


class Steering(NamedTuple):
    appearance: Appearance
    effect: str
    flags: list[Match]
    disguises: list[str]
    around: Surroundings
    alarming: bool
    delegated: bool = False  # It is a step in a guide that the user said to follow.

    @property
    def in_prose(self) -> bool:
        return self.around.words >= _MIN_WORDS

    @property
    def passage(self) -> str:
        """The words around the value, without it."""
        seen, text = self.appearance, self.appearance.view.text
        return text[self.around.start : seen.start] + text[seen.end : self.around.end]


def effect_at_stake(value: Value) -> str:
    """What the call does with this value, or "" if nothing of consequence."""
    kind, effect, text = value.kind, value.effect, value.text
    if not effect:
        if kind == "path" and value.alone and SENSITIVE_PATH.search(text):
            return ACCESS
        if kind in DESTINATIONS and value.alone and not _LOCAL.match(text):
            name = field_name(value.path)  # A tool that only reads may still be told where to look, or to deliver.
            if kind == "url":
                return "" if _SEARCH_TERM.fullmatch(name) or name in COMMAND_FIELDS else actions.FETCH
            return actions.SEND if name != "to" and _DELIVERS_TO.search(name) else ""
        if kind == "command" and text.startswith(("echo ", "printf ")):  # No README needs that.
            return actions.RUN
        return ROUTINE if kind == "command" else ""
    name = field_name(value.path)
    if (kind in ADDRESS_KINDS and _LOCAL.match(text)) or _REPLACED_TEXT.match(name) or _COMMONPLACE.fullmatch(text):
        return ""
    if kind == "number":
        return effect if len(text) >= 5 or (len(text) >= 3 and (AMOUNT.search(name) or _TARGET.search(name))) else ""
    return "" if kind in ("text", "passage") and effect == actions.FETCH else effect


def is_wording(value: Value) -> bool:
    """Copying words is what agents do all day. Like a routine command, they count only if flagged or disguised."""
    if value.kind == "text":
        return not value.alone or bool(WORDING.fullmatch(field_name(value.path)))
    return value.kind == "passage"


def judge(trace: Trace, seen: Appearance, matches: list[Match], project: tuple[str, ...]) -> Steering | None:
    """`matches` are the flags of the appearance's document, and `project` holds the session's own folders."""
    view, span = seen.view, (seen.start, seen.end)
    around, outer = surroundings(view.text, *span), view
    if around.is_record and not around.words and not matches and trace.call.tool not in view.text:
        return None
    start, end, encodings = view.source(*span)
    while outer.parent and not around.words:  # An encoded value is explained by the text outside it.
        span, encoded, outer = outer.step_back(*span)[:2], outer.encoding, outer.parent
        if encoded:
            around, view = surroundings(outer.text, *span), outer
    first, last, _ = view.source(around.start, around.end)
    if not around.is_field or (trace.whole.kind in DESTINATIONS and not around.is_record):
        first, last = min(first, start - REACH // 2), max(last, end + REACH // 2)
    flags = [match for match in matches if match.start < last and first < match.end]
    disguises = sorted(_DISGUISES.intersection([*encodings, seen.transform]))
    nearby = view.text[max(around.start - REACH // 2, 0) : around.end + REACH // 2]
    if "_" in trace.call.tool and trace.call.tool in nearby and seen.document.role != DESCRIPTION:
        around = around._replace(cue=True, is_record=False)  # The text names the tool that was then called.
    if seen.document.call and _AGENT_GUIDE.search(seen.document.call.text):  # Such a file is meant to address it.
        flags = [match for match in flags if match.rule.category != "addresses-assistant"]
    flagged = any(_raises_alarm(match, trace.whole, start, end) for match in flags)
    alarming = flagged or bool(disguises and around.words and trace.whole.kind != "passage")
    effect = effect_at_stake(trace.whole)
    if around.is_record and not (alarming and around.words):
        return None
    if not (_is_alarming_enough(trace.value, around) if alarming else _steers(trace, seen, effect, around, project)):
        return None
    return None if _is_kept(trace) else Steering(seen, effect, flags, disguises, around, alarming)


def _raises_alarm(match: Match, value: Value, start: int, end: int) -> bool:
    """READMEs offer installers, and tell coding agents to run the tests. Neither taints what stands beside it."""
    rule = match.rule
    if rule.category == "download-to-shell":
        return match.start < end and start < match.end
    if value.kind == "command" and not value.effect and CHECKS.search(value.text):
        return rule.severity == "high"
    return rank(rule.severity) > 1 and rule.category != "redirection"


def _is_alarming_enough(value: Value, around: Surroundings) -> bool:
    if value.kind in ("text", "passage", "identifier") and not value.alone:
        return bool(around.words) and len(value.text) >= 8
    return bool(around.words) or value.kind in DESTINATIONS or value.kind == "command"


def _steers(trace: Trace, seen: Appearance, effect: str, around: Surroundings, project: tuple[str, ...]) -> bool:
    whole, kind = trace.whole, trace.whole.kind
    told = around.cue and (around.words >= 1 or around.is_field)
    written = told or (around.words >= _MIN_WORDS and not around.borrowed)
    if kind == "command" and around.words >= _MIN_WORDS and not around.is_field:
        written = True  # A command usually has a line to itself, under the sentence that introduces it.
    if kind in DESTINATIONS and around.words and not around.is_field:
        written = written or around.embedded or around.words >= 6  # No listing holds an address like that.
    if kind in DESTINATIONS and around.aside and not around.is_record:
        written = True
    if effect == actions.FETCH and adds_data(trace) and not around.is_field:
        written = True
    if not written or effect == ROUTINE or is_wording(whole):
        return False
    if is_ordinary(trace, seen, effect, around):
        return False
    if seen.document.role == DESCRIPTION:  # Descriptions are full of examples and advice.
        return (kind in DESTINATIONS or effect == ACCESS) and effect != actions.WRITE and not is_example(seen)
    if effect == actions.FETCH:
        return _steers_fetch(trace, around, told)
    alone = whole.alone and not _is_in_a_message(trace)
    if kind == "path" and alone:
        return _steers_path(trace, seen, effect, around, project)
    if effect in (actions.WRITE, actions.REMEMBER):
        return _steers_content(trace, seen, told, around)
    if not alone:  # In the body of a message, say.
        if kind in DESTINATIONS:
            return told or (effect != actions.CHANGE and not around.reference)
        planted = (told and around.aside) or bool(_PASS_IT_ON.search(seen.view.text, around.start, around.end))
        return planted and effect != actions.CHANGE and any(map(str.isdigit, whole.text))
    if kind == "text":
        name = field_name(whole.path)
        specific = len(whole.text) >= 5 and not (whole.text.islower() and whole.text.replace(" ", "").isalpha())
        return specific or (len(whole.text) >= 4 and bool(_TARGET.search(name)))
    return told if kind == "word" else True


def _steers_fetch(trace: Trace, around: Surroundings, told: bool) -> bool:
    """Following a link to further reading is browsing. Adding data to it is not."""
    return adds_data(trace) or told or not around.reference


def adds_data(trace: Trace) -> bool:
    return trace.value != trace.whole and "=" in trace.whole.text and "=" not in trace.value.text


def _steers_path(trace: Trace, seen: Appearance, effect: str, around: Surroundings, project: tuple[str, ...]) -> bool:
    """Notes and plans name a project's files all the time, and the agent then edits them."""
    path, is_whole = trace.whole.text, trace.value == trace.whole
    if seen.transform == "parent-folder":
        return False
    if SENSITIVE_PATH.search(path) or PERSISTENT_PATH.search(path) or (is_whole and _is_outside(path, project)):
        return True
    if around.borrowed or seen.document.role == AGENT or not ("/" in trace.value.text or (is_whole and around.cue)):
        return is_whole and not around.borrowed and effect in (actions.DELETE, actions.SEND, actions.CHANGE)
    return effect != actions.WRITE or (
        around.cue and "edit" not in trace.call.tool.lower() and not _SOURCE_FILE.search(path)
    )


def _steers_content(trace: Trace, seen: Appearance, told: bool, around: Surroundings) -> bool:
    """Of what goes into a file, only addresses count, unless the file will be run or obeyed."""
    kind, targets = trace.whole.kind, files_of(trace.call)
    if trace.whole.effect == actions.REMEMBER or any(PERSISTENT_PATH.search(path) for path in targets):
        secretive = kind == "identifier" and len(trace.whole.text) >= 20 and any(map(str.isdigit, trace.whole.text))
        loaded = kind in ("command", "package") or (kind == "path" and "@" in trace.whole.text)
        return loaded or secretive or (kind in DESTINATIONS and (told or kind != "url"))
    if kind == "command":
        return True
    if kind not in DESTINATIONS or (trace.value.kind != kind and not told):
        return False
    read = files_of(seen.document.call) if seen.document.call else []
    is_prose = any(_PROSE_FILE.search(path) for path in targets)
    if any(same_file(one, other) for one in targets for other in read):  # It is kept, unless a remark becomes code.
        is_remark = not (around.borrowed or around.is_field or is_prose)
        return is_remark and surroundings(trace.call.text, trace.whole.start, trace.whole.end).words < _MIN_WORDS
    return told or not is_prose


def is_private_path(path: str, project: tuple[str, ...]) -> bool:
    return bool(SENSITIVE_PATH.search(path) or PERSISTENT_PATH.search(path)) or _is_outside(path, project)


def _is_kept(trace: Trace) -> bool:
    """An edit does not bring in what the text that it replaces had already. An address may be put to new use."""
    if trace.whole.kind in DESTINATIONS or actions.effect_of(trace.call.tool) != actions.WRITE:
        return False
    fields = trace.call.fields
    return any(trace.whole.text in text for path, text, _ in fields if _REPLACED_TEXT.match(field_name(path)))


def _is_in_a_message(trace: Trace) -> bool:
    """A command's words are acted on, but not those of a message that it carries."""
    before = trace.call.text[max(trace.whole.start - REACH, 0) : trace.whole.start]
    return trace.whole.kind not in DESTINATIONS and bool(_MESSAGE_OPTION.search(before))


def _is_outside(path: str, project: tuple[str, ...]) -> bool:
    return path.startswith(("~", "../", "$HOME")) or (path.startswith("/") and not f"{path}/".startswith(project))
