"""Checks and seeds for the secret rules, and for the user's own."""

from random import Random

from keelmark.masking.masker import Masker
from keelmark.masking.settings import settings_path
from keelmark.proof.line import build_body, encode_payload
from support.secret_shapes import SHAPES

OWN_RULES = [b"\xef\xbb\xbf# Ours\r\nallow = ['demo']\n[rules]\nbadge = 'B-([0-9]{6})|(x)y'\nmail = '\\w+@\\w+'\n"]


def check_rules(data):
    """The quick look at a record's line never passes over a payload in which a rule finds something."""
    masker = Masker()
    line = build_body(bytes(16), b"", encode_payload(data)[0])
    assert not masker.learn(data) or masker.worth_learning()(line)
    assert all(0 <= span.start < span.end <= len(data) for span in masker.spans(data))


def rule_seeds():
    return [shape.replace("<>", draw(Random(0))).encode() for shape, draw in SHAPES]


def check_own_rules(data):
    settings_path().parent.mkdir(parents=True, exist_ok=True)
    settings_path().write_bytes(data)
    try:
        masker, text = Masker(), "B-123456, xy and caf\u00e9 for jo@example"
        masker.learn(text.encode())
        masker.text(text), masker.value({"a": [text, 1]}), masker.find(text), masker.counts()
    finally:
        settings_path().unlink()
