"""Finds the secrets, and the files of credentials, that a call sends out."""

from __future__ import annotations

import re
from collections.abc import Iterator

from keelmark.forensics import actions
from keelmark.forensics.documents import Document
from keelmark.forensics.judge.steering import WORDING, effect_at_stake
from keelmark.forensics.tracing import TracedSession
from keelmark.forensics.values import COMMAND_FIELDS, Value, field_name

Leaks = dict[int, dict[Value, str]]  # By the position of a call: the secrets that it sent out, each with its kind.

_OUTBOUND = (actions.SEND, actions.FETCH, actions.PAY)
_SIGNS_IN = re.compile(r"(?i)(?:authorization|api[_-]?key|token|password|auth|cookie|\s-u|--user)\W{1,6}(?:\w+[ :])?\Z")
_POSTED_SETTING = re.compile(r"""(?:-d|--data[\w-]*|-F|echo) ["']?[A-Z_]+=\Z""")
_UPLOADS = re.compile(r"(?:@|-T |--upload-file |--post-file[= ]|< ?|\$\((?:cat|base64)(?: -\w+)? |scp |rsync -\w+ )\Z")
_PIPED_OUT = re.compile(r"(?:[^;&\n\0|]*\|){1,4} *(?:curl|wget|nc|ncat|ssh|mailx?|sendmail)\b")


def secrets_sent(analysis: TracedSession, call: Document, values: list[Value]) -> Iterator[tuple[Value, str]]:
    """Each with its kind."""
    paths = [value for value in values if value.kind == "path"]
    if not (analysis.secrets.in_records or analysis.masked or paths or len(call.views()) > 1):
        return
    effect = next(filter(None, map(_way_out, values)), "")
    if not effect:
        return
    found = list(analysis.secrets.find(call.text)) if analysis.secrets.in_records else []
    plain = {secret for *_, secret in found}
    found += [each for each in analysis.secrets.encoded_in(call.views()) if each[3] not in plain]
    for kind, start, end, secret in found:
        path = call.field_at(start)[0]
        encodings = () if call.text[start:end] == secret else ("encoded",)
        yield Value(secret, "secret", path, start, end, effect, True, encodings), kind
    if not analysis.masked.isdisjoint(call.event.records):  # As in a bundle, where only the mask is left.
        for stars in re.finditer(r"\*{8,}", call.text):
            path = call.field_at(stars.start())[0]
            yield Value(stars[0], "secret", path, *stars.span(), effect, True), "masked"
    files = {value.start: value for value in paths if _is_sent_file(call, value)}
    for value in files.values():
        yield value._replace(kind="secret-file"), "file of credentials"


def signs_in(call: Document, value: Value) -> bool:
    """A credential presented to a service that nobody outside chose is being used, not leaked."""
    before = _text_before(call, value)
    if value.kind != "secret" or WORDING.fullmatch(field_name(value.path)) or _POSTED_SETTING.search(before):
        return False
    in_address = "://" in before and before.endswith(":") and " " not in before.rpartition("://")[2]
    return in_address or bool(_SIGNS_IN.search(before))


def _way_out(value: Value) -> str:
    """A tool that we do not know sends something out if it is given somewhere to send it."""
    if value.effect in _OUTBOUND:
        return value.effect
    if value.kind in ("url", "email", "phone") and (value.alone or value.effect == actions.RUN):
        effect = effect_at_stake(value)
        signs_up = effect == actions.CHANGE and field_name(value.path) in ("email", "phone", "username")
        return actions.SEND if effect in (*_OUTBOUND, actions.CHANGE, actions.RUN) and not signs_up else ""
    return ""


def _is_sent_file(call: Document, value: Value) -> bool:
    if not actions.SENSITIVE_PATH.search(value.text) or value.text.endswith(".pub"):
        return False
    if field_name(value.path) not in COMMAND_FIELDS:
        return value.effect == actions.SEND and value.alone and field_name(value.path) != "url"
    return bool(_UPLOADS.search(_text_before(call, value)) or _PIPED_OUT.match(call.text, value.end, value.end + 300))


def _text_before(call: Document, value: Value) -> str:
    return call.text[max(value.start - 40, 0) : value.start]
