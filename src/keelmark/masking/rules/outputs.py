"""Secrets that a command prints bare, as `terraform output -raw db_password` does. Only the command gives them away."""

from __future__ import annotations

from collections.abc import Iterator

from keelmark.masking.patterns import far, near
from keelmark.masking.rules.names import SECRET_NAME, named
from keelmark.masking.rules.rule import EDGES, IN_LINE, LINE_END, Rule, run_end
from keelmark.masking.rules.values import looks_like_password, looks_random
from keelmark.masking.spans import MAX_VALUE_BYTES, Span

_REACH = 500
_NAME = rf"[\w./-]*{SECRET_NAME}"
# (a cue for re2, what must follow it in the command)
_PRINTERS = (
    ("get secrets? ", r".*(?:jsonpath|template|jq -r|yq)"),
    (
        "(?:terraform|tofu) output |pulumi (?:config get|stack output) |heroku config:get |printenv ",
        rf"(?:-\S+ )*{_NAME}\b",
    ),
    ("secrets versions access |print-(?:access|identity)-token|get-login-password|gh auth token|op read ", ""),
    ("secretsmanager get-secret-value |keyvault secret show |ssm get-parameter ", r".*(?:--query|jq -r)"),
    ("vault (?:kv get|read) ", r".*-field"),
    ("doppler secrets get |bw get password |pass show |find-(?:generic|internet)-password |secret-tool lookup ", ""),
    (r"echo [\"']?\$", rf"\{{?{_NAME}\}}?[\"']? *{LINE_END}"),
    ("cat /(?:var/)?run/secrets/", ""),
)
_CUE = "|".join(cue for cue, _ in _PRINTERS)
_CALL_ID = r"\xff(?:id|call_id|callID|tool_use_id|tool_call_id)\xff: ?\xff([\w:.-]{4,100})\xff"
# A field that holds a tool's output, and what the clients put before the output itself.
_OUTPUT = (
    r"\xff(?:stdout|output|content|text|tool_response|llmContent|aggregated_output)\xff: ?\xff"
    r"(?:[^\xff]{0,300}?\bOutput:\s*)?"
)
_LONE_VALUE = rf"([^\s{EDGES}]{{6,}})(?=\s*(?:\xff|$)|\r?\n(?:\W*\$ |Process Group|Exit Code))"


def _commands(data: bytes, start: int, end: int) -> Iterator[int]:
    """The end of the line, if a command that prints a secret starts here and no other follows it."""
    stop = run_end(IN_LINE, data, end, _REACH)
    prints = any(near(f"(?:{cue})(?={rest})").match(data, start, stop + 1) for cue, rest in _PRINTERS)
    if prints and not near(r"(?:&&|;|\|\|) *(?!echo *$)\w|\| *(?:wc|sha|md5)|(?<!2)>").search(data[end:stop]):
        yield stop


def _output_after(data: bytes, at: int) -> Iterator[Span]:
    field = near(_OUTPUT).search(data, at, at + _REACH)
    if field and data.startswith((b'{"', b"{\xff"), field.end()):
        yield from _fields(data, field.end())
    elif field and (value := near(_LONE_VALUE).match(data, field.end())):
        yield from _secret(data, *value.span(1))


def _fields(data: bytes, at: int) -> Iterator[Span]:
    """Of a secret that is one flat object, those that look generated."""
    flat = near(r"\s*\{[^{}]*\}").match(data, at, at + MAX_VALUE_BYTES)
    for field in near(r'["\xff]: ?["\xff]([^\s"\xff]+)').finditer(data, *flat.span()) if flat else ():
        if looks_random(field[1]) or looks_like_password(field[1]):
            yield from _secret(data, *field.span(1))


def _secret(data: bytes, start: int, end: int) -> Iterator[Span]:
    is_quoted = data[start : start + 1] == data[end - 1 : end] == b'"'
    yield from named(data, b"secret", start + is_quoted, end - is_quoted)


def _printed(data: bytes, start: int, end: int) -> Iterator[Span]:
    """The output is in the same record: on the next line, or in a later field."""
    for stop in _commands(data, start, end):
        if near(r"\r?\n ?\{").match(data, stop):
            yield from _fields(data, stop)
        elif not (value := near(rf"\r?\n *{_LONE_VALUE}").match(data, stop)):
            yield from _output_after(data, stop)
        elif near(r"[$%>] [^\n]*$").search(data, max(0, start - _REACH), start):  # After a prompt, and not in a script.
            yield from _secret(data, *value.span(1))


def printing_calls(data: bytes) -> Iterator[bytes]:
    """The ids of the calls in a decoded record that run such a command."""
    for cue in far(_CUE).finditer(data):
        for stop in _commands(data, *cue.span()):
            ids = near(_CALL_ID).finditer(data, max(0, cue.start() - _REACH), stop + _REACH)
            if nearest := min(ids, key=lambda each: max(cue.start() - each.end(), each.start() - stop), default=None):
                yield nearest[1]


def output_of(data: bytes, call_id: bytes) -> Iterator[Span]:
    at = 0
    while at := data.find(call_id + b"\xff", at) + 1:
        yield from _output_after(data, at)


RULES = (Rule(_CUE, _printed, reads_lines=True),)
