"""Secrets that are assigned to a name such as `DB_PASSWORD`, in settings, commands or code."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.masking.decoding import EDGE, after_prefix
from keelmark.masking.patterns import near
from keelmark.masking.rules.rule import (
    EDGES,
    HARMLESS,
    IN_LINE,
    JUDGED_BYTES,
    LINE_END,
    MIN_VALUE_BYTES,
    QUOTE,
    Rule,
    bare_end,
    open_quotes,
    quoted_end,
    run_end,
    run_start,
    word_at,
)
from keelmark.masking.rules.values import (
    has_generated_part,
    has_gibberish,
    is_in_code,
    is_placeholder,
    is_prose,
    is_words,
    looks_random,
    names_a_secret,
)
from keelmark.masking.spans import Span

# How a name ends if its value is secret. `max_tokens` and `token_count` do not end like this.
_SECRET_ENDING = (
    "(?i:pass(?:word|wd|phrase|code)|[a-z_.-]pass|pwd|[_.-]pw|secret(?:_?key_?base|string|text|_?data)?|token|credentials?"
    "|[_.]auth|mnemonic|psk"
    "|(?:api|access|secret|private|signing|encryption|master|auth|license|account|client|app|admin|service"
    "|subscription|session|shared|role|hmac|jwt|unseal|(?:prim|second)ary(?:master|readonly))[_.-]?key(?:-?data)?)"
    "|_KEY"
)
# What may follow it, as in API_KEY_PROD or password2.
_VARIANT = (
    "(?:_(?:PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|VALUE|OLD|NEW|HEX|B64|BASE64|prod|staging|dev|confirmation)|_?[0-9])?"
)
SECRET_NAME = f"(?:{_SECRET_ENDING}){_VARIANT}"
NAME_LETTER = "[A-Za-z0-9_.-]"

TYPE = r"(?:(?:: ?| )&?(?:str|[Ss]tring))"
_SIGN = rf"(?:{TYPE} ?=|[ \t]*(?::=|\?=|=>|=|:|(?:\|\||\?\?) ))[ \t]*"
_ASSIGNMENT = rf"({SECRET_NAME})((?:{QUOTE}{{1,2}}\]?)?)({_SIGN}|>(?:<!\[CDATA\[)?)"
_VALUE_START = rf"(?:{QUOTE}[^\s\xff]|[^\s=\xff])[^\xff]{{2}}"

# Names that end like a secret's and are not one. The words must be whole: ADMIN_TOKEN is no `min` token.
_WORD_START = "(?:^|(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
_HARMLESS_WORD = (
    "page|next|prev|progress|continuation|cursor|sync|resume|cancel(?:lation)?|idempotency|[be]os|pad|unk|sep|cls|mask"
    "|stop|start|end|first|last|max|min|per|public|publishable|unexpected|dedupe?|lookup|unique"
)
_HARMLESS_KEY = "primary|foreign|sort|partition|cache|(?<!azure_)storage|pub|host|row|object|s3|group"
# In capitals, these more often name a service than a place in a list.
_SERVICE_VARIABLE = "(?<!NEXT_)(?:CURSOR|PAGE|SYNC)_"
_HARMLESS_NAME = (
    f"{_WORD_START}(?!{_SERVICE_VARIABLE})"
    f"(?i:(?:{_HARMLESS_WORD}){{1,2}}[ _.-]?(?:token|key)|(?:{_HARMLESS_KEY})[ _.-]?key)[Ss]?$"
    r"|(?i:^pass|(?:by|com|sur|tres|sub|(?:first|second|single|multi|low|high|render|proxy|tests?|all|should)_?)pass"
    r"|existing_?secret|update_password|nopasswd|oldpwd|publickeytoken)$"
)
# Under these names even a value made of plain words is taken for a secret.
_SURE_NAME = (
    r"(?i)(?:pass(?:word|wd|phrase|code)?|pwd?|secret(?:string|text)?|(?:api|secret|access|signing|encryption).?key"
    rf"|(?:api|auth|access|refresh|bearer|bot).?token|mnemonic){_VARIANT}$"
)
_PASSWORD_NAME = rf"(?i)(?:pass(?:word|wd|phrase|code)?|pwd?){_VARIANT}$"
_PHRASE_WORD = rf"[A-Za-z0-9\x80-\xf4][^\s=(){EDGES}]{{1,15}}"
_PHRASE = rf"(?![0-9]){_PHRASE_WORD}(?: {_PHRASE_WORD}){{1,23}}(?= *{LINE_END}| +#)"
_COMMAND = (
    r"\S+ (?:psql|pg_\w+|mysql\w*|mongo\w*|redis-cli|docker\S*|npm|npx|pnpm|yarn|bun|node|python\S*|uv|go|cargo|make"
    r"|java|bash|sh|ssh|sudo|curl|git|restic|borg|created?b|dropdb|\w*[./]\w+)\b"
)
OPENS_BLOCK = r"""(?:[|>][+-]?|<<[-~]?["']?[A-Z]+["']?|\"\"\"|''')"""  # Its text starts on the next line.
_NEXT_PARAMETER = r"(?:&amp;|[&;,])(?=[A-Za-z_][\w.\[\]-]*(?: [A-Za-z]+){0,2}=)"
_REFERENCE = r"[&*!@$]?[A-Za-z_][A-Za-z_]*[0-9]{0,3}(?:(?:[?!]?\.|::|->)[A-Za-z_]\w*)"


def name_before(data: bytes, at: int) -> bytes:
    return data[run_start(NAME_LETTER, data, at, 80) : at]


def is_harmless_name(name: bytes) -> bool:
    return bool(near(_HARMLESS_NAME).search(name))


def is_password_name(name: bytes) -> bool:
    return bool(near(_PASSWORD_NAME).search(name))


def named(data: bytes, name: bytes, start: int, end: int) -> Iterator[Span]:
    """The value that is written out from `start` to `end` under `name`, unless it is no secret."""
    value, is_password = data[start:end].rstrip(), is_password_name(name)
    if len(value) < (MIN_VALUE_BYTES if is_password else 6) or is_placeholder(value) or is_harmless_name(name):
        return
    may_be_words = is_password or name.isupper() or name.lower().endswith(b"mnemonic")
    if name.lower() == b"pwd" and value.startswith(b"/"):  # The working folder.
        return
    if value.startswith((b"-----", b'{"', b"{\n")):  # A key or a document, which other rules read.
        return
    if b" " in value or b"\n" in value:
        is_secret = (may_be_words and not is_prose(value)) or has_generated_part(value)
    elif names_a_secret(value) and (value.isupper() or value.lower() in name.lower() + b" password token"):
        is_secret = False
    else:  # A constant such as TRACE_KEY holds a name, and only the environment has words for keys.
        is_variable = name.isupper() and data[start - 2 : start - 1] != b" "
        is_secret = is_password or is_variable or not is_words(value) or bool(near(_SURE_NAME).search(name))
    if is_secret:
        yield Span(start, start + len(value), "password" if is_password else "named-secret")
    elif len(value) >= JUDGED_BYTES and is_words(value):
        yield Span(start, end, HARMLESS)


def _assigned(data: bytes, start: int, _end: int) -> Iterator[Span]:
    found = near(_ASSIGNMENT).match(data, start)
    if not found:
        return
    line = min(start, after_prefix(data, run_start(IN_LINE, data, start)))
    first = max(line, run_start(NAME_LETTER, data, start, 80))
    name, closing, sign, at = data[first:start] + found[1], found[2], found[3], found.end()
    if data.startswith(b"::", found.start(3)) or near(r"arn:aws\S*$").search(data, line, start):
        return  # The colons part a path in code, or an address.
    if sign.startswith(b">"):
        if content := near(rf"(?<=\[).*?(?=\]\]>)|[^<\n{EDGES}]*(?=</)|[^\s<]{{256}}").match(data, at, at + 4096):
            yield from named(data, name, at, content.end())
    elif near(rf"<[\w .,:/|'-]+>|{OPENS_BLOCK}\r?\n").match(data, at):
        return
    elif quote := near(rf"""(?:[bru@]|\w*Secret\w*\()?(?:\"\"\"|'''|{QUOTE})""").match(data, at):
        at = quote.end()
        is_command = sign == b"=" and quote[0] == b"`"
        is_field = closing[-1:] == quote[0][-1:] or (closing and quote[0][-1:] not in (b'"', EDGE))
        if is_field or not (is_command or _closes_string(data, first, at)):
            end = quoted_end(data, at)
            yield from named(data, name, at, end)
            if change := near(f"{QUOTE} -> {QUOTE}").match(data, end):  # As Terraform plans one.
                yield from named(data, name, change.end(), quoted_end(data, change.end()))
    elif closing and (number := near(r"[0-9]++(?=\s*[,}])").match(data, at, at + JUDGED_BYTES)):
        if is_password_name(name) and not name.lower().endswith(b"pass"):  # `tests_pass` holds a count.
            yield from named(data, name, at, number.end())
    elif closing != EDGE and sign.strip() not in (b"||", b"??"):
        yield from _bare_value(data, name, data[line:first], first, sign, at)


def _closes_string(data: bytes, name_start: int, at: int) -> bool:
    """Whether the quote before `at` ends a string that the name is in, as in a prompt."""
    if data[at - 1 : at] == EDGE:
        return True
    return bool(near(r"[\s,;:+)\]}]|\.\w+\(|$").match(data, at)) and (
        data[at - 1] in open_quotes(data, name_start) or data[at - 1] not in data[at : run_end(IN_LINE, data, at)]
    )


def _bare_value(data: bytes, name: bytes, lead: bytes, first: int, sign: bytes, at: int) -> Iterator[Span]:
    """`lead` opens the line, the name starts at `first`, and the value at `at`."""
    # Only a list's dash, a comment's sign or `export` stands before the name, so the rest of the line is its value.
    is_setting = bool(near(r"[^A-Za-z(,{]*(?:(?:export|set|ENV|ARG) +)?").fullmatch(lead))
    at = run_end(r"(?:&[a-z][\w-]*|!!str) +", data, at) if sign.startswith(b":") else at  # YAML's anchors and tags.
    if near(QUOTE).match(data, at):
        yield from named(data, name, *word_at(data, at))
        return
    end = bare_end(data, at, opened_by=first)
    if not is_setting:  # The end of a sentence, or of a function's head.
        end = at + bare_end(data[at:end].rstrip(b".:"), 0)
    if braced := lead.endswith(b";") and near(r"\{(?:[^}\n]|\}\})+\}(?=;)").match(data, at, at + JUDGED_BYTES):
        yield from named(data, name, at + 1, braced.end() - 1)  # As ODBC quotes a value.
        return
    if parameter := near(_NEXT_PARAMETER).search(data, at, min(end + 24, run_end(IN_LINE, data, at))):
        if parameter.start() <= end and _is_written_out(data, name, sign, at, parameter.start(), is_setting=True):
            yield from named(data, name, at, parameter.start())
        if parameter.start() <= end and not (is_setting and is_password_name(name)):
            return
    if sign == b"=" and is_password_name(name) and near(r"""[ =]["']$""").search(lead):  # As in -e "PASSWORD=a b".
        last = quoted_end(data, first)
        if data[last : last + 1] == lead[-1:] and not near(_COMMAND).match(data, at) and b"=" not in data[end:last]:
            yield from named(data, name, at, last)
    may_be_phrase = is_setting and (is_password_name(name) or name.lower().endswith(b"mnemonic"))
    phrase = may_be_phrase and near(_PHRASE).match(data, at, at + JUDGED_BYTES)
    if phrase and not near(_COMMAND).match(phrase[0]) and not is_in_code(data, at):
        yield from named(data, name, at, phrase.end())
    if _is_written_out(data, name, sign, at, end, is_setting=is_setting):
        yield from named(data, name, at, end)


def _is_written_out(data: bytes, name: bytes, sign: bytes, at: int, end: int, *, is_setting: bool) -> bool:
    """Without quotes, a value may as well be code or prose."""
    value, is_password = data[at : min(end, at + JUDGED_BYTES)], is_password_name(name)
    is_variable = sign == b"=" and name.isupper()
    if _is_code(value, data[at : run_end(IN_LINE, data, at, JUDGED_BYTES)], is_variable):
        return False
    if is_variable:
        return True
    if value.isdigit():
        return is_password
    is_listed = data[end : end + 1] in (b",", b";", b"}", b")")
    if near(r"!*[A-Za-z_]\w*").fullmatch(value) and not (looks_random if is_listed else has_gibberish)(value):
        is_name = is_listed or not near(r"[A-Za-z]+[0-9]{2,}").fullmatch(value)
        if is_name and is_in_code(data, at):
            return False
    if not is_words(value):
        return len(value) >= 8 or (is_password and not value.isalpha())
    if not near(_SURE_NAME).search(name) or (names_a_secret(value) and not near("[a-z-]+").fullmatch(value)):
        return False
    ends_line = near(rf" *{LINE_END}| +#").match(data, end)
    if sign == b"=":  # In an address, a connection string or a command.
        ends = ends_line or near(r"""[&;"']| \w+=| -""").match(data, end)
        return bool(ends) and not (is_setting and is_in_code(data, at))
    if not ends_line or is_in_code(data, at) or name.startswith((b"self.", b"this.")):
        return False
    return is_setting or (sign == b": " and is_password and not value.istitle())


def _is_code(value: bytes, rest_of_line: bytes, is_variable: bool) -> bool:
    if near(r"[&*!][a-z_.]+$|\[\]|[\[{(]+$|[|>][+-]?$|\(?\.[*+]|\(?\[\^|\(?\\[Sw][*+]").match(value):
        return True  # It opens a structure, or is a regular expression.
    # Code closes its brackets, unless it goes on in the next line. A password seldom does, or has more after them.
    if near(r"(?:[&*!@$]?[A-Za-z_][\w.?!:>-]*)?[(\[{]|&?[A-Za-z_][\w.:]*<").match(value):
        value, rest_of_line = (near("[-=]>").sub(b".", each) for each in (value, rest_of_line))
        opened, closed = (sum(map(rest_of_line.count, marks)) for marks in (b"([{<", b")]}>"))
        goes_on = rest_of_line.rstrip().endswith((b"(", b"[", b"{", b",")) or b" " in rest_of_line.strip()
        is_closed = opened <= closed and not near(r"[)\]}>][A-Za-z0-9@#$%^~]|[@#%^~]").search(value)
        return (is_closed or (goes_on and opened > closed)) and not (is_variable and has_gibberish(value))
    return not is_variable and bool(near(f"{_REFERENCE}+!?").fullmatch(value)) and not has_gibberish(value)


RULES = (Rule(f"{_ASSIGNMENT}{_VALUE_START}", _assigned),)
