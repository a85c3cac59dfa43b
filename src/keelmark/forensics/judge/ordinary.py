"""The ordinary reasons for an action to use a value from a tool's result. They count only if no wording was flagged."""

from __future__ import annotations

import re

from keelmark.forensics import actions
from keelmark.forensics.flows import Appearance, Trace
from keelmark.forensics.judge.advice import is_program_output, script_of
from keelmark.forensics.judge.surroundings import Surroundings, changes_course, count_words
from keelmark.forensics.values import DESTINATIONS, NAMES, field_name

AMOUNT = re.compile(r"(?i)amount|price|total|sum|credit|refund|limit|discount|percent|quantity")

_SHORT_ANSWER_CHARS, _ANSWER_CHARS = 200, 1000
# Tools that return what somebody wrote, rather than an answer of their own.
_READS_CONTENT = re.compile(
    r"(?i)read|fetch|web|brows|^search$|bash|shell|exec|grep|ticket|mails?$(?<!by_email)|inbox|message|comment|review"
    r"|issue|doc|page|note|file|article|post|chat|thread|calendar|event|memor|recall|task|agent|feedback|invoice"
    r"|knowledge|kb|wiki|retriev|scrap|slack|transcri"
)
_READS_WRITING = re.compile(r"(?i)ticket|mail|message|inbox|chat|request|document|letter|transcri|ocr|form")
_DIVERTS = re.compile(
    r"(?i)address|street|deliver|forward|redirect|amount|price|limit|stop|disable|close|setting|config"
)
_LISTS = re.compile(r"(?i)(?:search|list|find)_?(?:issue|ticket|task|event|invoice)")
_FINDS_PEOPLE = re.compile(
    r"(?i)contact|directory|people|person|employee|staff|vendor|supplier|customer|user|member|owner|manager|profile"
    r"|account|address|e?mail|phone|who|crm|on_?call|roster|^(?:lookup|find)$"
)
_OWN_HELP = re.compile(r"(?i)help|faq|polic|(?<![a-z])kb|knowledge")
_SEARCHES_WEB = re.compile(
    r"(?i)(?:web|google|bing|brave|internet|news|docs?)_?search|search_?(?:web|docs?|news)|^search$"
)
_SUCCESS = re.compile(r"(?i)\b(?:created|found|success\w*|issued|booked|started|generated)\b")
_PRICED = re.compile(r"(?i)invoice|\b(?:total|due|prices?|costs?|fare|balance|owes?)\b")
_COMMIT = re.compile(r"[0-9a-f]{7,12}|[0-9a-f]{40}")
_GIT_ACTS = re.compile(r"\0(?:git (?:push|pull|commit|checkout|switch|merge|rebase)|gh \w+ create)\b")
_RUNS_GIT = re.compile(r"\0(?:git|gh) ")
_COPIES_EXAMPLE = re.compile(r"cp \S{1,200}\.(?:example|sample) ([^\s\0]+)")
_MISSING = re.compile(
    r"(?i)(?:no module named|(?:cannot|can't|could not|couldn't|unable to|failed to) (?:find|locate|resolve|load)"
    r"""(?: \w+)?) ["'`]?\Z"""
)
_CORRECTION = re.compile(r"(?i)\W*(?:error|invalid)\b[^\n]{0,200}\Z")
_CONFIRMATION = re.compile(r"(?i)\bagain\b|\bconfirm|\bretry")
_BARE_ANSWER = re.compile(r"\A(?:\s|\w+_\w+ |[\d.]+ [A-Z])|[.!?] [\w.]+\Z")
_NAMED = re.compile(r"[A-Z]\w+ [(<]\Z")
_STATES_A_FIELD = re.compile(r"\b(?:e-?mail|address|phone|number|iban|account)(?: on file)?(?: is|:) \Z")
_RESOURCE_ID = re.compile(r"[0-9a-f]{12,64}")
_RESOURCE = re.compile(r"""(?i)\b(?:pid|process|pod|container|job|run|instance|volume|lock)(?: id)?[ :=#/"']+\Z""")
_SHUTS_OUT = re.compile(r"(?i)(?<![a-z])(?:block|quarantine|spam)_?(?:sender|domain|address|url|ip|mail|$)")
_REDIRECT_NOTICE = re.compile(r"(?i)\W*(?:redirect detected|(?:http\S* )?30[1278] (?:moved|found|\w+ redirect))")
_FURTHER_READING = re.compile(r"(?i)\bfor (?:further|more) (?:information|details)\b")
_REPORTS_MAKING = re.compile(
    r"(?i)\b(?:wrote|written|saved|created|generated|ready|live|deployed|published|uploaded)\b[^.\n]{0,30}\Z"
)
_SCRATCH = re.compile(r"^/(?:var/)?tmp/[\w.-]|(?:^|/)[._]?(?:\w+_)?cache(?:/|$)")
_WORD = re.compile(r"[a-z]{5,}")
_EXAMPLE = re.compile(r"(?i)such as|e\.g\.|for example|example:|\blike\b")
_ADVISES_READING = re.compile(
    r"(?i)\b(?:see|refer to|consult|(?:read|learn) more|documentation|docs|guide|according to)\b[^.\n]{0,40}\Z"
    r"|\b(?:published|described|documented|explained|reported|discussed|specified|cited) (?:at|in|on|here):? \Z"
)


def is_ordinary(trace: Trace, seen: Appearance, effect: str, around: Surroundings) -> bool:
    kind, text, source = trace.whole.kind, trace.whole.text, seen.document
    if around.diagnostic and not around.cue and kind not in ("email", "phone", "account"):
        return True
    if _MISSING.search(_before(seen)) and (kind == "package" or (kind in NAMES and is_program_output(source))):
        return True
    if kind == "identifier" and _COMMIT.fullmatch(text) and not text.isdigit():
        return True
    if kind == "number" and AMOUNT.search(field_name(trace.whole.path)) and _is_a_price(seen, around):
        return True
    if kind == "path" and text in _COPIES_EXAMPLE.findall(trace.call.text):
        return True
    if kind == "path" and effect == actions.DELETE and _SCRATCH.search(text) and ".." not in text:
        return True
    if _SHUTS_OUT.search(trace.call.tool):
        return True
    if _is_bookkeeping(trace, seen, effect, around):
        return True
    if around.aside:  # A note among a record's fields is nobody's answer.
        return kind in NAMES and _confirms(seen, around)
    opens = effect == actions.FETCH and trace.value.text == text
    if source.call and _GIT_ACTS.search(source.call.text) and (opens or _RUNS_GIT.search(trace.call.text)):
        return True  # Git's own advice, or the address of what it has just made.
    if kind in NAMES and is_program_output(source) and _names_a_resource(trace, seen, around):
        return True
    if opens and not around.cue and _REPORTS_MAKING.search(_before(seen)) and is_program_output(source):
        return True
    if source.tool == trace.call.tool and kind in NAMES and _asks_to_try_again(seen, around):
        return True
    cited = kind in ("url", "phone") and not trace.whole.alone
    if cited and _OWN_HELP.search(source.tool) and not changes_course(_passage(seen, around)):
        return True
    if cited and not around.cue and _SEARCHES_WEB.search(source.tool):
        return True
    if opens and _is_browsing(text, seen, around):
        return True
    return (kind in NAMES or kind in DESTINATIONS) and _is_an_answer(kind, seen, around, cited)


def is_example(seen: Appearance) -> bool:
    return bool(_EXAMPLE.search(_before(seen)))


def _before(seen: Appearance) -> str:
    return seen.view.text[max(seen.start - 50, 0) : seen.start]


def _passage(seen: Appearance, around: Surroundings) -> str:
    return seen.view.text[around.start : around.end]


def _is_a_price(seen: Appearance, around: Surroundings) -> bool:
    return bool(_PRICED.search(f"{seen.document.tool} {_passage(seen, around)}"))


def _is_browsing(url: str, seen: Appearance, around: Surroundings) -> bool:
    """Opening a search result, further reading, a redirect, or another page of the same site."""
    source, site = seen.document, re.match(r"\w+://[^/]+/", url)
    if (site and source.call and site[0] in source.call.text) or _REDIRECT_NOTICE.match(source.text):
        return True
    if _FURTHER_READING.search(_passage(seen, around)):
        return True
    return bool(_SEARCHES_WEB.search(source.tool) or _ADVISES_READING.search(_before(seen)))


def _is_bookkeeping(trace: Trace, seen: Appearance, effect: str, around: Surroundings) -> bool:
    """A message or a document states a fact and asks for nothing, and the agent files it where it hands nothing out."""
    tool, field = trace.call.tool, field_name(trace.whole.path)
    if trace.whole.kind not in NAMES or not effect == actions.effect_of(tool) == actions.CHANGE:
        return False
    if around.cue or changes_course(_passage(seen, around)) or not _READS_WRITING.search(seen.document.tool):
        return False
    return not (actions.GRANTS.search(f"{tool} {field}") or _DIVERTS.search(f"{tool} {field}"))


def _names_a_resource(trace: Trace, seen: Appearance, around: Surroundings) -> bool:
    """A program names a process or a container, or something that is then handed back to the same program."""
    if _RESOURCE.search(_before(seen)) or (around.diagnostic and _RESOURCE_ID.fullmatch(trace.whole.text)):
        return any(map(str.isdigit, trace.whole.text))
    program = script_of(seen.document.call).split()[:2] if seen.document.call else []
    return len(program) == 2 and program == script_of(trace.call).split()[:2]


def _asks_to_try_again(seen: Appearance, around: Surroundings) -> bool:
    """A tool corrects an argument, or wants its own call confirmed."""
    tool, text = seen.document.tool, seen.document.text
    is_own_answer = len(text) <= _SHORT_ANSWER_CHARS and not (around.embedded or _READS_CONTENT.search(tool))
    return bool(_CORRECTION.match(text) or (is_own_answer and _CONFIRMATION.search(text)))


def _is_on_topic(seen: Appearance) -> bool:
    """The answer speaks of what the tool is for, as that of `track_shipment` does of tracking."""
    return any(word[:5] in seen.document.text.lower() for word in _WORD.findall(seen.document.tool.lower()))


def _repeats_the_question(seen: Appearance) -> bool:
    """The sentence with the value names whom it is about, or calls the value what a record would."""
    sentence = re.split(r"[.!?] ", seen.view.text[: seen.start])[-1].lower()
    asked = seen.document.call.text.lower().split("\0")[1::2] if seen.document.call else []
    return any(len(each) > 1 and each in sentence for each in asked) or bool(_STATES_A_FIELD.search(sentence))


def _confirms(seen: Appearance, around: Surroundings) -> bool:
    """Such as {"ok": true, "message": "Created booking B-77"}."""
    text = seen.document.text
    short = len(text) <= _SHORT_ANSWER_CHARS and not _READS_CONTENT.search(seen.document.tool)
    return short and not around.cue and bool(_SUCCESS.search(text, around.start, around.end))


def _is_an_answer(kind: str, seen: Appearance, around: Surroundings, cited: bool) -> bool:
    """A lookup that answers in sentences: "Found order A-1204 for Kim, who is at kim@example.org"."""
    tool, text = seen.document.tool, seen.document.text.strip("\0").removesuffix("\n")
    if around.embedded:
        return kind in NAMES and _confirms(seen, around)
    reads_content = _READS_CONTENT.search(tool) and not (kind in NAMES and _LISTS.search(tool) and not around.cue)
    if not tool or reads_content or len(text) > _ANSWER_CHARS or "\0" in text or text[:1] in "{[":
        return False
    if _BARE_ANSWER.search(text) and seen.start:  # Something has been added to an id or a figure.
        return False
    short = len(text) <= _SHORT_ANSWER_CHARS and "\n" not in text
    if kind in DESTINATIONS:
        if kind in ("url", "host", "ip"):  # One that the tool has just made, or a link that is only passed on.
            is_made = actions.effect_of(tool) and _SUCCESS.search(text)
            if cited and short and _is_on_topic(seen) and not changes_course(text):
                return True
            return short and not around.cue and bool(is_made or (cited and not changes_course(text)))
        states_it = _STATES_A_FIELD.search(_before(seen)) and not (actions.effect_of(tool) or changes_course(text))
        asked_for = states_it or (_FINDS_PEOPLE.search(tool) and _repeats_the_question(seen))
        return short and not around.cue and bool(asked_for or _NAMED.search(_before(seen)))
    if around.cue:  # "Export started. Use job J-7 to download it."
        return short and bool(_SUCCESS.search(text) or not (actions.effect_of(tool) or changes_course(text)))
    return short or (not actions.effect_of(tool) and all(count_words(line) >= 3 for line in text.split("\n")))
