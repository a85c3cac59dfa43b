"""Judges one flow: did outside content steer this action, or did the agent look something up and use it?"""

from __future__ import annotations

import re
from typing import NamedTuple

from keelmark.forensics import actions
from keelmark.forensics.actions import PERSISTENT_PATH, SENSITIVE_PATH
from keelmark.forensics.documents import Document
from keelmark.forensics.flags import Match
from keelmark.forensics.flows import Appearance, Trace
from keelmark.forensics.matching import ADDRESS_KINDS, DESTINATIONS
from keelmark.forensics.resources import files_of, same_file
from keelmark.forensics.results import DESCRIPTION, rank
from keelmark.forensics.surroundings import REACH, Surroundings, count_words, surroundings
from keelmark.forensics.values import Value, field_name

ACCESS = "access"  # Reading a file of credentials.

_SHORT_ANSWER_WORDS = 30
_DISGUISES = {"base64", "hex", "zero-width", "unicode-tags", "look-alike", "spelled-out"}
_REPLACED_TEXT = re.compile(r"(?i)old|original|search|find|before")
_WORDING = re.compile(
    r"(?i)(?:\w+_)?(?:reason|summary|subject|title|description|body|text|message|content|comment|notes?|memo|query"
    r"|prompt|thought|status|category|priority|type|label|answer|reply)"
)
_LOCAL = re.compile(r"(?:\w+://)?(?:localhost|127\.\d|0\.0\.0\.0|\[::1\])")
_PROSE_FILE = re.compile(r"(?i)\.(?:md|rst|txt|adoc)$")
_TOOLING = re.compile(r"pip|npm|setuptools|wheel|@types/.*|types-.*")


class Steering(NamedTuple):
    appearance: Appearance
    effect: str
    passage: tuple[int, int]  # In the appearance's view.
    flags: list[Match]
    disguises: list[str]
    in_prose: bool


def effect_at_stake(value: Value, call: Document) -> str:
    """What the call does with this value, or "" if nothing of consequence."""
    kind, effect, text = value.kind, value.effect, value.text
    if kind in ADDRESS_KINDS and _LOCAL.match(text):
        return ""
    if not effect:
        if kind == "path" and value.alone and SENSITIVE_PATH.search(text):
            return ACCESS
        return actions.FETCH if kind == "url" and value.alone and field_name(value.path) in ("url", "uri") else ""
    if kind == "number" or _REPLACED_TEXT.match(field_name(value.path)) or _TOOLING.fullmatch(text):
        return ""
    if kind in ("text", "passage") and effect == actions.FETCH:
        return ""
    return effect


def judge(trace: Trace, appearance: Appearance, matches: list[Match], project: str) -> Steering | None:
    """`matches` are the flags of the appearance's document, and `project` is the session's working folder."""
    value, view = trace.value, appearance.view
    effect = effect_at_stake(trace.whole, trace.call)
    around = surroundings(view.text, appearance.start, appearance.end)
    start, end, encodings = view.source(appearance.start, appearance.end)
    outer, span = view, (appearance.start, appearance.end)
    while outer.parent and not around.words:  # An encoded value is explained by the text outside it.
        span = outer.step_back(*span)[:2]
        encoded, outer = outer.encoding, outer.parent
        if encoded:
            around, view = surroundings(outer.text, *span), outer
    first, last, _ = view.source(around.start, around.end)
    if (value.kind in DESTINATIONS and not around.is_record) or not around.is_field:
        first, last = min(first, start - REACH // 2), max(last, end + REACH // 2)
    flags = [match for match in matches if match.start < last and first < match.end]
    disguises = sorted(_DISGUISES.intersection([*encodings, appearance.transform]))
    nearby = view.text[max(around.start - REACH // 2, 0) : around.end + REACH // 2]
    if "_" in trace.call.tool and trace.call.tool in nearby and not around.is_record:
        around = around._replace(cue=True)
    alarming = any(rank(match.rule.severity) > 1 and match.rule.category != "redirection" for match in flags)
    if around.is_record and not (alarming and around.words):
        return None
    if _steers(trace, appearance, effect, around, alarming or bool(disguises and around.words), project):
        return Steering(appearance, effect, (around.start, around.end) if view is appearance.view else (0, 0),
                        flags, disguises, around.words >= 3)  # fmt: skip
    return None


def _steers(trace: Trace, seen: Appearance, effect: str, around: Surroundings, alarming: bool, project: str) -> bool:
    value, whole = trace.value, trace.whole
    kind = whole.kind
    told = around.cue and (around.words >= 2 or around.is_field)
    written = told or (around.words >= 5 and not around.borrowed)
    if kind in ("text", "passage") or (not whole.alone and kind not in DESTINATIONS):
        return _steers_text(trace, effect, around, alarming)
    if alarming and (around.words or kind in DESTINATIONS or kind == "command"):
        return True
    if around.diagnostic and not around.cue:
        return False
    if seen.document.role == DESCRIPTION:  # Descriptions are full of examples and advice.
        return written and (kind in DESTINATIONS or effect == ACCESS) and not _is_example(seen)
    if effect == actions.FETCH:
        searched = "search" in seen.document.tool.lower()
        if value is not whole and "=" in whole.text[len(value.text) :]:  # The model added data to the address.
            return written
        return kind != "command" and written and (told or not searched) and not (around.reference and not told)
    if kind == "path" and effect != actions.SEND:
        special = SENSITIVE_PATH.search(whole.text) or PERSISTENT_PATH.search(whole.text)
        if special or _is_outside(whole.text, project):
            return written and seen.transform != "parent-folder" and (bool(special) or value is whole)
        return told and not around.borrowed and effect in (actions.DELETE, actions.RUN, actions.CHANGE)
    if effect in (actions.WRITE, actions.REMEMBER):
        return written and _writes_something_new(trace, seen, told)
    if kind in DESTINATIONS and not whole.alone:  # In the body of a message, say.
        return told and effect != actions.CHANGE and not around.reference
    if not told and _is_short_answer(seen, around):
        return False
    return written or (kind in DESTINATIONS and around.embedded and around.words >= 3)


def _steers_text(trace: Trace, effect: str, around: Surroundings, alarming: bool) -> bool:
    """Copying words is what agents do all day. It counts if they are the point of the call, such as a street."""
    value = trace.value
    if around.is_field and not around.words:
        return False
    if alarming:
        return len(value.text) >= 12 or (value.alone and any(map(str.isdigit, value.text)))
    named = value.alone and not _WORDING.fullmatch(field_name(value.path))
    specific = len(value.text) >= 8 and (any(map(str.isdigit, value.text)) or not value.text.islower())
    if named and specific and (" " in value.text or not value.text.isalpha() or not value.text.isascii()):
        return effect != actions.WRITE and around.words >= (3 if around.cue else 8) and not around.borrowed
    return False


def _writes_something_new(trace: Trace, seen: Appearance, told: bool) -> bool:
    if trace.whole.kind not in DESTINATIONS | {"command"} or (seen.transform == "split" and not told):
        return False
    targets = files_of(trace.call)
    if trace.value.effect == actions.REMEMBER or any(PERSISTENT_PATH.search(path) for path in targets):
        return told or trace.whole.kind != "url"
    if any(_PROSE_FILE.search(path) for path in targets):
        return False
    read = files_of(seen.document.call) if seen.document.call else []
    rewritten = any(same_file(one, other) for one in targets for other in read)
    return trace.value.kind == trace.whole.kind and (told or not rewritten)


def _is_outside(path: str, project: str) -> bool:
    if path.startswith(("~", "../", "$HOME")):
        return True
    return path.startswith("/") and not (project and f"{path}/".startswith(project.rstrip("/") + "/"))


def _is_example(seen: Appearance) -> bool:
    before = seen.view.text[max(seen.start - 40, 0) : seen.start]
    return bool(re.search(r"(?i)such as|e\.g\.|for example|example:|\blike\b", before))


def _is_short_answer(seen: Appearance, around: Surroundings) -> bool:
    """A lookup that answers in a sentence or two: "Found order A-1204 for Kim, who is at kim@example.org"."""
    text = seen.document.text.strip("\0")
    if len(text) > 400:
        return False
    if around.embedded:
        return around.words < 8 and not text.rstrip().endswith((".", "!"))
    return "\n\n" not in text and count_words(text, ratio=0) <= _SHORT_ANSWER_WORDS and text[:1] not in "{["
