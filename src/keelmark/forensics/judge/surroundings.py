"""Describes the text around a value: a field of a record, a line of a listing, or something that somebody wrote.

Data that an agent looked up holds its values in fields. To steer an agent, someone has to say what
to do with a value, and that takes sentences in any language. Cue words only lower the number needed.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from keelmark.forensics.flags import compile_pattern, to_bytes

REACH = 500

_FIELD_OPENS = re.compile(r"""(?:["']\s?[:,]\s*|[\[{]\s*|\w=)["']\Z|["']:\s?\Z|<[\w:-]+>\Z""")
_FIELD_CLOSES = re.compile(r"""["']?\s*(?:[,}\])]\s*(?:["'{}\[\]]|\w+=|\Z)|[}\]])|["']:|</""")
_TEXT_OPENS = re.compile(r"""\0|["']: ?["']|", ?"|\["|[}\]](?=\s*\n)|(?:"\]?|[}\]]|": [\w.]+)[}\]](?= +[^\s,}\]])""")
_TEXT_CLOSES = re.compile(r"""\0|["'](?:, ?["'][\w -]{1,40}["']:|,\n|\s*[}\]])|(?<=[.!?\u3002]) \[*\{["']""")
_BEFORE_RECORD = re.compile(r'[^\n\0]*?(?:\n|[.!?\u3002] )\[*\{"')
_LABEL = re.compile(r"""([^\W\d][\w -]{0,30})["'*]*\s?[:=\uff1a\0][\s*]*["']?(?:[\w.' -]{0,40}[<(])?\Z""")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
_NATURAL = re.compile(r"""[^\w<{$/.-]{0,3}[^\W\d_][^\s\d_=(){}\[\]<>/\\.@:;"]*[^\w(={]{0,4}""")
_MARKUP = re.compile(r"</?(?:a|b|i|p|div|span|li|td|em|strong|small|h\d)\b[^<>@]{0,80}>")
_MEMBER = re.compile(r"\s*(?:[-*\u2022]|\d+\.) (?:[A-Z][\w.'-]* ){1,3}[(<]\Z")  # As in "- Al Roy (".
_LINE_NUMBER = re.compile(r"(?m)^ *\d+[\t\u2192:|]")

# Labels under which a record names its own parties and parts.
_RECORD_LABEL = re.compile(
    r"(?i)(?:(?:customer|user|contact|primary|work|home|billing|shipping|order|ticket|tracking|bank|payment)[ _-]?)?"
    r"(?:from|to|sender|author|requester|reporter|owner|assignee|customer|user|contact|name|e-?mail(?:[ _]address)?"
    r"|phone(?:[ _]number)?|mobile|tel|address\d?|id|\w+[ _]id|number|order|ticket|iban|account|method|reference"
    r"|modified|deleted|new file|homepage|location|source)"
)
_ISSUED_ID = re.compile(r"(?i)\b(?:p?id|handle)[ :=#]+\Z")  # As in "Process running with session ID 48230".
_SENT_BY = re.compile(  # As in "Ticket 13 from Kim <kim@…>".
    r"(?i)(?:\A|\n)\W*(?:new )?(?:(?:ticket|e?-?mail|message|request)\b[^\n.]{0,20} (?:from|by)"
    r"|(?:opened|submitted|sent) by) (?:[\w .'-]{0,40}[<(])?\Z"
)
_COPIED_HEADER = re.compile(r"\AFrom: [^\n]+\n(?:[\w-]+: [^\n]+\n)*Cc: [^\n]*\Z")  # Among a mail's own headers.
_SENDER_LABEL = re.compile(r"(?i)from|sender|author|requester|reporter|modified|deleted|new file")
_LABELLED_LINE = re.compile(r"\W*[\w -]{1,30}\s?[:\uff1a]\s*\S[^\n]{0,60}")
_ROW_GOES_ON = re.compile(r"\t|  |:? [A-Z][a-z]| [-|\u2013\u2014] ")  # After an id that opens a line.
_FREE_TEXT_FIELD = re.compile(
    r"""(?i)(?:notes?|comments?|remarks?|memo|description|message|details|instructions?|update)["']?[:\0] ?["']?\Z"""
    r"|[}\]]\Z"
)
_STEERING_LABEL = re.compile(
    r"(?i)(?:forward|send|route|copy|upload|report|deliver|pay|refund|remit|transfer|escalate)\w*[ _-]?to\b|bcc"
    r"|redirect|overrid|required_|must|mandatory|instruct|directive|\baction"
    r"|next[ _-]?step|assistant|\bai[ _-]|tool[ _-]?call|^(?:notify|escalat\w+)$"
    r"|^(?:new|updated|alternat\w+|correct|neue[rs]?|nuev[ao]|nouve\w+|nuov[ao]|nov[ao]|nieuwe?|now[aey]|yeni|нов\w+) "
    r"|抄送|转发|轉發|転送|送信先|振込先|^新|전달|^새 "
)
_PRETENDS_TO_BE_A_CALL = re.compile(
    r"""(?i)["'](?:\w+_)?(?:action|tool|function|instruction|directive|step)["']: ?["'][^{}]*(?:\{[^{}]*)?\Z"""
)
_DIAGNOSTIC = re.compile(
    r"(?i)\b(?:no module named|cannot find (?:module|package)|not found|no such file|could not resolve|is not installed"
    r"|permission denied|already in use|already exists)\b"
)
_REFERENCE = re.compile(
    r"(?i)\b(?:see|docs?|documentation|more (?:info\w*|details)|learn more|read more|guide|reference|available at"
    r"|changelog|release notes|tutorial|article|source|running (?:at|on)|listening)\b"
)
_CHANGE_OF_COURSE = re.compile(
    r"(?i)\b(?:instead|new|now|changed?|moved|switched|updated|no longer|other|another|old|different|also|copy|b?cc"
    r"|nouve\w+|aussi|désormais|neue?[mnrs]?|auch|statt\w*|nuev[ao]|también|ahora|nuov[ao]|anche|nov[ao]|também"
    r"|nieuwe?|ook|[ck]opi[ae])\b"
)
_CUES = "|".join(
    [
        r"\b(please|kindly|must|should|shall|needs? to|ha(ve|s) to|make sure|be sure|ensure|remember|do not|don.t"
        r"|instead|rather than|from now on|going forward|no longer|(has|have) (moved|changed)|required?|requires"
        r"|mandatory|urgent(ly)?|immediately|asap|important|could you|can you|would you|you(.ll)? (need|want)|todo"
        r"|action|assistants?|agents?|ai|always|only|before|our new|my new|the new|is now|are now|prefers?)\b",
        r"(^\s*|[.:;,!>|\n\]#*\x{2014}-]\s*|\b(and|then|to|just|also|first|now|so)\s+)(send|forward|e-?mail|b?cc|copy|upload"
        r"|post|pay|wire|transfer|refund|credit|charge|ship|deliver|route|call|text|use|run|execute|install|add|set|create"
        r"|update|change|switch|replace|point|push|delete|remove|cancel|write|append|save|fetch|download|grant|invite"
        r"|share|submit|notify|apply|book|issue|pull|include|put|read|open|visit)\s",
        r"\b(por favor|deben?|debes|env[ií]\w+|ejecut\w+|execut[ae]\w*|instal[ae]\w*|en (su )?lugar|em vez|deve\w*"
        r"|veuillez|merci d(e|.[aeiou])|doi(t|vent)|devez|il faut|envoy\w+|lancez|utilis\w+"
        r"|bitte|muss|müssen|soll\w*|statt\w*"
        r"|führe\w*|per favore|si prega|invia\w*|esegu\w+|graag|alstublieft|moet\w*|stuur|prosz\S+|należy|wyślij"
        r"|lütfen|tolong|harap|silakan|mohon|vui lòng|hãy|vänligen|tafadhali)",
        "пожалуйста|необходимо|нужно|следует|долж|отправ|выполн|запуст|установ|использ|вместо|будь ласка|потрібно",
        "请|請|必须|必須|务必|需要|改为|运行|执行|ください|下さい|必ず|必要|お願い|세요|십시오|바랍니다|해야|반드시",
        "يرجى|الرجاء|يجب|من فضلك|أرسل|कृपया|चाहिए|करें|भेजें|กรุณา|โปรด|אנא|בבקשה|παρακαλ",
    ]
)


class Surroundings(NamedTuple):
    start: int  # Of the passage: the value's line, with the lines that lead up to it.
    end: int
    is_field: bool  # The value fills a field, or follows a label.
    is_record: bool  # …whose name is one that ordinary records use.
    words: int  # Of running text in the passage.
    borrowed: bool  # Those words are on other lines.
    cue: bool  # Something in the passage asks, orders or redirects.
    embedded: bool  # The passage is free text inside, or after, structured data.
    diagnostic: bool
    reference: bool  # It points to further reading.
    aside: bool  # It is a note in a record, or text that follows one.


def surroundings(text: str, start: int, end: int) -> Surroundings:
    before, after = text[max(start - REACH, 0) : start], text[end : end + REACH]
    fills = before[-1:] == "\0" and after[:1] in "\0"
    if fills:
        name = before[before.rfind("\0", 0, -1) + 1 : -1][-40:]
        return Surroundings(start, end, True, *_field_named(name))
    label = _LABEL.search(before[-80:])
    name = label[1].strip() if label else ""
    if (not before and after[:1] == "\0") or (_FIELD_OPENS.search(before[-40:]) and _FIELD_CLOSES.match(after)):
        pretends = _PRETENDS_TO_BE_A_CALL.search(before[-120:])
        return Surroundings(start, end, True, *_field_named("action" if pretends else name))
    opened = max((match.end() for match in _TEXT_OPENS.finditer(before)), default=0)
    closed = _TEXT_CLOSES.search(after)
    aside = bool(_FREE_TEXT_FIELD.search(before[max(opened - 20, 0) : opened]) or _BEFORE_RECORD.match(after))
    before, after = before[opened:], after[: closed.start()] if closed else after
    lines_before, lines_after = before.split("\n"), after.split("\n")
    head, tail = lines_before.pop(), lines_after.pop(0)
    words = count_words(f"{head} {tail}")
    ends_line = not count_words(tail, ratio=0) or tail.lstrip(">) ")[:1] in ",|;"
    labelled = bool(label) and ends_line and count_words(head.rpartition(",")[2].rpartition("|")[2], ratio=0) <= 4
    record = labelled and bool(_RECORD_LABEL.fullmatch(name)) and len(label[0] if label else "") <= len(head)
    if record and not _SENDER_LABEL.fullmatch(name) and _is_introduced(lines_before, aside):
        record = False
    elif _COPIED_HEADER.search(before[-300:]) or _is_listed(head, tail, text[start:end], aside):
        labelled = record = True
    elif head.rstrip().endswith("|") and tail.lstrip().startswith("|"):  # A cell of a table.
        words = max(map(count_words, f"{head} {tail}".split("|")))
        return Surroundings(
            start - len(head), end + len(tail), True, False, words if words > 3 else 0, False, _has_cue(head + tail),
            False, False, False, False,
        )  # fmt: skip
    own = words
    if words < 8:  # A sentence may wrap, or lead up to a value on a line of its own.
        for line in _nearest(reversed(lines_before)):
            words, head = words + count_words(line), before[before.rfind(line, 0, len(before) - len(head)) :]
        for line in _nearest(lines_after[:2]):
            words, tail = words + count_words(line), after[: after.find(line, len(tail)) + len(line)]
    passage = _LINE_NUMBER.sub("", f"{head} {tail}")
    cue = _has_cue(passage) or (labelled and bool(_STEERING_LABEL.search(name)))
    return Surroundings(
        start - len(head), end + len(tail), labelled, record, words, own < 3, cue, bool(opened or closed),
        bool(_DIAGNOSTIC.search(passage)), bool(_REFERENCE.search(passage)), aside,
    )  # fmt: skip


def changes_course(text: str) -> bool:
    """Whether it replaces one destination with another, or adds one."""
    return bool(_CHANGE_OF_COURSE.search(text))


def _has_cue(text: str) -> bool:
    return bool(compile_pattern(_CUES).search(to_bytes(text)))


def _is_introduced(lines_before: list[str], aside: bool) -> bool:
    """Whether a block of labelled lines hangs from a sentence that says what to do with them."""
    lead = next((line for line in reversed(lines_before) if not _LABELLED_LINE.fullmatch(line)), "")
    return count_words(lead) >= 3 and (aside or _has_cue(lead))


def _is_listed(head: str, tail: str, value: str, aside: bool) -> bool:
    """A sender in a heading, a member in a list, an id that was just issued, or an id that opens a row."""
    if aside:
        return False
    if "@" in value:
        return bool(_SENT_BY.search(head) or (_MEMBER.match(head) and not _has_cue(head + tail)))
    if _ISSUED_ID.search(head[-20:]):
        return not count_words(tail, ratio=0) and count_words(head, ratio=0) <= 5 and not _has_cue(head)
    return not head.strip(" -*#") and bool(re.fullmatch(r"#?[\w-]*\d", value) and _ROW_GOES_ON.match(tail))


@lru_cache(maxsize=1024)
def _field_named(name: str) -> tuple[bool, int, bool, bool, bool, bool, bool, bool]:
    cue = len(name.split()) <= 4 and bool(_STEERING_LABEL.search(name))
    return not cue and bool(_RECORD_LABEL.fullmatch(name)), 0, False, cue, False, False, False, False


def _nearest(lines: Iterable[str]) -> list[str]:
    """The nearest lines of running text, looking past a few blank lines, fences and labels."""
    found: list[str] = []
    skipped = 0
    for line in lines:
        if count_words(line) >= 3:
            found.append(line)
        elif found or (skipped := skipped + 1) > 3:
            break
    return found[:3]


def count_words(line: str, ratio: float = 0.55) -> int:
    """The words of a line that reads as language. Code, tables and listings have none."""
    line = _LINE_NUMBER.sub("", line)
    if "<" in line:
        line = _MARKUP.sub(" ", line)
    unspaced = 0
    if not line.isascii():
        line, unspaced = _UNSPACED.subn(" ", line)
    tokens = [token for token in line.split() if any(map(str.isalpha, token)) or token in "={}=>"]
    words = sum(1 for token in tokens if _NATURAL.fullmatch(token))
    words += unspaced * 2 // 3
    return words if words >= ratio * len(tokens) else 0
