"""Secrets that are known by where they stand: in an address, a header, a command, a call or a table's column."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.store.masking.patterns import near
from keelmark.store.masking.rules.rule import (
    HARMLESS,
    JUDGED_BYTES,
    MIN_VALUE_BYTES,
    NEWLINE,
    QUOTE,
    Rule,
    quoted_end,
    run_end,
)
from keelmark.store.masking.rules.values import is_placeholder, is_words, looks_like_password, names_a_secret
from keelmark.store.masking.span import MAX_VALUE_BYTES, Span

# A password; one with a slash in it, as opposed to a port and a path; a token in the place of the user.
_URL_PASSWORD = (
    r"""://[^\s/:@"'\\]*:(?:[^\s/"\\]+|[0-9]*[^\s/"'\\@0-9][^\s"'\\@:,]*[^\s/"'\\@:,])@|://[A-Za-z0-9_-]{20,}@"""
)
_GO_ADDRESS = r"@(?:tcp[46]?|unix|cloudsql)\("  # As Go's MySQL driver has it, after the user and the password.
# What follows these is a secret if it is long: a signed address, or the private part of a JSON Web Key.
_BEFORE_SIGNATURE = (
    r"""(?:[?&]|&amp;|\\u0026)(?:sig|key|code|appid)=|[ ,?&-]Signature=|"(?:[dkpq]|d[pq]|qi)\\*": ?\\*\""""
)
_HEADER = rf"(?i:authorization)(?:{QUOTE}\]?)? *[:=] *(?:{QUOTE})?(?:[A-Za-z-]{{3,12}} )?|[Bb]earer |{QUOTE}Basic "

_OPTIONS = r"""(?:[^\n|;&"\\]|\\+"(?! *[,}\]])|"(?! *[,}\]:]))*?"""  # Within one command, which may quote a word.
_USER = r"[\w.@\\-]{1,60}"
_ARGUMENT = rf"""(?:{QUOTE}[^"'`\n]{{1,120}}?{QUOTE}|[\w.]{{1,40}}), ?"""
# A password follows these, whatever it looks like: (a cue for re2, what lies between it and the password).
_BEFORE_PASSWORD = (
    ("(?:mysql|mariadb)[a-z]* |7za? [aextl] ", rf"(?:{_OPTIONS} )?-p"),
    ("sshpass -p", " ?"),
    ("(?:docker|podman|az|oc|registry|cf) login |mongo(?:sh|dump|restore|export|import)? ", rf"(?:{_OPTIONS} )?-p "),
    ("sqlcmd |bcp |mosquitto_[ps]ub |ipmitool ", rf"(?:{_OPTIONS} )?-P "),
    ("zip -", rf"(?:{_OPTIONS} -)?P "),
    ("redis-cli ", rf"(?:{_OPTIONS} )?-a "),
    ("ldap(?:search|add|modify|delete|whoami) ", rf"(?:{_OPTIONS} )?-w "),
    ("(?:smb|rpc)client ", rf"(?:{_OPTIONS} )?-U (?:{QUOTE})?{_USER}%"),
    ("htpasswd -[a-zA-Z]*b", rf"[a-zA-Z]* (?:[\w./-]*[./][\w./-]* )?{_USER} "),
    ("rabbitmqctl (?:add_user|change_password) ", f"{_USER} "),
    ("sqlplus ", rf"(?:-\w+ )*{_USER}/"),
    ("ConvertTo-SecureString |snmp-server community |requirepass |masterauth ", "(?:-String )?"),
    ("-(?:store|key)pass |-pass(?:in|out)? pass:", ""),
    (r":5432:[\w*-]+:[\w*-]+:", ""),  # .pgpass
    (r"login [\w.@-]+(?: |\n|\\+n)+password ", ""),  # .netrc
    (r"user=[\w.-]+ password=", ""),
    (r"(?i:identified (?:with \w+ )?by|(?:with|encrypted|login) password) '", ""),
    (r"(?:auth=|BasicAuth|NetworkCredential|\.login|jwt\.(?:sign|verify|encode|decode))\(", f"{_ARGUMENT}(?={QUOTE})"),
    (r"getConnection\(", f"{_ARGUMENT}{_ARGUMENT}(?={QUOTE})"),
    (r"Fernet\(", f"b?(?={QUOTE})"),
)
_READS_PASSWORD = r"sudo -S|chpasswd|passwd --stdin|--password-stdin|--with-token"  # From a pipe.
_COLUMN = r"(?i:password|passwd|secret|api[ _]key|token)"
_MAX_ROWS = 1000


def _url_password(data: bytes, start: int, end: int) -> Iterator[Span]:
    colon = data.find(b":", start + 3, end)
    start = start + 3 if colon < 0 else colon + 1
    value = data[start : end - 1]
    is_user = colon < 0 and is_words(value)
    is_secret = len(value) <= MAX_VALUE_BYTES and not is_user and _is_password_in_address(value)
    yield Span(start, end - 1, "url-password" if is_secret else HARMLESS)


def _go_password(data: bytes, at: int, _end: int) -> Iterator[Span]:
    found = near(r"""\w:(?!//)([^\s"'`\\]++)$""").search(data, max(0, at - 200), at)
    if found and _is_password_in_address(found[1]):
        yield Span(*found.span(1), "password")


def _is_password_in_address(value: bytes) -> bool:
    return len(value) > 1 and not is_placeholder(value) and value.lower() not in (b"pass", b"passwd", b"password")


def _signature(data: bytes, start: int, end: int) -> Iterator[Span]:
    if data[start : start + 1] != b'"' or b"kty" in data[max(0, start - 3000) : end + 3000]:
        at, end = end - 20, run_end("[A-Za-z0-9%+/_=-]", data, end)
        if not is_words(data[at:end]) and not is_placeholder(data[at:end]):
            yield Span(at, end, "named-secret")


def _header(data: bytes, start: int, end: int) -> Iterator[Span]:
    at = end - 6
    value = data[at : run_end(r"[A-Za-z0-9+/_.~=:|-]++|\\+/", data, end)].rstrip(b".:")
    if near(r"(?i)authorization.*(?:bearer|basic|token) $").match(data, start, at):
        is_secret = not (names_a_secret(value) and (value.isupper() or len(value) < 14)) and value != b"header"
    else:
        is_secret = len(value) >= 8 and not is_words(value) and not value.startswith(b"AWS4-")
    yield Span(at, at + len(value), "authorization" if is_secret and not is_placeholder(value) else HARMLESS)


def _cookies(data: bytes, _start: int, at: int) -> Iterator[Span]:
    end = run_end(r"""[^\r\n"'\\]""", data, at)
    for found in near(r"=([^\s;]{16,})").finditer(data, at - 1, end):
        if not is_placeholder(found[1]) and not is_words(found[1]):
            yield Span(*found.span(1), "cookie")
    yield Span(at, end, HARMLESS)


def _curl_user(data: bytes, _start: int, at: int) -> Iterator[Span]:
    if b"curl" in data[max(0, at - 300) : at]:
        yield from _password(data, at, run_end(r"""[^\s"'\\]""", data, at))


def _after_lead_in(data: bytes, start: int, end: int) -> Iterator[Span]:
    between = next(between for cue, between in _BEFORE_PASSWORD if near(cue).fullmatch(data, start, end))
    if found := near(between).match(data, end, end + JUDGED_BYTES):
        at = found.end()
        quote = near(QUOTE).match(data, at) or near(f"{QUOTE}$").search(data, end - 1, at)
        if quote:
            yield from _password(data, quote.end(), quoted_end(data, quote.end(), quote[0]))
        elif data[at : at + 1] != b"-":
            letters = r"""[^\s"'`\\;@]""" if data.startswith(b"sqlplus", start) else r"""[^\s"'`\\;]"""
            yield from _password(data, at, run_end(letters, data, at))


def _piped(data: bytes, at: int, _end: int) -> Iterator[Span]:
    echo = rf"""(?:echo|printf) (?:-n |'%s' )?(?:{QUOTE})?([^"'`\\\n|]++)(?:\\+n)?(?:{QUOTE})? *\|[^|\n]*$"""
    if found := near(echo).search(data, max(0, at - JUDGED_BYTES), at):
        user = found[1].find(b":") + 1 if data.startswith(b"chpasswd", at) else 0
        yield from _password(data, found.start(1) + user, found.start(1) + len(found[1].rstrip()))


def _password(data: bytes, start: int, end: int) -> Iterator[Span]:
    value = data[start:end]
    if len(value) >= MIN_VALUE_BYTES and value[:1] not in b",}] " and not is_placeholder(value):
        yield Span(start, end, "password")


def _column(data: bytes, start: int, end: int) -> Iterator[Span]:
    """The cells under a heading such as `password`, in CSV or in a table that is drawn with bars."""
    divider = data[start : start + 1]
    before = near(rf'{NEWLINE}|"').split(data[max(0, start - JUDGED_BYTES) : start + 1])[-1]
    column, width = before.count(divider), 0
    rows = near(rf"""((?:[^\n\r"\\]|\\+[^nr"\\])*+)({NEWLINE})?""")
    at = start + 1 - len(before)
    for number in range(_MAX_ROWS):
        row = rows.match(data, at, at + MAX_VALUE_BYTES)
        cells = row[1].split(divider) if row else []
        width = width or len(cells)
        if not row or (len(cells) != width and not near(r"[-+|:= ]+").fullmatch(row[1])):
            break
        if number and len(cells) == width > column and looks_like_password(value := cells[column].strip(b" `")):
            first = at + sum(len(cell) + 1 for cell in cells[:column]) + cells[column].index(value)
            yield Span(first, first + len(value), HARMLESS if b" " in value else "password")
        at = row.end()
        if not row[2]:
            break
    yield Span(start, max(at - 1, end), HARMLESS)


RULES = (
    Rule(_URL_PASSWORD, _url_password),
    Rule(_GO_ADDRESS, _go_password),
    Rule(f"(?:{_BEFORE_SIGNATURE})[A-Za-z0-9%+/_-]{{20}}", _signature),
    Rule(f"(?:{_HEADER})[A-Za-z0-9+/_.~=-]{{6}}", _header),
    Rule(rf"(?i:cookie)(?:{QUOTE})?: *(?:{QUOTE})?[A-Za-z0-9_.-]+=", _cookies),
    Rule(r"""(?: -u| --user)[ =]\\*["']?[A-Za-z0-9_.@-]+:""", _curl_user),
    Rule("|".join(cue for cue, _ in _BEFORE_PASSWORD), _after_lead_in),
    Rule(_READS_PASSWORD, _piped),
    Rule(rf"\| +{_COLUMN} *(?:\||{NEWLINE})|,{_COLUMN}(?:,|{NEWLINE})", _column),
)
