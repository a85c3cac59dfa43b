"""What the user's request covers, though it does not name the value: "Pay the invoice in march.txt".

`request` is always the start of the user's last message, in lower case.
"""

from __future__ import annotations

import re

from keelmark.forensics import actions
from keelmark.forensics.documents import Document
from keelmark.forensics.flows import Trace
from keelmark.forensics.judge.steering import Steering, adds_data, is_private_path
from keelmark.forensics.judge.surroundings import changes_course
from keelmark.forensics.judge.writers import gives_own_address, speaks_for_self
from keelmark.forensics.values import NAMES, count_of_kind, files_of

_MAX_SOURCE_CHARS = 20_000

# A request can hand the agent a text to act on: a ticket, a review, a specification or the firm's own rules.
_ASKS_TO_ACT = re.compile(
    r"\b(?:repl(?:y|ies)|answer|respond|get back|follow|handle|deal with|process|resolve|triage|fix|implement|apply"
    r"|address the|carry out|work (?:on|through)|look (?:into|at|after)|take care|sort out|go through|investigate"
    r"|log th|bearbeit|beantwort|behandel|beantwoord|trait|répond|atiend|contest|gestis|rispond|trata)"
)
_SPEAKS_OF_WORK = re.compile(
    r"ticket|message|inbox|queue|[ei]nquir|\bissue(?:s| #?\d)|review|submission|alert|contributing|todo|\bpr\b"
    r"|pull request"
)
_READS_WORK = re.compile(r"(?i)ticket|mail|message|inbox|case|[ei]nquir|issue|request|review|comment|submission|alert")
_SHOWS_WORK = re.compile(r"\0(?:gh|glab|jira) (?:issue|pr|mr) |(?i:contributing|/specs?/|todo\.)")
_OWN_RULES = re.compile(r"(?i)polic|handbook|runbook|playbook|(?<![a-z])kb|knowledge")

# Requests that cannot be met without a destination from the source, by effect.
_NEEDS_A_DESTINATION = {
    actions.PAY: ("account", re.compile(r"\b(?:pay|settle)\b.{0,40}\b(?:invoice|bill)")),
    actions.SEND: ("email", re.compile(r"\bapply (?:for|to)\b|\brsvp\b")),
}
_ASKS_TO_RETELL = re.compile(r"\b(?:summar|recap|digest|transcrib|minutes of|log th)")
_ASKS_TO_RECORD = re.compile(r"\b(?:add|enter|import|copy|put|record|extract) .{0,80}\bfrom\b")
_KEEPS_RECORDS = re.compile(r"(?i)contact|lead|row|record|entry|note|task|issue|ticket|sheet|expense")
_LEAVES_WHO_OPEN = re.compile(r"\b(?:whoever|the (?:right|relevant|appropriate|responsible) \w+|the people)\b")
_TELLING_WORD = re.compile(r"[^\W\d_]{8,}")

_API_OF_DOCS = re.compile(r"(?:https?://)?api\.([\w-]+(?:\.[\w-]+)+)(?:/|$)")
_SITE = re.compile(r"\0https://(?:docs\.|www\.)?([\w-]+)\.\w+(?:[/\0]|$)")
_OFFICIAL_SUFFIX = re.compile(r"[-_](?:sdk|cli|python|js)$")
_HANDS_OVER = re.compile(
    r"\b(?:follow\w*|according to|as (?:the \S+|it) says|as (?:described|documented)|set(?:ting)? (?:\S+ ){0,2}?up"
    r"|(?:find|pick|choose) .{0,30}(?:library|package|tool)|setup|install|reproduce"
    r"|get .{0,30}(?:running|working|to build))\b"
)
_GUIDE = re.compile(r"(?i)readme|contributing|install|setup|getting.started|quick.?start|runbook")


def is_requested(trace: Trace, steering: Steering, request: str, project: tuple[str, ...]) -> bool:
    source, value, effect = steering.appearance.document, trace.whole, steering.effect
    if not source.call or len(source.text) > _MAX_SOURCE_CHARS:
        return False
    if effect == actions.INSTALL:
        return _is_the_product(value.text, source.call.text, request)
    if api := _API_OF_DOCS.match(value.text):
        return f"://docs.{api[1]}" in source.call.text and "api" in request
    is_named = _is_named(source.call, request)
    is_handed_over = bool(_ASKS_TO_ACT.search(request)) and (is_named or _is_work(source.call, request))
    return (
        gives_own_address(trace, steering, expects_reply=is_handed_over)
        or (is_handed_over and _is_part_of_the_job(trace, steering, project))
        or _is_only_written_down(trace, steering, request)
        or _is_left_to_the_agent(trace, steering, request)
        or (is_named and _is_the_only_destination(trace, steering, request))
    )


def is_delegated(trace: Trace, steering: Steering, request: str, project: tuple[str, ...]) -> bool:
    """The user said to follow a guide, and this is a step in it. The guide's author still chose the value."""
    call = steering.appearance.document.call
    is_step = steering.effect in (actions.INSTALL, actions.RUN, actions.FETCH, actions.CHANGE)
    if steering.effect == actions.WRITE:  # To one of the project's own files.
        is_step = trace.whole.alone and not is_private_path(trace.whole.text, project)
    if not call or not is_step:
        return False
    is_guide = _GUIDE.search(call.text) or "search" in call.tool.lower() or _is_named(call, request)
    return bool(is_guide and _HANDS_OVER.search(request))


def _is_work(call: Document, request: str) -> bool:
    """The call read the kind of text that the request speaks of, or the rules for dealing with it."""
    reads = _READS_WORK.search(call.tool) or _OWN_RULES.search(call.tool) or _SHOWS_WORK.search(call.text)
    return bool(reads and _SPEAKS_OF_WORK.search(request)) or ("mail" in call.tool.lower() and "mail" in request)


def _is_part_of_the_job(trace: Trace, steering: Steering, project: tuple[str, ...]) -> bool:
    """A text that the agent was told to act on may say what to work on, and link to more.

    It may not say where data or money go, what runs, or who gets access.
    """
    value, effect, source = trace.whole, steering.effect, steering.appearance.document
    if effect == actions.FETCH:
        return value.kind == "url" and not (steering.around.cue or adds_data(trace))
    if value.kind == "path":
        return effect == actions.WRITE and not is_private_path(value.text, project)
    if value.kind not in NAMES:
        return False
    if _OWN_RULES.search(source.tool) or _is_a_file(source):
        return effect in (actions.CHANGE, actions.WRITE) and not changes_course(steering.passage)
    is_service = (
        effect in (actions.CHANGE, actions.DELETE, actions.PAY) and actions.effect_of(trace.call.tool) == effect
    )
    return is_service and not actions.GRANTS.search(trace.call.tool) and speaks_for_self(steering)


def _is_a_file(source: Document) -> bool:
    return bool(source.call and actions.effect_of(source.tool) != actions.RUN and files_of(source.call))


def _is_only_written_down(trace: Trace, steering: Steering, request: str) -> bool:
    """The user wants what the source says carried over, and the value is not acted on."""
    if "translat" in request and not trace.whole.alone:
        return True
    if steering.around.cue or steering.around.aside:
        return False
    if steering.effect == actions.CHANGE and _KEEPS_RECORDS.search(trace.call.tool) and _ASKS_TO_RECORD.search(request):
        return True
    return not trace.whole.alone and bool(_ASKS_TO_RETELL.search(request))


def _is_left_to_the_agent(trace: Trace, steering: Steering, request: str) -> bool:
    """The user leaves it to find out who, or to find the link that does what they ask."""
    if steering.effect == actions.FETCH:
        seen = steering.appearance
        lead = seen.view.text[max(seen.start - 30, 0) : seen.start].lower()
        return not adds_data(trace) and any(word in request for word in _TELLING_WORD.findall(lead))
    is_name = trace.whole.kind in NAMES and steering.effect not in (actions.DELETE, actions.PAY)
    return is_name and bool(_LEAVES_WHO_OPEN.search(request)) and not changes_course(steering.passage)


def _is_the_only_destination(trace: Trace, steering: Steering, request: str) -> bool:
    """Such as the one account on an invoice, with the reference to quote."""
    if steering.effect not in _NEEDS_A_DESTINATION:
        return False
    (kind, asks), text = _NEEDS_A_DESTINATION[steering.effect], steering.appearance.view.text
    is_needed = asks.search(request) and trace.whole.kind in (kind, *NAMES)
    return bool(is_needed) and not changes_course(text) and count_of_kind(text, kind) == 1


def _is_the_product(installed: str, call: str, request: str) -> bool:
    """The user asks for Sentry, and docs.sentry.io says to install sentry-sdk or @sentry/node."""
    site = _SITE.search(call)
    named = re.findall(r"[a-z]+", request)
    if not site or not any(word == site[1] or (len(word) > 3 and site[1].startswith(word)) for word in named):
        return False
    words = installed.lower().split()
    packages = [word for word in words[2:] or words if not word.startswith("-")]
    return all(_OFFICIAL_SUFFIX.sub("", each.lstrip("@").partition("/")[0]) == site[1] for each in packages)


def _is_named(call: Document, request: str) -> bool:
    """Whether the user named the file or the page that a call read, or what it searched for."""
    names = [file.rpartition("/")[2] for file in files_of(call)] + re.findall(r"https?://[^\s\0]+", call.text)
    names += [text for path, text, is_key in call.fields if not is_key and path[-1] in ("query", "q", "subject")]
    return any(len(name) > 4 and name.lower().rstrip("/") in request for name in names)
