"""The other spellings that a value takes as it travels: escaped, percent-encoded, hex and base64."""

from __future__ import annotations

import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from urllib.parse import quote_from_bytes, unquote_to_bytes

MIN_ENCODED_BYTES = 7  # A shorter run of base64 turns up by chance.
ESCAPE_DEPTH = 3  # Arguments as JSON text, in a request, in a record.

_URL_SAFE = bytes.maketrans(b"+/", b"-_")


def readings(found: bytes, kind: str) -> list[bytes]:
    """What a stretch of recorded bytes may stand for, starting with itself."""
    values = [found]
    with suppress(ValueError):
        while b"\\" in values[-1] and len(values) <= ESCAPE_DEPTH:
            values.append(json.loads(b'"%b"' % values[-1]).encode("utf-8", "surrogatepass"))
    if b"%" in found:
        values.append(unquote_to_bytes(values[-1]))
    if kind == "authorization":
        with suppress(ValueError):
            user, _, password = b64decode(values[-1], validate=True).partition(b":")
            if password and (user + password).decode().isprintable():
                values.append(password)
    return values


def spellings(value: bytes) -> set[bytes]:
    """Forms that spell out exactly the value."""
    found = {value}
    if not re.fullmatch(rb"[\w.-]*", value):
        for safe in ("", "/", "!*'()", "!*'();/?:@&=+$,#"):
            quoted = quote_from_bytes(value, safe).encode()
            found |= {quoted, quoted.replace(b"%20", b"+"), re.sub(rb"%..", lambda code: code[0].lower(), quoted)}
        level = {value}
        for _ in range(ESCAPE_DEPTH):
            level = {escaped for each in level for escaped in _escaped(each)}
            found |= level
    if len(value) >= MIN_ENCODED_BYTES:
        percent = b"%" + value.hex("%").encode()
        found |= {value.hex().encode(), value.hex().upper().encode(), percent, percent.upper()}
        found.add(b"".join(b"\\u%04x" % byte for byte in value))
    return found


def _escaped(value: bytes) -> set[bytes]:
    """As the JSON writers of JavaScript, Python, PHP and Go would have it."""
    text = value.decode("utf-8", "surrogateescape")
    plain = json.dumps(text, ensure_ascii=False)[1:-1].encode("utf-8", "surrogateescape")
    in_ascii = json.dumps(text)[1:-1].encode()
    for_html = re.sub(rb"[<>&]", lambda char: b"\\u%04x" % char[0][0], plain)
    return {plain, in_ascii, in_ascii.replace(b"/", b"\\/"), for_html}


def base64_cores(value: bytes) -> set[bytes]:
    """The characters that the value alone decides, at each of the three places that it can take in base64."""
    found = set()
    for shift in range(3):
        core = b64encode(bytes(shift) + value)[(shift * 8 + 5) // 6 : (shift + len(value)) * 8 // 6]
        if len(core) >= MIN_ENCODED_BYTES:
            found |= {core, core.translate(_URL_SAFE), core.replace(b"/", b"\\/")}
            found.add(core.replace(b"+", b"%2B").replace(b"/", b"%2F"))
    return found
