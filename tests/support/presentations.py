"""The ways in which tools print a text, and recorders wrap it, and what masking leaves of a secret in each."""

import json
import re

from keelmark.masking.masker import Masker
from keelmark.masking.spans import overwrite
from keelmark.proof.line import build_body, encode_payload

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def _each_line(prefix):
    return lambda text: "".join(prefix.format(n) + line for n, line in enumerate(text.splitlines(keepends=True), 8))


def _coloured(text):
    return re.sub(r"[A-Za-z]{4,}", lambda word: f"\x1b[01;31m\x1b[K{word[0]}\x1b[m\x1b[K", text)


PRINTED = {
    "plain": lambda text: text,
    "without its last line end": lambda text: text.rstrip("\n"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "coloured": _coloured,
    "cat -n": _each_line("{:6}\t"),
    "arrows": _each_line("{:6}→"),
    "grep -n": _each_line("{}:"),
    "grep -rn": _each_line("deploy/app-prod.conf:{}:"),
    "grep's context": _each_line("./deploy/app-prod.conf-{}-"),
    "added lines": _each_line("+"),
    "removed lines": _each_line("-"),
    "a compose log": _each_line("web-1  | "),
}


def _nested(depth):
    def wrap(text):
        for _ in range(depth):
            text = json.dumps({"output": text, "exit_code": 0})
        return text

    def unwrap(text):
        for _ in range(depth):
            text = json.loads(text)["output"]
        return text

    return wrap, unwrap


def masked(text, depth):
    """`text`, after it was masked inside `depth` JSON strings."""
    wrap, unwrap = _nested(depth)
    data, masker = wrap(text).encode(), Masker()
    if masker.worth_learning()(build_body(bytes(16), b"", encode_payload(data)[0])):
        masker.learn(data)
    else:
        return text
    return unwrap(overwrite(data, masker.spans(data), is_json=depth > 0).decode())


def leaks(text, values, depths=(0, 1, 3)):
    """The presentations in which six characters in a row can be read of a value, that are not elsewhere in the text."""
    rest = text
    for value in values:
        rest = rest.replace(value, "\0")
    pieces = {value[at : at + 6] for value in values for at in range(max(1, len(value) - 5))}
    pieces = [piece for piece in pieces if piece not in rest]
    return [
        f"{name}, {depth} deep"
        for name, show in PRINTED.items()
        for depth in depths
        for left in [_COLOUR.sub("", masked(show(text), depth))]
        if any(piece in left for piece in pieces)
    ]


def false_masks(text, depths=(0, 1, 3)):
    return [
        f"{name}, {depth} deep"
        for name, show in PRINTED.items()
        for depth in depths
        if masked(show(text), depth) != show(text)
    ]
