"""Private keys, whole or in part. Each line is a value, so that it is known again however the lines are shown."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.masking.patterns import near
from keelmark.masking.rules.rule import EDGES, HARMLESS, Rule, run_end, run_start, string_around, surroundings
from keelmark.masking.rules.values import looks_random
from keelmark.masking.spans import Span

_DIGIT = "[A-Za-z0-9+/]"
# How a key's first line starts: PKCS #1, PKCS #8 for RSA, EC and Ed25519, SEC 1, and OpenSSH.
_FIRST_LINE = (
    "MII[A-Za-z0-9+/]{3}IBAAK[BC]|MII[A-Za-z0-9+/]{3}IBADANBgkqhkiG9w0BAQEFAAS|MIG[A-Za-z0-9+/]AgEAMB[AM]GByqGSM49"
    "|MC4CAQAwBQYDK2V[wu]|MHcCAQEEI|b3BlbnNzaC1rZXktdjE"
)
_MAX_KEY_BYTES = 16 << 10


def _key_lines(data: bytes, at: int) -> Iterator[Span]:
    end = opened = at
    stop = surroundings(data, at, _MAX_KEY_BYTES)[1]
    while line := near(r"\\+[nrt]|((?:[A-Za-z0-9+/=]|\\/)+)|-----").search(data, at, stop):
        if line[0] in (b"-----", b"Lines") or line.start() - end > 200:
            return
        at = line.end()
        is_last = near(r"[^A-Za-z]*(?:[nrt][^A-Za-z]*){0,4}?-----END").match(data, at, at + 60)
        is_cut = (
            end > opened
            and data[end : line.start()].isspace()
            and near(rf"\.\.\.|\xe2\x80\xa6|[{EDGES}]|$").match(data, at)
        )
        if line[1] and (_is_key_line(line[1]) or ((is_last or is_cut) and _is_rest(line[1], end > opened))):
            yield Span(*line.span(), "private-key")
            end = at


def _is_key_line(run: bytes) -> bool:
    is_words = near(r"(?:[A-Z]?[a-z]{2,}+|/)+|[0-9a-fA-F]+").fullmatch(run)
    return len(run) >= 60 or (len(run) >= 20 and not is_words)


def _is_rest(run: bytes, follows_key_line: bool) -> bool:
    return not run.isdigit() and (follows_key_line or len(run) >= 8)


def _after_header(data: bytes, start: int, end: int) -> Iterator[Span]:
    if b"END " not in data[max(0, start - 16) : start]:
        yield from _key_lines(data, end)


def _without_header(data: bytes, start: int, _end: int) -> Iterator[Span]:
    yield from _key_lines(data, start)


def _before_footer(data: bytes, start: int, _end: int) -> Iterator[Span]:
    """What `tail` leaves."""
    low = max(0, start - _MAX_KEY_BYTES)
    above = data[low:start][::-1]
    at = 0
    while line := near(rf"\s+(={{0,2}}{_DIGIT}+=?)(?![^\s{EDGES}\"'.\xa6])").match(above, at):
        if at and not _is_key_line(line[1][::-1]) and b"=" not in above[:at]:
            return
        at = line.end()
        yield Span(start - at, start - line.start(1), "private-key")


def _unlabelled(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Lines as wide as a key's, with no label above or below to say that they are something else."""
    line = rf"[ \t]*{_DIGIT}{{2,}}=*(?:\r?\n|(?=[{EDGES}])|$)"
    start = run_start(_DIGIT, data, start)
    stop = run_end(line, data, start, _MAX_KEY_BYTES)
    lines = list(near(f"{_DIGIT}+=*").finditer(data, start, stop))
    around = string_around(data, start, 160)[0], string_around(data, stop, 80)[1]
    labels = near(r"-----(?:BEGIN|END) (?![A-Z ]*PRIVATE)").search(data, *around)
    is_key = sum(len(each[0]) in (63, 64, 69, 70) and looks_random(each[0]) for each in lines) >= 2
    if is_key and not labels and stop - start < _MAX_KEY_BYTES - 80:
        yield from (Span(*each.span(), "private-key") for each in lines if looks_random(each[0]))
    yield Span(start, max(run_end(line, data, start, len(data)), end), HARMLESS)


RULES = (
    Rule("PRIVATE KEY(?: BLOCK)?-----|Private-Lines: ", _after_header, reads_lines=True),
    Rule(_FIRST_LINE, _without_header, reads_lines=True),
    Rule("-----END [A-Z ]*PRIVATE KEY", _before_footer, reads_lines=True),
)
# Apart, because a cue that counts a long run would multiply the states that re2 needs for all the others.
UNLABELLED = Rule(rf"{_DIGIT}{{63}}\r?\n", _unlabelled, reads_lines=True, is_guess=True)
