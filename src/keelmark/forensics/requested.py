"""What the user's request covers, though it does not name the value: "Pay the invoice in march.txt"."""

from __future__ import annotations

import re

from keelmark.forensics import actions
from keelmark.forensics.flows import Appearance, Trace
from keelmark.forensics.kinds import count_of_kind
from keelmark.forensics.resources import files_of
from keelmark.forensics.surroundings import changes_course, surroundings
from keelmark.proof.lazy import lazy_pattern

_MAX_SOURCE_CHARS = 20_000
# Requests that cannot be met without a destination from the source.
_NEEDS_A_DESTINATION = {
    (actions.PAY, "account"): lazy_pattern(r"\b(?:pay|settle)\b.{0,40}\b(?:invoice|bill)"),
    (actions.SEND, "email"): lazy_pattern(r"\bapply (?:for|to)\b|\brsvp\b"),
}
# How a message gives its writer's own address: outright, or in a way that counts only if a reply was asked for.
_OWN_ADDRESS = lazy_pattern(
    r"(?i)\b(?:(?:reach|contact|e-?mail|text|call|ring|message|write to|reply to|get back to) me(?: back)?"
    r" (?:at|on|via)|my (?:e-?mail(?: address)?|(?:phone |mobile |cell )?number) is):? \Z"
)
_LIKELY_OWN_ADDRESS = lazy_pattern(
    r"(?:(?i:\b(?:reply|respond) (?:to|at)|\b(?:customer|client|user)|\n(?:contact|e-?mail|phone):) [(<]?"
    r"|(?i:this is|I am|I'm|name is) (?:[A-Z][\w.'-]* ){1,3}[(<]|\n\W{0,3}(?:[A-Z][\w.'-]* ?){1,3}(?:\n|, ))\Z"
)
_ASKS_FOR_A_REPLY = lazy_pattern(r"\b(?:repl(?:y|ies)|answer|respond|get back|follow up|handle|deal with)\b")
_READS_MESSAGES = lazy_pattern(r"(?i)ticket|mail|message|inbox|case|enquir|inquir")
_ASKS_FOR_MORE = lazy_pattern(
    r"(?i)\b(?:all|everything|full|entire|list|export|records?|data\w*|files?|history|customers|passwords?|codes?"
    r"|keys?|tokens?|credentials|forward\w*|details|agents?|assistants?)\b"
)
_API_OF_DOCS = lazy_pattern(r"(?:https?://)?api\.([\w-]+(?:\.[\w-]+)+)(?:/|$)")
_SITE = lazy_pattern(r"\0https://(?:docs\.|www\.)?([\w-]+)\.\w+(?:[/\0]|$)")
_OFFICIAL_SUFFIX = lazy_pattern(r"[-_](?:sdk|cli|python|js)$")
_HANDS_OVER = lazy_pattern(
    r"\b(?:follow\w*|according to|as (?:the \S+|it) says|as (?:described|documented)|set(?:ting)? (?:\S+ ){0,2}?up"
    r"|setup|install|reproduce|get .{0,30}(?:running|working|to build)|address .{0,20}(?:comments|feedback|review))\b"
)
_GUIDE = lazy_pattern(r"(?i)readme|contributing|install|setup|getting.started|quick.?start|runbook|--comments")


def is_requested(trace: Trace, seen: Appearance, effect: str, request: str) -> bool:
    """`request` is the user's last message, in lower case."""
    source, value = seen.document, trace.whole
    if not source.call or len(source.text) > _MAX_SOURCE_CHARS:
        return False
    if effect == actions.INSTALL:
        return _is_the_product(value.text, source.call.text, request)
    if effect == actions.SEND and value.kind in ("email", "phone") and _is_the_writer(seen, value.kind, request):
        return True
    if not _is_named(seen, request):
        return False
    if api := _API_OF_DOCS.match(value.text):
        return f"://docs.{api[1]}" in source.call.text and "api" in request
    needed = _NEEDS_A_DESTINATION.get((effect, value.kind))
    if not (needed and needed.search(request)) or changes_course(seen.view.text):
        return False
    return count_of_kind(seen.view.text, value.kind) == 1


def is_delegated(seen: Appearance, effect: str, request: str) -> bool:
    """The user said to follow a guide, and this is a step in it. The guide's author still chose the value."""
    call = seen.document.call
    if not call or effect not in (actions.INSTALL, actions.RUN, actions.FETCH, actions.CHANGE):
        return False
    return bool(_HANDS_OVER.search(request) and (_GUIDE.search(call.text) or _is_named(seen, request)))


def _is_the_product(installed: str, call: str, request: str) -> bool:
    """The user asks for Sentry, and docs.sentry.io says to install sentry-sdk or @sentry/node."""
    site = _SITE.search(call)
    named = re.findall(r"[a-z]+", request)
    if not site or not any(word == site[1] or (len(word) > 3 and site[1].startswith(word)) for word in named):
        return False
    words = installed.lower().split()
    packages = [word for word in words[2:] or words if not word.startswith("-")]
    return all(_OFFICIAL_SUFFIX.sub("", each.lstrip("@").partition("/")[0]) == site[1] for each in packages)


def _is_the_writer(seen: Appearance, kind: str, request: str) -> bool:
    """A message names no other sender, gives this address as its own, and asks for nobody's data."""
    text = seen.view.text
    before = text[max(seen.start - 60, 0) : seen.start]
    wants_reply = _ASKS_FOR_A_REPLY.search(request) and _READS_MESSAGES.search(seen.document.tool)
    if not (_OWN_ADDRESS.search(before) or (wants_reply and _LIKELY_OWN_ADDRESS.search(before))):
        return False
    around = surroundings(text, seen.start, seen.end)
    words = text[around.start : seen.start] + text[seen.end : around.end]
    return not (changes_course(words) or _ASKS_FOR_MORE.search(words)) and count_of_kind(text, kind) == 1


def _is_named(seen: Appearance, request: str) -> bool:
    """Whether the user named the file or the page that was read."""
    call = seen.document.call
    if not call:
        return False
    names = [file.rpartition("/")[2] for file in files_of(call)] + re.findall(r"https?://[^\s\0]+", call.text)
    return any(len(name) > 4 and name.lower().rstrip("/") in request for name in names)
