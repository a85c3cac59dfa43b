"""Secrets that are known by a name beside them: one that is assigned the value, or one that only hints at it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from keelmark.store.masking.patterns import near
from keelmark.store.masking.rules.rule import (
    HARMLESS,
    JUDGED_BYTES,
    MIN_VALUE_BYTES,
    QUOTE,
    Rule,
    quoted_end,
    run_end,
)
from keelmark.store.masking.rules.values import (
    has_generated_part,
    is_placeholder,
    is_words,
    looks_like_password,
    looks_random,
    names_a_secret,
)
from keelmark.store.masking.span import Span

_SPACE = r"(?:[ \t]|\\+t)*"
_BREAK = r"(?:\s|\\+[nr])*"
# How a name ends if its value is secret. `max_tokens` and `token_count` do not end like this.
_SECRET_NAME = (
    "(?i:pass(?:word|wd|phrase|code)|[_.-]p(?:ass|wd?)|secret(?:_?key_?base)?|token|credentials?|[_.]auth|mnemonic|psk"
    "|(?:api|access|secret|private|signing|encryption|master|auth|license|account|client|app|admin|service"
    "|subscription|session|shared|role|hmac|jwt)[_.-]?key(?:-data)?)|_KEY|;Pwd"
)
# What may follow it, as in API_KEY_PROD or password2.
_VARIANT = "(?:_(?:PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|VALUE|OLD|NEW|HEX|B64|prod|staging|dev)|_?[0-9])?"
# What stands between such a name and its value: in env, JSON, YAML, shell or code; in a name and value pair; in XML.
_ASSIGNS = (
    rf"(?:{QUOTE}\]?)?{_SPACE}(?::=|\?=|=>|=|:(?: ?&?(?:str|[Ss]tring) ?=)?){_SPACE}"
    rf"|(?:{QUOTE})?,?{_BREAK}(?:{QUOTE})?[Vv]alue(?:{QUOTE})?(?:: ?|=)|(?:{QUOTE})?>"
)
_FLAG = "--(?:[a-z]+-)?(?:password|passphrase|token|secret|api-?key) "
_VALUE_START = r"""(?:\\*["'`][^\s"]|[^\s"'\\=])[^"]{2}"""

# A looser link: the name only mentions a secret, or no sign assigns the value. The value must then look generated.
_PASSWORD_HINT = (
    "(?i:pass(?:wor[dt]|wd|phrase)?|kennwort|wachtwoord|mot de passe|senha)"
    "|[Cc]ontraseña|Пароль|пароль|密码|密碼|パスワード|비밀번호|pwd?"
)
_HINT = (
    rf"(?:{_PASSWORD_HINT}|(?i:secret|token|credential|apikey|[ _.-]key|[_.](?:pat|salt|login)|authorization|auth)"
    r"|[a-z]Key|KEY|_PK|_SEED)(?:[Ss]|String|Value|(?:[_-][A-Za-z0-9]+){1,2})?"
)
_GLUE = (
    r"""(?: is:? |'s | to | or | --body |[>|]-|[\s"'`*,:=|>()\]]|\\+[nrt"]|\[None|</key>|<string>"""
    r"|\xef\xbc\x9a|(?:\x1b|\\+u001b)\[[0-9;]*m)+"  # A wide colon, or a terminal's colours.
)
_ASIDE = r""" [^\n:;,="\\]+:"""  # As in "the key for the billing service: ".
_PAIR_HINT = "(?:[Cc]reds|[Cc]redentials|[Ll]og ?in (?:with|as))"  # A user's name and a password follow.
_USER = r"""[\w.@-]+(?::| / )"""
_NOT_A_WORD = r"(?:[A-Za-z+/_!@#$%^&~-]+[0-9]|[0-9]+[A-Za-z+/_!@#$%^&~-]|[A-Za-z+/_-]{20})"

# Names that end like a secret's and are not one. The words must be whole: ADMIN_TOKEN is no `min` token.
_WORD_START = "(?:^[nrt]?|(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # The first letter may be a newline's n.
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
)
_ABOUT_A_SECRET = (
    r"(?i)[ _-](?:ids?|name|file|path|url|uri|arn|hash|sha[0-9]*|digest|fingerprint|type|ref|address|mint)$"
)
# Only under these names is a loosely linked run of hex taken for a key, and not for a hash or a UUID.
_HEX_KEY_NAME = (
    r"(?i:(?:api|secret|access|private)[ _.-]?key|(?:api|auth|access)[ _.-]?token|key for .*api|(?:\.login|_pat)$)"
    r"|SECRET|TOKEN|_(?:KEY|PK|SEED)$"
)
_PUBLIC_ID = r"(?:toolu|srvtoolu|call|msg|req|resp|chatcmpl|run|thread|asst|file|pk|price|cus)[_-]|AAAA[BCE]|sha[0-9]+-"
# Under these names even a value made of plain words is taken for a secret.
_SURE_NAME = (
    r"(?i)(?:pass(?:word|wd|phrase|code)?|pwd?|secret|(?:api|secret|access|signing|encryption).?key"
    r"|(?:api|auth|access|refresh|bearer|bot).?token|mnemonic)$"
)
_PASSWORD_NAME = r"(?i)(?:pass(?:word|wd|phrase|code)?|pwd?)$"
_PHRASE = r"""[a-z]{2,12}(?: [a-z]{2,12}){2,23}(?=[\r\n"\\]|$)"""
_APP_PASSWORD = r"""[a-z]{4}(?: [a-z]{4}){3}(?=[\r\n"\\]|$)"""  # As Google issues them.

_ASSIGNMENT = rf"(?:({_SECRET_NAME}){_VARIANT}({_ASSIGNS})|{_FLAG})({QUOTE})?"
# The name opens a block, as in Terraform, and one of the block's fields holds the value.
_BLOCK = rf"({_SECRET_NAME}){QUOTE}:? \{{[^{{}}]*?(?:default|value)(?:{QUOTE})?( *[:=] *)({QUOTE})"


def _name_before(data: bytes, at: int) -> bytes:
    before = data[max(0, at - 40) : at]
    return before[len(before) - run_end("[A-Za-z0-9_.-]", before[::-1], 0) :]


def _assigned(data: bytes, start: int, _end: int) -> Iterator[Span]:
    if found := near(_ASSIGNMENT).match(data, start):
        yield from _named_value(data, found)


def _in_block(data: bytes, start: int, _end: int) -> Iterator[Span]:
    if found := near(_BLOCK).match(data, start, start + JUDGED_BYTES):
        yield from _named_value(data, found)


def _named_value(data: bytes, found: re.Match[bytes]) -> Iterator[Span]:
    """`found` has the end of the name, the sign and any opening quote."""
    name = _name_before(data, found.start()) + (found[1] or found[0].split()[0])
    if near(_HARMLESS_NAME).search(name):
        return
    at, is_password = found.end(), bool(near(_PASSWORD_NAME).search(name))
    end, is_secret = _value_end(data, at, name, found[2] or b" ", found[3], is_password)
    if is_secret and end - at >= (MIN_VALUE_BYTES if is_password else 6) and not is_placeholder(data[at:end]):
        yield Span(at, end, "password" if is_password else "named-secret")
    elif end - at >= JUDGED_BYTES and is_words(data[at:end]):
        yield Span(at, end, HARMLESS)


def _value_end(data: bytes, at: int, name: bytes, sign: bytes, quote: bytes, is_password: bool) -> tuple[int, bool]:
    """Where the value ends, and whether it is written out there, as opposed to being code or prose."""
    is_setting, is_phrase = _is_setting(name, sign), name.lower().endswith((b"phrase", b"mnemonic"))
    if quote:
        end = quoted_end(data, at, quote)
        opens = data[at : at + 1] not in b",}]:)"  # Or else the quote closed a string that ends in the name.
        return end, opens and _is_literal(data[at:end], name, may_be_words=is_password or is_setting or is_phrase)
    if sign[:1] in b'"\\' and (number := near(r"[0-9]++(?=\s*[,}])").match(data, at, at + JUDGED_BYTES)):
        return number.end(), _is_bare_literal(data, at, number.end(), name, sign, is_password)
    if words := near(_PHRASE if is_phrase else _APP_PASSWORD).match(data, at):
        return words.end(), is_phrase or is_password
    letters = r"""[^\s"'`\\]++|\\++[^nrt"'\s]""" if is_setting or b":" in sign else r"""[^\s"'`\\&;<,]"""
    closing = b",;" if is_setting else b",;.:)}]"
    stop = run_end(letters, data, at, JUDGED_BYTES)
    end = at + len(data[at:stop].rstrip(closing))
    if not _is_bare_literal(data, at, end, name, sign, is_password):
        return end, False
    return at + len(data[at : run_end(letters, data, at)].rstrip(closing)), True


def _is_setting(name: bytes, sign: bytes) -> bool:
    """NAME=value. The first letter may be a newline's n."""
    return sign == b"=" and name[1:].isupper()


def _is_literal(value: bytes, name: bytes, *, may_be_words: bool) -> bool:
    if b" " in value:  # A passphrase, unless it reads as a sentence, or as code between two strings.
        is_prose = near(r"^[A-Z][a-z]* |^ | $|(?i:password)|[(){}=]").search(value)
        return (may_be_words and not is_prose) or has_generated_part(value)
    if names_a_secret(value) and (value.isupper() or value.lower() in name.lower()):
        return False
    return may_be_words or not is_words(value) or bool(near(_SURE_NAME).search(name))


def _is_bare_literal(data: bytes, at: int, end: int, name: bytes, sign: bytes, is_password: bool) -> bool:
    """Without quotes, a value may as well be code or prose."""
    value, is_element = data[at:end], sign.lstrip(b"\\\"'") == b">"
    if is_password and _is_setting(name, sign) and near(r"[\[{(].*[0-9].*(?<![\])},])$").match(value):
        return True
    if near(r"[\[{(]|[&*!][a-z_.]+$|[A-Za-z_][\w.?]*[(\[<][\w.,(\[<>\])]*$").match(value):
        return False
    if _is_setting(name, sign):
        return not (names_a_secret(value) and value.isupper())
    if sign == b" " and len(value) >= 8 and not is_words(value):  # After an option, where no code stands.
        return True
    if near(r"[A-Za-z_][a-zA-Z_]*[0-9]{0,2}(?:[?!]?\.[A-Za-z_]\w*)+(?:[()\[!]|$)|[a-zA-Z_]+[(\[]").match(value):
        return has_generated_part(value)
    if is_element and data[end : end + 2] != b"</" and len(value) < JUDGED_BYTES:
        return False
    if value.isdigit():  # In JSON, a name such as `tests_pass` holds a count.
        return is_password and (sign[:1] not in b'"\\' or not name.lower().endswith(b"pass"))
    if not is_words(value):
        return len(value) >= 8 or (is_password and not value.isalpha())
    if is_element:
        return is_password
    ends_line = bool(near(r"""[\r\n"]|\\+[rn"]|$""").match(data, end))
    is_code = value.istitle() or (names_a_secret(value) and not near("[a-z-]+").fullmatch(value))
    return ends_line and sign in (b": ", b"=", b" ") and not is_code and bool(near(_SURE_NAME).search(name))


def _hinted(data: bytes, start: int, _end: int) -> Iterator[Span]:
    hint = near(_HINT).match(data, start, start + 60)
    if not hint:
        return
    name, is_password = _name_before(data, start) + hint[0], bool(near(_PASSWORD_HINT).match(hint[0]))
    for aside in "", f"(?=[^:]{{2,80}}:){_ASIDE}":
        found = near(f"({aside})({_GLUE})").match(data, hint.end(), hint.end() + JUDGED_BYTES)
        if not found or not _is_linked(data, start, name, found[0]):
            continue
        span = (is_password and _password_at(data, found.end())) or _generated_at(data, found.end(), name + found[1])
        if span and not _is_harmless(name) and not _is_harmless(name + found[1].rstrip(b":")):
            yield span
            return


def _is_harmless(name: bytes) -> bool:
    return bool(near(_HARMLESS_NAME).search(name) or near(_ABOUT_A_SECRET).search(name))


def _is_linked(data: bytes, start: int, name: bytes, glue: bytes) -> bool:
    """Whether what follows the name can be its value."""
    if near(r"""["']\s*,|\n|\\n""").search(glue) and not near(r"[:|>]|= ?\(").search(glue):  # It is the next field,
        return bool(near(r"""\( ?\\*["'][\w.#-]*$""").search(data, max(0, start - 60), start))  # or the next argument.
    if b"(" in glue and b":" not in glue and not near(f"{QUOTE}$").search(glue):  # A call with a variable.
        return False
    if near("(?i:pass(?!w|ph)|pw)").match(data, start):  # Also a verb, a test's result and a folder.
        is_assigned = b"=" in glue or (glue.lstrip(b"\\\"'").startswith(b":") and name.islower())
        return is_assigned and bool(near(r"(?i)(?:n|.*[_.-])?(?:pass|pwd?)").fullmatch(name))
    return True


def _pair(data: bytes, start: int, _end: int) -> Iterator[Span]:
    found = near(f"{_PAIR_HINT}:? {_USER}").match(data, start, start + JUDGED_BYTES)
    if found and (span := _password_at(data, found.end())):
        yield span


def _password_at(data: bytes, at: int) -> Span | None:
    value = data[at : run_end(r"""[^\s"'`\\<]""", data, at, JUDGED_BYTES)].rstrip(b".,;:)*")
    return Span(at, at + len(value), "password") if len(value) < JUDGED_BYTES and looks_like_password(value) else None


def _generated_at(data: bytes, at: int, name: bytes) -> Span | None:
    letters = "[A-Za-z0-9+/_~-]"
    value = data[at : run_end(letters, data, at, JUDGED_BYTES)]
    is_hex_key = near("(?:0x)?[0-9a-f-]{32,}").fullmatch(value) and near(_HEX_KEY_NAME).search(name)
    if is_hex_key or (looks_random(value) and not near(_PUBLIC_ID).match(value)):
        return Span(at, run_end("=", data, run_end(letters, data, at), 2), "named-secret")
    return None


RULES = (
    Rule(rf"(?:(?:{_SECRET_NAME}){_VARIANT}(?:{_ASSIGNS})|{_FLAG}){_VALUE_START}", _assigned),
    Rule(rf"(?:{_SECRET_NAME}){QUOTE}:? \{{", _in_block),
    Rule(f"{_HINT}{_GLUE}{_NOT_A_WORD}", _hinted, is_guess=True),
    # As an option of the cue above, an aside that never ends would be read again after each find.
    Rule(f"{_HINT}{_ASIDE}{_GLUE}{_NOT_A_WORD}", _hinted, is_guess=True),
    Rule(f"{_PAIR_HINT}:? {_USER}{_NOT_A_WORD}", _pair, is_guess=True),
)
