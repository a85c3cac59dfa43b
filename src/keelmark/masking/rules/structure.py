"""Secrets for which a name vouches from a distance: from a sibling field, the item before, or the line above."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.masking.decoding import EDGE
from keelmark.masking.patterns import near
from keelmark.masking.rules.names import OPENS_BLOCK, SECRET_NAME, TYPE, is_password_name, name_before, named
from keelmark.masking.rules.rule import (
    EDGES,
    HARMLESS,
    IN_LINE,
    JUDGED_BYTES,
    LINE_END,
    QUOTE,
    QUOTES,
    Rule,
    line_around,
    run_end,
    run_start,
    surroundings,
    word_at,
)
from keelmark.masking.rules.values import (
    is_generated,
    is_in_code,
    is_words,
    looks_like_password,
    looks_random,
    names_a_secret,
)
from keelmark.masking.spans import Span

_REACH = 2000  # Of a sibling field.
_MAX_DEPTH = 6  # Of what may lie between two siblings.
_Q = f"{QUOTE}?"
_NAME_FIELD = r"(?i:name|key|label|id|field|variable|header|purpose|title|env)"
_LABEL = rf"{_NAME_FIELD}(?:{_Q}[ \t]*(?::|=>?)[ \t]*{_Q}|>)"
_VALUE_WORDS = (b"value", b"default", b"computed", b"plaintext")
_VALUE_FIELD = f"(?i:(?:[a-z]+_|parameter|option|secret|string|current|plain)?(?:{b'|'.join(_VALUE_WORDS).decode()}))"
# What some tools wrap a value in: OTLP's types, and XML's elements.
_INSIDE = rf"(?:[{{\[\s]*{_Q}(?:(?:string|array|bytes)_?[Vv]alue|values){_Q}\s*:\s*)*"
_VALUE = rf"(?<![\w.-]){_VALUE_FIELD}{_Q}[ \t]*(?::|=>?)[ \t]*{_INSIDE}|<{_VALUE_FIELD}>"
# Fields that say of their sibling `value` that it is secret, as the clouds and password managers print them.
_SECRET_TYPE = (
    rf"(?:CONCEALED|[Ss]ecure[Ss]tring|(?i:(?:is_?)?(?:sensitive|secret|masked|secured)){_Q} *[:=] *true"
    rf"|vault\.azure\.net/secrets/[\w/-]+|keyName{_Q}: {_Q}key[12]|name{_Q}: {_Q}password2|type{_Q}: ?{_Q}secret)"
)
_COOKIE_FIELD = rf"(?:httpOnly|sameSite){_Q}: ?"


def _item(data: bytes, at: int) -> tuple[int, int]:
    """The stretch around `at` that holds its siblings: an XML element, an object in braces, or an item of YAML."""
    low, high = surroundings(data, at, _REACH)
    if not any(word in data[low:high].lower() for word in _VALUE_WORDS):
        return at, at
    line, line_end = line_around(data, at)
    rest = data[at:line_end]
    if near(r"<[\w:-]+ [^<>]*$").search(data, line, at):  # An attribute. Its element may have a `value` inside.
        tag_end = run_end("[^>]", data, at, high - at)
        return data.rfind(b"<", line, at), tag_end if b"/>" in rest else min(high, tag_end + JUDGED_BYTES)
    if b"</" in rest:
        return at, run_end(r"\s*[^\s<]+|\s*</?(?i:name|key|value|string|description)>", data, at, high - at)
    if near(rf"[ \t]*(?:- +)?[\w-]+:(?: +{_Q}[^{{,]*)?").fullmatch(data, line, at) and not rest.endswith(b","):
        return _yaml_item(data, line, line_end)
    return at - _braces_end(data[low:at][::-1], b"})", b"{("), at + _braces_end(data[at:high], b"{(", b"})")


def _yaml_item(data: bytes, line: int, line_end: int) -> tuple[int, int]:
    """The lines around this one that are indented as it is, from one dash to the next."""
    indent, low = run_end("[ \t-]", data, line) - line, max(0, line - _REACH)
    sibling = rf" {{{indent}}}(?! *[\r\n])(?!- )[^\n{EDGES}]*"
    if b"-" not in data[line : line + indent]:
        before = data[low:line].replace(EDGE, b"\n")
        if above := near(rf"(?m)^[ -]{{{indent}}}[^\n{EDGES}]*\n(?:{sibling}\n)*\Z").search(before):
            line = low + above.start()
    return line, run_end(rf"\r?\n{sibling}", data, line_end, _REACH)


def _braces_end(data: bytes, opening: bytes, closing: bytes) -> int:
    """Where the brace that is open at the start of `data` closes. Those within strings do not count."""
    depth = 0
    for found in near(r"""(?<=[\s:,])(?:"[^"\n]*"|\xff[^\xff]*\xff)(?=[\s:,}])|[{}()]""").finditer(data):
        depth += (found[0] in opening) - (found[0] in closing)
        if not 0 <= depth <= _MAX_DEPTH:
            return found.start()
    return len(data)


def _values_in(data: bytes, at: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The `value` fields from `start` to `end`, but for those in an object that opens after `at`."""
    for field in near(_VALUE).finditer(data, start, end):
        if data.count(b"{", at, field.start()) == data.count(b"}", at, field.start()):
            yield _scalar(data, field.end())


def _scalar(data: bytes, at: int) -> tuple[int, int]:
    if data[at - 1 : at] == b">" and data[at - 2 : at] != b"=>":
        return at, run_end(rf"[^<\n{EDGES}]", data, at)
    if block := near(r"[|>][+-]?[ \t]*\r?\n[ \t]+").match(data, at):
        at = block.end()
    start, end = word_at(data, at)
    if start > at:
        return start, end
    if near(r"[\[{(]|[A-Za-z_][\w.]*[(\[]|[a-z_]+(?:\.[A-Za-z_]\w*)+$").match(data[start:end]):
        return at, at  # It is code, or more structure.
    words = near(rf"(?: [^\s#:=,{EDGES}]+)+(?= *{LINE_END})").match(data, end, end + JUDGED_BYTES)
    return start, words.end() if words else end


def _named_by_field(data: bytes, start: int, end: int) -> Iterator[Span]:
    """As in {"name": "DB_PASSWORD", "value": …}."""
    found = near(rf"{_LABEL}((?:[\w./:-]+ ){{0,2}}[\w./:-]*{SECRET_NAME})(?![\w./:-])").match(data, start, end)
    if not found:
        return
    name, (low, high) = found[1].replace(b" ", b"_"), _item(data, found.start(1))
    values = list(_values_in(data, found.end(), low, high))
    if not values and (below := near(rf"{_Q},?\r?\n *(?:{_VALUE})").match(data, found.end())):
        values = [_scalar(data, below.end())]
    if len(values) > 1 and data.count(data[start : found.start(1)], low, high) > 1:
        values = [value for value in values if value[0] > start][:1]  # Pairs with nothing to part them.
    for first, last in values:
        if near(QUOTE).match(data, first - 1) or not is_words(data[first:last]) or not is_in_code(data, start):
            yield from named(data, name, first, last)
    if not values and (text := near(rf"{QUOTE}[^<>]*>([^<\n{EDGES}]+)</").match(data, found.end(), end + JUDGED_BYTES)):
        yield from named(data, name, *text.span(1))


def _typed(data: bytes, start: int, end: int) -> Iterator[Span]:
    if cell := near(rf"\t([^\s{EDGES}]+)").match(data, end, end + _REACH):  # As the AWS CLI prints text.
        yield from named(data, b"secret", *cell.span(1))
    is_cookie = near(_COOKIE_FIELD).match(data, start)
    for first, last in _values_in(data, end, *_item(data, start)):
        if not is_cookie:
            yield from named(data, b"secret", first, last)
        elif last - first >= 16 and not is_words(data[first:last]):
            yield Span(first, last, "cookie")


def _opens_block(data: bytes, start: int, end: int) -> Iterator[Span]:
    """As in `variable "db_password" { default = … }`, or a name with its value on the next line."""
    found = near(SECRET_NAME).match(data, start, end)
    if not found:
        return
    name, at = name_before(data, start) + found[0], found.end()
    if block := near(rf"{_Q}\s*[:=]?\s*\{{|{_Q}:[ \t]*\r?\n([ \t]+)(?=[\w-]+:\s)").match(data, at):
        if block[1]:
            line = run_start(IN_LINE, data, start)
            is_deeper = len(block[1]) > run_end("[ \t-]", data, line) - line
            high = _yaml_item(data, *line_around(data, block.end()))[1] if is_deeper else at
        else:
            high = block.end() + _braces_end(data[block.end() : surroundings(data, at, _REACH)[1]], b"{", b"}")
        for first, last in _values_in(data, block.end(), block.end(), high):
            if block[1] or near(QUOTE).match(data, first - 1):
                yield from named(data, name, first, last)
    elif tag := near(r"</key>\s*<(?:string|data)>\s*|>[ \t]*\r?\n\s*(?=[^<\s]+\s*</)").match(data, at):
        yield from named(data, name, tag.end(), run_end(rf"[^<\r\n{EDGES}]", data, tag.end()))
    elif below := near(rf"{_Q}{TYPE}?[ \t]*[:=][ \t]*(?:({OPENS_BLOCK})|[(\\])?[ \t]*\r?\n([ \t]*)").match(data, at):
        yield from _on_next_line(data, name, below.end(), is_marked=bool(below[1]), is_indented=bool(below[2]))


def _on_next_line(data: bytes, name: bytes, at: int, *, is_marked: bool, is_indented: bool) -> Iterator[Span]:
    start, end = (at, run_end(rf"(?!'''|\"\"\"){IN_LINE}", data, at)) if is_marked else word_at(data, at)
    value = data[start:end]
    if not near(rf"{QUOTE}*[,;]? *{LINE_END}").match(data, end) or near(r"[\w.-]+(?::$|=.)").match(value.rstrip(b"=")):
        return
    is_word = is_indented and is_password_name(name) and value.isalpha() and not is_in_code(data, at)
    if is_marked or start > at or is_word or looks_like_password(value) or looks_random(value):
        yield from named(data, name, start, end)


def _pair(data: bytes, start: int, end: int) -> Iterator[Span]:
    """As in ["x-api-key", "…"] or define("DB_PASSWORD", "…"). Lists of names look the same."""
    name = name_before(data, start) + data[start : run_end(r"[\w.-]", data, start)]
    opening = near(rf"[(\[]\s*b?{QUOTE}#?[\w.-]*$").search(data, max(0, start - 120), start)
    gap = near(rf"{QUOTE}\s*,\s*(?=b?{QUOTE})").search(data, start, end + JUDGED_BYTES)
    if (
        not gap
        or b"\n" in data[start : gap.start()]
        or not near(rf"[\w.-]*{QUOTE}\s*,\s*$").match(data, start, gap.end())
    ):
        return
    first, last = word_at(data, gap.end())
    value = data[first:last]
    if name.startswith(b"-") or near(rf"{QUOTE}\s*:").match(data, last):
        return
    is_call = opening and opening[0].startswith(b"(") and near(rf"{QUOTE}\s*\)").match(data, last)
    is_word = is_call and name.isupper() and value.isalnum() and not value.isupper() and not names_a_secret(value)
    is_key = opening and b" " not in value and len(value) >= 16 and _is_key(value)
    is_password = is_password_name(name) and b" " not in value and looks_like_password(value, is_literal=True)
    if is_word or is_key or is_password or looks_random(value):
        yield from named(data, name, first, last)


def _is_key(value: bytes) -> bool:
    is_name = near(r"[\w.-]+(?:/[\w.-]+)*[.:@]\w{1,5}|(?:\w{1,8}[-_.]){3,}\w{1,8}").fullmatch(value)
    return is_generated(value) and not is_words(value) and not is_name and len(near("[0-9]+").findall(value)) > 1


def _listed(data: bytes, start: int, end: int) -> Iterator[Span]:
    """As in `api_keys: [… , …]`."""
    found = near(rf"({SECRET_NAME})[sS]{_Q} *[:=]").match(data, start, end)
    name, at = name_before(data, start) + (found[1] if found else b""), found.end() if found else len(data)
    while item := near(rf"{_Q}(?:\s*[\[,]\s*|[ \t]*\r?\n\s*- +)").match(data, at, at + JUDGED_BYTES):
        first, at = word_at(data, item.end())
        value = data[first:at]
        if not (len(value) >= 16 and _is_key(value)) and not (is_password_name(name) and looks_like_password(value)):
            return
        yield from named(data, name, first, at)


def _terraform_result(data: bytes, _start: int, end: int) -> Iterator[Span]:
    if found := near(rf"result{_Q} *[:=] *(?={QUOTE})").search(data, end, surroundings(data, end, _REACH)[1]):
        yield from named(data, b"password", *word_at(data, found.end()))


def _kubernetes_secret(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Whatever such an object holds is secret, under any name."""
    low, high = surroundings(data, start, 16 * _REACH)
    border = rf"(?m)^---|\bapiVersion{_Q}:"
    low = max((found.end() for found in near(border).finditer(data, low, start)), default=low)
    high = next((found.start() for found in near(border).finditer(data, end + 24, high)), high)
    for block in near(rf"(?<![\w-])(?:data|stringData){_Q}:[ \t]*(?:(\{{)|\r?\n([ \t]+))").finditer(data, low, high):
        at, indent = block.end(), rf"(?:\r?\n{block[2].decode()})?" if block[2] else r"[\s,]*"
        while entry := near(rf"{indent}{_Q}([\w.-]+){_Q}: *").match(data, at, high):
            first, last = _scalar(data, entry.end())
            if not near(r"(?i)(?:.*[_.-])?(?:user(?:name)?|host|port|namespace|database|name|crt)$").match(entry[1]):
                yield from named(data, b"secret", first, last)
            at = last + bool(near(QUOTE).match(data, last))
            if block[2]:
                at = run_end(rf"\r?\n{block[2].decode()}[ \t]{IN_LINE}*", data, run_end(IN_LINE, data, at), high - at)
    yield Span(start, high, HARMLESS)


def _secret_payload(data: bytes, start: int, _end: int) -> Iterator[Span]:
    """As Google's secret manager prints a version."""
    if found := near(rf"payload{_Q}:[\s{{]*{_Q}data{_Q}: *").search(data, *surroundings(data, start, JUDGED_BYTES)):
        yield from named(data, b"secret", *word_at(data, found.end()))


RULES = (
    Rule(rf"{_LABEL}[\w./: -]*{SECRET_NAME}(?:[{QUOTES}<,]|[ \t]*(?:[\r\n]|$))", _named_by_field, reads_lines=True),
    Rule(f"{_SECRET_TYPE}|{_COOKIE_FIELD}", _typed, reads_lines=True),
    Rule(
        rf"{SECRET_NAME}(?:{_Q}[ \t]*[:=]?[ \t]*\{{|</key>|>[ \t]*\r?\n"
        rf"|{_Q}{TYPE}?[ \t]*[:=] *(?:{OPENS_BLOCK}|[(\\])? *\r?\n)",
        _opens_block,
        reads_lines=True,
    ),
    Rule(rf"{SECRET_NAME}{QUOTE} *,", _pair, reads_lines=True, is_guess=True),
    Rule(rf"{SECRET_NAME}[sS]{_Q} *[:=] *(?:\[|\r?\n)", _listed, reads_lines=True),
    Rule(rf"{QUOTE}random_password{QUOTE}", _terraform_result, reads_lines=True),
    Rule(rf"kind{_Q}: *{_Q}Secret\b", _kubernetes_secret, reads_lines=True),
    Rule(r"/secrets/[\w-]+/versions/", _secret_payload, reads_lines=True),
)
