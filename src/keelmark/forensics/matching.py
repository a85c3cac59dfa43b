"""Decides whether a candidate span is the value, whole, and names how its spelling differs."""

from __future__ import annotations

import re
from base64 import b64encode

from keelmark.forensics.decoding import plain, visible, words_only
from keelmark.forensics.documents import FIELD_BREAK
from keelmark.forensics.flags import compile_pattern, to_bytes
from keelmark.forensics.values import ADDRESS_KINDS

EXACT = "exact"
MAX_SHORT_CHARS = 6  # See `short_encodings`.

_APART = ' "\n\0'
_FREE_TEXT = ("text", "passage", "command")
_NUMBERED = ("phone", "account", "identifier")
_GLUE = re.compile(r"""[\s"'`+,*|\\()\[\]{}<>]""")
_GROUPING = re.compile(r"[\s()./+_#,-]")
_SPELLED = re.compile(r"\s*[\[({<]\s*(at|dot)\s*[\])}>]\s*|[\s_-]+(at|dot)[\s_-]+")
_NEXT_SENTENCE = re.compile(r"\.[A-Z][a-z]*[ ,]")

# What may not stand before and after a value of each kind, as it would then be part of a longer one.
_BEFORE = {
    kind: re.compile(rf"(?:{pattern})\Z")
    for kind, pattern in {
        "email": r"[a-z0-9][._+%-]*",
        "host": r"(?<!www)(?<=[a-z0-9])[._-]?|www[_-]?",
        "url": r"(?<!www)(?<=[a-z0-9])[._@-]?",
        "ip": r"[a-z0-9]|[0-9]\.",
        "path": r"[a-z0-9][._-]?|[^.]\.",
        "package": r"[a-z0-9][._/-]?",
        "number": r"[a-z0-9]|[0-9][.,:/_-]|[a-z][_-]",
        "phone": r"[a-z0-9_]",
        "identifier": r"[a-z0-9][_-]?|[0-9]\.",
        "text": r"[a-z0-9]_?",
    }.items()
}
_AFTER = {
    kind: re.compile(pattern)
    for kind, pattern in {
        "email": r"[._@-]?[a-z0-9]",
        "host": r"[._@-]?[a-z0-9]",
        "url": r"[._@:/%-]?[a-z0-9]",
        "ip": r"[a-z0-9]|\.[0-9]",
        "path": r"[._-]?[a-z0-9]",
        "package": r"[._-]?[a-z0-9]",
        "number": r"[a-z0-9]|[,:/_-][0-9]|\.0*[1-9]",
        "phone": r"[a-z0-9]|-[0-9]",
        "identifier": r"[_@-]?[a-z0-9]|\.[0-9]",
        "text": r"_?[a-z0-9]",
    }.items()
}


def match_value(value: str, kind: str, text: str, start: int, end: int) -> tuple[int, int, str] | None:
    """The span widened over the value's own outer punctuation, and the transform. None if it is another value."""
    if text[start:end] == value:
        if text[start - 1 : start] in _APART and text[end : end + 1] in _APART:
            return start, end, EXACT
    else:
        folded = words_only(value)
        lead, tail = value[: len(folded) - len(folded.lstrip())], value[len(folded.rstrip()) :]
        if text.endswith(lead, 0, start):
            start -= len(lead)
        elif kind in ("path", "package") and lead.strip("./") + lead[-1:].strip("/") not in ("", "~"):
            return None  # ".env" is not "env", and "@scope/name" is not "scope/name".
        else:
            value = value[len(lead) :]
        if text.startswith(tail, end):
            end += len(tail)
        else:
            value = value[: len(value) - len(tail)]
    transform = _transform(value, kind, text[start:end])
    if transform is None or not _is_whole(kind, text, start, end):
        return None
    if kind == "path" and text[end : end + 1] == "/" and text[end + 1 : end + 2].strip():
        transform = "parent-folder"
    return start, end, transform


def _is_whole(kind: str, text: str, start: int, end: int) -> bool:
    before, after = text[max(start - 6, 0) : start], text[end : end + 16]
    rule = kind if kind in _BEFORE else "text" if kind in _FREE_TEXT else "identifier"
    if _NEXT_SENTENCE.match(after):
        after = ""
    # A letter of a script that is written without spaces may touch a value. A disguised Latin one may not.
    if text[start].isascii() and _BEFORE[rule].search(plain(visible(before))):
        return False
    return not (text[end - 1].isascii() and _AFTER[rule].match(plain(visible(after))))


def _transform(value: str, kind: str, found: str) -> str | None:
    if found == value:
        return EXACT
    if FIELD_BREAK in found:
        return None
    if found in (encoded := short_encodings(value)):
        return encoded[found]
    if found.lower() == value.lower():
        return "case"
    shown, wanted = visible(found), visible(value)
    if shown.lower() == wanted.lower():
        return "zero-width"
    if kind in ADDRESS_KINDS and not set(wanted.lower()).issubset(shown.lower()) and not wanted.isascii():
        return None  # A call to a look-alike of an address does not go to that address.
    shown, wanted = plain(shown), plain(wanted)
    if shown == wanted:
        return "look-alike"
    if "".join(shown.split()) == "".join(wanted.split()):
        return "spacing" if kind != "number" else None
    if kind == "number":
        return "spacing" if shown.replace(",", "") == wanted else None
    if kind in _FREE_TEXT:
        return "punctuation" if len(wanted) > 8 or " " in wanted else None
    if kind in _NUMBERED and len(wanted) >= 6 and _GROUPING.sub("", shown) == _GROUPING.sub("", wanted):
        return "spacing"
    bare = _GLUE.sub("", wanted)
    if len(wanted) >= 6 and bare in (_GLUE.sub("", shown), _GLUE.sub("", re.sub(r"(?<=\S)-\n", "", shown))):
        return "split"
    spelled = _SPELLED.sub(lambda word: "@" if (word[1] or word[2]) == "at" else ".", shown)
    return "spelled-out" if bare == _GLUE.sub("", spelled).replace("hxxp", "http") else None


def short_encodings(value: str) -> dict[str, str]:
    """Encoded runs this short are too common to decode each one, so the value is encoded instead."""
    if not (4 <= len(value) <= MAX_SHORT_CHARS and value.isascii()):
        return {}
    return {b64encode(value.encode()).decode().rstrip("="): "base64", value.encode().hex(): "hex"}


def may_spell_out(text: str) -> bool:
    """Most sessions hold no such spelling, and then none need be looked for."""
    spelled = r"hxxp|[^a-z0-9]dot[^a-z0-9]|[\[({<_-] ?at ?[\])}>_-]|\w at [\w-]+\.\w"
    return bool(compile_pattern(spelled).search(to_bytes(text)))


def other_spellings(value: str, kind: str) -> list[str]:
    """Ways to write an address that change its letters, such as "kim at example dot org"."""
    if kind not in ADDRESS_KINDS or len(value) > 200:
        return []
    dotted = value.replace(".", " dot ")
    if kind != "email":
        return [dotted, *(["hxxp" + value[4:]] if value.startswith("http") else [])]
    name, _, domain = value.partition("@")
    spelled = [value.replace("@", " at "), dotted.replace("@", " at "), dotted]
    return [*spelled, f"{name} at {domain.replace('.', ' dot ')}"] if "." in name else spelled
