"""Secrets with only a loose link to a name: it merely mentions one, or no sign assigns the value.

The value must then look generated.
"""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.masking.patterns import near
from keelmark.masking.rules.names import is_harmless_name, name_before
from keelmark.masking.rules.rule import EDGES, JUDGED_BYTES, QUOTE, QUOTES, Rule, bare_end, quoted_end, run_end
from keelmark.masking.rules.values import looks_like_password, looks_random
from keelmark.masking.spans import Span

_PASSWORD_HINT = (
    "(?i:pass(?:wor[dt]|wd|phrase)|kennwort|wachtwoord|mot de passe|senha)"
    "|[Cc]ontraseña|Пароль|пароль|密码|密碼|パスワード|비밀번호|[Pp]ass|pwd?"
)
_HINT = (
    rf"(?:{_PASSWORD_HINT}|(?i:secret|token|credential|apikey|[ _.-]key|[_.](?:pat|salt|login)|authorization|auth)"
    r"|[a-z]Key|KEY|_PK|_SEED|_SESSION|totp)(?:[Ss]|String|Value|(?:[_-][A-Za-z0-9]+){1,2})?"
)
_GLUE = (
    rf"(?: is:? |'s | to | or | --body |[>|]-|[\s{QUOTES}*,:=|>()\]]|\[None|Str\("
    r"|\.(?:fill|type|send_keys)|\xef\xbc\x9a|\xe2\x94\x82)+"
)
_ASIDE = rf""" [^\n:;,="{EDGES}]+:"""  # As in "the key for the billing service: ".
_PAIR_HINT = "(?:[Cc]reds|[Cc]redentials|[Ll]og ?in (?:with|as))"  # A user's name and a password follow.
_USER = r"""[\w.@-]+(?::| / )"""
_NOT_A_WORD = r"(?:[A-Za-z+/_!@#$%^&*~;?.-]+[0-9]|[0-9]+[A-Za-z+/_!@#$%^&*~;?-]|[A-Za-z+/_-]{20})"
_ABOUT_A_SECRET = (
    r"(?i)[ _-](?:ids?|name|file|path|url|uri|arn|hash|sha[0-9]*|digest|fingerprint|type|ref|address|mint|accessor)$"
)
# Only under these names is a loosely linked run of hex taken for a key, and not for a hash or a UUID.
_HEX_KEY_NAME = (
    r"(?i:(?:api|secret|access|private)[ _.-]?key|(?:api|auth|access)[ _.-]?token|key for .*api|(?:\.login|_pat)$)"
    r"|SECRET|TOKEN|_(?:KEY|PK|SEED)$"
)
_PUBLIC_ID = r"(?:toolu|srvtoolu|call|msg|req|resp|chatcmpl|run|thread|asst|file|pk|price|cus)[_-]|AAAA[BCE]|sha[0-9]+-"


def _hinted(data: bytes, start: int, _end: int) -> Iterator[Span]:
    hint = near(_HINT).search(data, start, start + 60)
    if not hint:
        return
    start = hint.start()
    name, is_password = name_before(data, start) + hint[0], bool(near(_PASSWORD_HINT).match(hint[0]))
    for aside in "", f"(?=[^:]{{2,80}}:){_ASIDE}":
        found = near(f"({aside})({_GLUE})").match(data, hint.end(), hint.end() + JUDGED_BYTES)
        if not found or not _is_linked(data, start, name, found[0]):
            continue
        span = (is_password and _password_at(data, found.end())) or _generated_at(data, found.end(), name + found[1])
        if span and name.lower() == b"primarykey" and data[span.end - 1 : span.end] == b"=":  # Azure's, not a table's.
            yield span
        if span and not _is_harmless(name) and not _is_harmless(name + found[1].rstrip(b":")):
            yield span
            return


def _is_harmless(name: bytes) -> bool:
    return (is_harmless_name(name) and name != b"pass") or bool(near(_ABOUT_A_SECRET).search(name))


def _is_linked(data: bytes, start: int, name: bytes, glue: bytes) -> bool:
    """Whether what follows the name can be its value."""
    if near(rf"{QUOTE}\s*,|\n").search(glue) and not near(r"[:|>]|= ?\(").search(glue):  # It is the next field,
        return bool(near(rf"\( ?{QUOTE}[\w.#-]*$").search(data, max(0, start - 60), start))  # or the next argument.
    if near(r"\n\s*\n").search(glue) and b":" not in glue:
        return False
    if near(r"[^\xff]\xff,").search(b" " + glue):  # A string of the record ends here.
        return False
    if b"(" in glue and b":" not in glue and not near(f"{QUOTE}$").search(glue):  # A call with a variable.
        return False
    if near("(?i:pass(?!w|ph)|pw)").match(data, start):  # Also a verb, a test's result and a folder.
        is_assigned = b"=" in glue or (bool(near(f"{QUOTE}?:").match(glue)) and name.islower())
        return is_assigned and bool(near(r"(?i)(?:.*[_.-])?(?:pass|pwd?)").fullmatch(name))
    return True


def _pair(data: bytes, start: int, _end: int) -> Iterator[Span]:
    found = near(f"{_PAIR_HINT}:? {_USER}").match(data, start, start + JUDGED_BYTES)
    if found and (span := _password_at(data, found.end())):
        yield span


def _password_at(data: bytes, at: int) -> Span | None:
    is_quoted = near("[ (,=:][\"']").match(data, max(0, at - 2))
    value = data[at : quoted_end(data, at) if is_quoted else bare_end(data, at)]
    value = value if is_quoted else value.rstrip(b".,;:)*")
    is_password = (
        len(value) < JUDGED_BYTES and b" " not in value and looks_like_password(value, is_literal=bool(is_quoted))
    )
    return Span(at, at + len(value), "password") if is_password else None


def _generated_at(data: bytes, at: int, name: bytes) -> Span | None:
    letters = "[A-Za-z0-9+/_~-]"
    value = data[at : run_end(letters, data, at, JUDGED_BYTES)]
    is_hex_key = near("(?:0x)?[0-9a-f-]{32,}").fullmatch(value) and near(_HEX_KEY_NAME).search(name)
    if is_hex_key or (looks_random(value) and not near(_PUBLIC_ID).match(value)):
        return Span(at, run_end("=", data, run_end(letters, data, at), 2), "named-secret")
    return None


RULES = (
    Rule(f"{_HINT}{_GLUE}{_NOT_A_WORD}", _hinted, is_guess=True),
    # As an option of the cue above, an aside that never ends would be read again after each find.
    Rule(f"{_HINT}{_ASIDE}{_GLUE}{_NOT_A_WORD}", _hinted, is_guess=True),
    Rule(
        rf"(?:(?i:password|api key|access token|secret){_ASIDE}|{_HINT}(?::| is:?| = \())[ \t]*\r?\n",
        _hinted,
        is_guess=True,
        reads_lines=True,
    ),
    Rule(f"{_PAIR_HINT}:? {_USER}{_NOT_A_WORD}", _pair, is_guess=True),
)
