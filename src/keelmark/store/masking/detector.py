"""Finds secrets by their shape and their surroundings.

re2 finds each candidate in one pass. A closer look then reads a bounded stretch, so the time is linear.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import re2  # type: ignore[import-untyped]

from keelmark.store.masking import rules

MAX_VALUE_BYTES = 4096
MIN_VALUE_BYTES = 4
_MAX_BLOB_BYTES = 1 << 16  # For the rest of a value that is one unbroken run.
_PHRASE = r"""[a-z]{2,12}(?: [a-z]{2,12}){2,23}(?=[\r\n"\\]|$)"""
_APP_PASSWORD = r"""[a-z]{4}(?: [a-z]{4}){3}(?=[\r\n"\\]|$)"""  # As Google issues them.
_PATTERN_MEMORY = 1 << 30  # A ceiling. re2 takes what the pattern and the text need.

PatternError = re2.error


class Span(NamedTuple):
    start: int
    end: int
    kind: str


def compile_re2(pattern: bytes) -> Any:
    options = re2.Options()
    options.encoding, options.max_mem, options.log_errors = re2.Options.Encoding.LATIN1, _PATTERN_MEMORY, False
    return re2.compile(pattern, options)


@cache
def _re(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


_TOKEN_STARTS = [f"(?:{prefix}){letters}{{{least}}}" for _, prefix, letters, least in rules.TOKENS]
_VALUE_START = r"""(?:\\*["'`][^\s"]|[^\s"'\\=])[^"]{2}"""
_NOT_A_WORD = r"""(?:[A-Za-z+/_!@#$%^&~-]{0,19}[0-9]|[A-Za-z+/_-]{20})"""
_CANDIDATES = {
    "named": f"(?:(?:{rules.SECRET_NAME}){rules.VARIANT}(?:{rules.ASSIGNS})|{rules.FLAG}){_VALUE_START}",
    "header": f"(?:{rules.HEADER})[A-Za-z0-9+/_.~=-]{{6}}",
    "key": rules.PRIVATE_KEY,
    "basic": rules.BASIC_FLAG,
    "cookie": rules.COOKIE,
    "password": rules.BEFORE_PASSWORD,
    "signature": f"(?:{rules.BEFORE_SIGNATURE})[A-Za-z0-9%+/_-]{{20}}",
    "marked": "|".join(mark for _, mark, _ in rules.MARKED_TOKENS),
    "dsn": rules.GO_ADDRESS,
    "hinted": f"{rules.HINT}{rules.HINT_GLUE}{_NOT_A_WORD}",
    "token": "|".join(_TOKEN_STARTS),
}
_BOUNDED = "|".join(f"(?:{pattern})" for pattern in _CANDIDATES.values())
CANDIDATE = f"{_BOUNDED}|{rules.JWT}|{rules.URL_PASSWORD}".encode()


@cache
def _re2(pattern: str) -> Any:
    return compile_re2(pattern.encode())


@cache
def _sorter() -> Any:
    """Says which rules fit a candidate, by their place in `_CANDIDATES` and then in `rules.TOKENS`."""
    patterns = re2.Set.MatchSet(_re2(_BOUNDED).options)
    for pattern in [*_CANDIDATES.values()][:-1] + _TOKEN_STARTS:
        patterns.Add(pattern.encode())
    patterns.Compile()
    return patterns


def detect(data: bytes) -> Iterator[Span]:
    # These two can run on without limit. Searched with the rest, a long run would be read again after each find.
    for found in _re2(rules.JWT).finditer(data) if b"eyJ" in data else ():
        yield Span(found.start(), found.end(), "jwt")
    for found in _re2(rules.URL_PASSWORD).finditer(data) if b"://" in data else ():
        yield from _url_password(data, *found.span())
    search, at = _re2(_BOUNDED).search, 0
    while found := search(data, at):
        start, end = found.span()
        rule = min(_sorter().Match(data[start:end]))
        if rule < len(_READERS):
            spans = list(_READERS[rule](data, start, end))
        else:
            spans = list(_token(data, start, end, rule - len(_READERS)))
        if spans and spans[-1].end - spans[-1].start >= MAX_VALUE_BYTES - 64:
            spans[-1] = spans[-1]._replace(end=_run_end("[A-Za-z0-9+/_-]", data, spans[-1].end, _MAX_BLOB_BYTES))
        yield from spans
        # What a name or a header leads to may be a token that says more, or is longer.
        at = spans[-1].end if spans and spans[-1].kind not in VAGUE_KINDS else max(start + 1, end - 64)


VAGUE_KINDS = frozenset({"password", "named-secret", "authorization", "cookie"})


def _run_end(letters: str, data: bytes, at: int, limit: int = MAX_VALUE_BYTES) -> int:
    found = _re(f"(?:{letters})*+").match(data, at, at + limit)
    return found.end() if found else at


def starts_word(data: bytes, at: int) -> bool:
    """The letter of an escape, such as the n of a newline, is not part of the word after it."""
    before = data[max(0, at - 6) : at]
    return not before[-1:].isalnum() or bool(
        _re(r"(?:\\[nrtbf]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}|\[\d*m)$").search(before)
    )


def _token(data: bytes, start: int, end: int, number: int) -> Iterator[Span]:
    kind, _, letters, least = rules.TOKENS[number]
    if kind in rules.AMBIGUOUS_KINDS and not starts_word(data, start):
        return
    start = end - least if kind.endswith("-webhook") else start  # The host stays readable.
    rest = data[end - least : (end := _run_end(letters, data, end))].rstrip(b".")
    wordy = kind == "api-key" and _re("[a-z-]+[0-9]{0,4}").fullmatch(rest) and b"-" in rest
    wordy = wordy or (kind in rules.AMBIGUOUS_KINDS and _is_words(rest))
    if kind == "meta-token":  # Its prefix also opens base64 that is mostly zeros.
        wordy = data[start - 1 : start] in (b"+", b"/") or data[end : end + 1] in (b"+", b"/", b"=") or b"AAAA" in rest
    if not wordy and not _re(r"(?i)[-_x.]*$|.*your.*(?:key|token)|.*[_-]here$").match(rest):
        yield Span(start, end - (data[end - 1 : end] == b"."), kind)
    if kind == "aws-key-id":  # Its secret has no mark, but mostly comes next.
        secret = _re(r"(?:\\[nt]|[^\w+/\\])([A-Za-z0-9+/]{40})(?![\w+/])").search(data, end, end + 120)
        if secret and _looks_random(secret[1]):
            yield Span(*secret.span(1), "aws-secret-key")


def _marked(data: bytes, start: int, end: int) -> Iterator[Span]:
    for kind, mark, whole in rules.MARKED_TOKENS:
        if _re(mark).match(data, start):
            for found in _re(whole).finditer(data, max(0, start - 60), end + 120):
                if found.start() <= start < found.end():
                    yield Span(*found.span(), kind)


def _password(data: bytes, start: int, at: int) -> Iterator[Span]:
    quote = _re(r"""\\*["'`]""").match(data, at) or _re(r"""\\*["'`]$""").search(data[start:at])
    if quote:
        at += len(quote[0]) * data.startswith(quote[0], at)
    end = _quoted_end(data, at, quote[0]) if quote else _run_end(r"""[^\s"'`\\;]""", data, at)
    value = data[at:end]
    if len(value) >= MIN_VALUE_BYTES and value[:1] not in b",}] " and not _is_placeholder(value):
        yield Span(at, end, "password")


def _signature(data: bytes, start: int, end: int) -> Iterator[Span]:
    if data[start : start + 1] != b'"' or b"kty" in data[max(0, start - 3000) : end + 3000]:
        value = data[end - 20 : _run_end("[A-Za-z0-9%+/_=-]", data, end)]
        if not _is_words(value) and not _is_placeholder(value):
            yield Span(end - 20, end - 20 + len(value), "named-secret")


def _hinted(data: bytes, start: int, _end: int) -> Iterator[Span]:
    found = _re(rf"({rules.HINT})({rules.HINT_GLUE})").match(data, start, start + 200)
    if not found or _re(rules.HARMLESS_NAME).search(name := _name_before(data, start) + found[1]):
        return
    at, glue = found.end(), found[2]
    is_next_field = _re(r"""["']\s*,|\n|\\n""").search(glue) and not _re(r"[:|>]").search(glue)
    is_argument = bool(_re(r"""\( ?\\*["'][\w.-]*$""").search(data[max(0, start - 60) : start]))
    if (is_next_field and not is_argument) or _re(rules.ABOUT_A_SECRET).search(name):
        return
    if _re("(?i)pass(?!w|ph)|pwd").match(found[1]):  # Also a verb, a test's result and a folder.
        is_assigned = b"=" in glue or (b":" in glue and name.islower())
        if not is_assigned or not _re("(?i)n?(?:pass|pwd)").fullmatch(name):
            return
    if _re("(?i)pass|pwd").match(found[1]):
        value = data[at : _run_end(r"""[^\s"'`\\<]""", data, at)].rstrip(b".,;:)*")
        sound = len(value) >= 7 and _re(r"(?=.*[A-Za-z])(?=.*[0-9])[^(\[=]*$").match(value)
        if sound and not _is_placeholder(value) and not _re(r"\w*[._/-][\w./:-]*").fullmatch(value):
            yield Span(at, at + len(value), "password")
            return
    value = data[at : _run_end("[A-Za-z0-9+/_~-]", data, at)]
    value += data[at + len(value) : _run_end("=", data, at + len(value), 2)]
    is_hex_key = _re("[0-9a-f-]{32,}").fullmatch(value) and _re(rules.HEX_KEY_NAME).search(name)
    if is_hex_key or (_looks_random(value) and not _re(rules.PUBLIC_ID).match(value)):
        yield Span(at, at + len(value), "named-secret")


def _looks_random(value: bytes) -> bool:
    """Long, in both cases, and changing between them more often than words do. No hash or UUID is."""
    changes = len(_re("[a-z][A-Z0-9]|[0-9][A-Za-z]").findall(value))
    is_mixed = value not in (value.lower(), value.upper()) and len(_re("[A-Z0-9]").findall(value)) * 4 > len(value)
    return len(value) >= 16 and is_mixed and changes * 8 >= len(value) and not _is_words(value)


def _name_before(data: bytes, at: int) -> bytes:
    before = data[max(0, at - 40) : at]
    return before[len(before) - _run_end("[A-Za-z0-9_.-]", before[::-1], 0) :]


def _private_key(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Each line by itself, so that it is known again under line numbers, diff marks or other line ends."""
    if b"END " in data[max(0, start - 16) : start]:
        return
    at = opened = end
    while line := _re(r"(\\+u[0-9a-f]{4}|\\+[nrt])|((?:[A-Za-z0-9+/=]|\\+/)+)|-----").search(data, at, at + 8192):
        if line[0] == b"-----" or line.start() - end > 200:
            return
        at = line.end()
        is_last = _re(r"""[^A-Za-z]*(?:[nrt][^A-Za-z]*){0,4}?-----END""").match(data, at, at + 60)
        if line[2] and (
            _is_key_line(line[2]) or (is_last and not line[2].isdigit() and (end > opened or len(line[2]) >= 8))
        ):
            yield Span(*line.span(), "private-key")
            end = at


def _is_key_line(run: bytes) -> bool:
    return len(run) >= 40 or (len(run) >= 20 and not _re(r"(?:[A-Z]?[a-z]{2,}|/)+|[0-9a-fA-F]+").fullmatch(run))


def _url_password(data: bytes, start: int, end: int) -> Iterator[Span]:
    colon = data.find(b":", start + 3, end)
    start = start + 3 if colon < 0 else colon + 1
    value = data[start : end - 1]
    if len(value) > MAX_VALUE_BYTES or (colon < 0 and _is_words(value)):
        return
    if _is_password_in_address(value):
        yield Span(start, end - 1, "url-password")


def _dsn(data: bytes, at: int, _end: int) -> Iterator[Span]:
    found = _re(r"""\w:(?!//)([^\s"'`\\]+)$""").search(data, max(0, at - 200), at)
    if found and _is_password_in_address(found[1]):
        yield Span(*found.span(1), "password")


def _is_password_in_address(value: bytes) -> bool:
    return len(value) > 1 and not _is_placeholder(value) and value.lower() not in (b"pass", b"passwd", b"password")


def _basic_flag(data: bytes, _start: int, at: int) -> Iterator[Span]:
    value = data[at : _run_end(r"""[^\s"'\\]""", data, at)]
    if b"curl" in data[max(0, at - 300) : at] and len(value) >= MIN_VALUE_BYTES and not _is_placeholder(value):
        yield Span(at, at + len(value), "password")


def _header(data: bytes, start: int, end: int) -> Iterator[Span]:
    value = data[end - 6 : _run_end(r"[A-Za-z0-9+/_.~=:|-]|\\+/", data, end)].rstrip(b".:")
    is_whole_header = _re(r"(?i)authorization.*(?:bearer|basic|token) $").match(data, start, end - 6)
    if is_whole_header:
        sound = not (_names_a_secret(value) and (value.isupper() or len(value) < 14)) and value != b"header"
    else:
        sound = len(value) >= 8 and not _is_words(value) and not value.startswith(b"AWS4-")
    if sound and not _is_placeholder(value):
        yield Span(end - 6, end - 6 + len(value), "authorization")


def _cookie(data: bytes, _start: int, at: int) -> Iterator[Span]:
    end = _run_end(r"""[^\r\n"'\\]""", data, at)
    for found in _re(r"=([^\s;]{16,})").finditer(data, at - 1, end):
        if not _is_placeholder(found[1]) and not _is_words(found[1]):
            yield Span(*found.span(1), "cookie")


def _named(data: bytes, start: int, end: int) -> Iterator[Span]:
    yield from list(_assigned(data, start)) or _hinted(data, start, end)


def _assigned(data: bytes, start: int) -> Iterator[Span]:
    opening = rf"""(?:({rules.SECRET_NAME}){rules.VARIANT}({rules.ASSIGNS})|{rules.FLAG})(\\*["'`])?"""
    found = _re(opening).match(data, start)
    if not found:
        return
    name = _name_before(data, start) + (found[1] or found[0].split()[0])
    sign, quote, at = found[2] or b" ", found[3], found.end()
    is_password = bool(_re(rules.PASSWORD_NAME).search(name))
    is_setting, is_phrase = _is_setting(name, sign), name.lower().endswith((b"phrase", b"mnemonic"))
    if _re(rules.HARMLESS_NAME).search(name):
        return
    if quote:
        end = _quoted_end(data, at, quote)
        opens = data[at : at + 1] not in b",}]:)"  # Or else the quote closed a string that ends in the name.
        sound = opens and _is_literal(data[at:end], name, may_be_words=is_password or is_setting or is_phrase)
    elif sign[:1] in b'"\\' and (number := _re(r"[0-9]+(?=\s*[,}])").match(data, at)):
        end, sound = number.end(), _is_bare_literal(data, at, number.end(), name, sign)
    elif words := _re(_PHRASE if is_phrase else _APP_PASSWORD).match(data, at):
        end, sound = words.end(), is_phrase or is_password
    else:
        letters = r"""[^\s"'`\\]|\\++[^nrt"'\s]""" if is_setting or b":" in sign else r"""[^\s"'`\\&;<,]"""
        end = at + len(data[at : _run_end(letters, data, at)].rstrip(b",;" if is_setting else b",;.:)}]"))
        sound = _is_bare_literal(data, at, end, name, sign)
    value = data[at:end]
    if sound and len(value) >= (MIN_VALUE_BYTES if is_password else 6) and not _is_placeholder(value):
        yield Span(at, end, "password" if is_password else "named-secret")


def _quoted_end(data: bytes, at: int, quote: bytes) -> int:
    """A quote inside the value has more backslashes than the one that opened it."""
    depth = len(quote) - 1
    for found in _re(r"""(\\*+)(["'`\n]|(?<=\\)n)|\\++""").finditer(data, at, at + MAX_VALUE_BYTES):
        slashes, mark = len(found[1] or b""), found[2]
        if mark == quote[-1:] and slashes % (2 * depth + 2) == depth:
            return found.end() - len(quote)
        if mark == b"\n" or (mark == b"n" and slashes % 2) or (mark == b'"' and slashes < max(depth, 1)):
            return found.start()
    return min(len(data), at + MAX_VALUE_BYTES)


def _is_placeholder(value: bytes) -> bool:
    return value.lower() in rules.NOT_VALUES or bool(_re(rules.PLACEHOLDER).search(value))


def _is_words(value: bytes) -> bool:
    """An identifier or a phrase, as opposed to something generated."""
    word = r"(?:[A-Z]{0,4}[a-z]{2,14}+(?![a-z])|[A-Z]{2,14}+(?![A-Za-z]))(?:[0-9]{1,3}(?=[_.-]|[A-Z][a-z]{3}))?"
    return bool(_re(rf"(?:{word}|[a-z][0-9](?=_)|T$|[ _./:!?-])++").fullmatch(value))


def _names_a_secret(value: bytes) -> bool:
    return _is_words(value) and bool(_re("(?i)pass(?:word|wd)|secret|token|key|credential").search(value))


def _is_literal(value: bytes, name: bytes, *, may_be_words: bool) -> bool:
    if b" " in value:  # A passphrase, unless it reads as a sentence, or as code between two strings.
        is_prose = _re(r"^[A-Z][a-z]* |^ | $|(?i:password)|[(){}=]").search(value)
        return (may_be_words and not is_prose) or _is_generated(value)
    if _names_a_secret(value) and (value.isupper() or value.lower() in name.lower()):
        return False
    return may_be_words or not _is_words(value) or bool(_re(rules.SURE_NAME).search(name))


def _is_bare_literal(data: bytes, at: int, end: int, name: bytes, sign: bytes) -> bool:
    """Without quotes, a value may as well be code or prose."""
    value, is_password = data[at:end], bool(_re(rules.PASSWORD_NAME).search(name))
    is_element = sign.lstrip(b"\\\"'") == b">"
    if is_password and _is_setting(name, sign) and _re(r"[\[{(].*[0-9].*(?<![\])},])$").match(value):
        return True
    if _re(r"[\[{(]|[&*!][a-z_.]+$|[A-Za-z_][\w.?]*[(\[<][\w.,(\[<>\])]*$").match(value):
        return False
    if _is_setting(name, sign):
        return not (_names_a_secret(value) and value.isupper())
    if _re(r"[A-Za-z_][a-zA-Z_]*[0-9]{0,2}(?:[?!]?\.[A-Za-z_]\w*)+(?:[()\[!]|$)|[a-zA-Z_]+[(\[]").match(value):
        return _is_generated(value)
    if is_element and data[end : end + 2] != b"</":
        return False
    if value.isdigit():  # In JSON, a name such as `tests_pass` holds a count.
        return is_password and (sign[:1] not in b'"\\' or not name.lower().endswith(b"pass"))
    if not _is_words(value):
        return len(value) >= 8 or (is_password and not value.isalpha())
    if is_element:
        return is_password
    ends_line = bool(_re(r"""[\r\n"]|\\+[rn"]|$""").match(data, end))
    is_code = value.istitle() or (_names_a_secret(value) and not _re("[a-z-]+").fullmatch(value))
    return ends_line and sign in (b": ", b"=", b" ") and not is_code and bool(_re(rules.SURE_NAME).search(name))


def _is_generated(value: bytes) -> bool:
    """For a value that looks like code or prose: whether some part of it is long, and is no word."""
    return any(not _is_words(run) and not run.islower() for run in _re("[A-Za-z0-9]{14,}").findall(value))


def _is_setting(name: bytes, sign: bytes) -> bool:
    """NAME=value. The first letter may be a newline's n."""
    return sign == b"=" and name[1:].isupper()


_READERS: list[Callable[[bytes, int, int], Iterator[Span]]] = [
    _named, _header, _private_key, _basic_flag, _cookie, _password, _signature, _marked, _dsn, _hinted,
]  # fmt: skip
