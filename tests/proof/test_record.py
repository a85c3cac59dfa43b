import json
import random
from hashlib import sha256

import pytest

from keelmark.proof.errors import BadRecordError, TamperedError, UnreadableError
from keelmark.proof.line import build_body, build_header, build_stamp, encode_payload
from keelmark.proof.record import Record, split_lines

STAMP = build_stamp("2027-01-01T10:00:00.000000Z", "test", "note")
SALT = b',"salt":"' + b"0" * 32 + b'"'
PIECES = [*map(str.encode, [*'{}[]":,\\ \n\r\0', "a", "1", "1e999", "NaN", "null", "\u2028", "\\ud800"]), b"\xff"]


def line_with(body):
    return build_header(0, STAMP, b"0" * 64, sha256(body).hexdigest().encode()) + body + b"\n"


def parsed(line):
    record = Record(line, 0)
    record.parse_body()
    return record


def test_any_payload_comes_back_exactly_from_one_line_of_json():
    chance, forms = random.Random(1), set()
    for _ in range(5000):
        payload = b"".join(chance.choices(PIECES, k=chance.randrange(6)))
        line = line_with(build_body(bytes(16), b"", encode_payload(payload)[0]))
        record = parsed(line)
        assert record.payload() == payload and line.count(b"\n") == 1
        assert json.loads(line, parse_constant=pytest.fail)[record.form] == record.value
        forms.add(record.form)
    assert forms == {"json", "text", "base64"}


@pytest.mark.parametrize("depth", [121, 100_000])
def test_deep_json_is_kept_as_text(depth):
    payload = b"[" * depth + b"]" * depth
    record = parsed(line_with(build_body(bytes(16), b"", encode_payload(payload)[0])))
    assert (record.form, record.payload()) == ("text", payload)


@pytest.mark.parametrize(
    "rest",
    [
        b',"json":1,"json":2}',
        b',"json":1,"seq":9}',
        b',"meta":{},"meta":{},"json":1}',
        b',"meta":[],"json":1}',
        b',"json":1,"meta":{}}',
        b',"json":NaN}',
        b',"json": 1}',
        b',"json":1} ',
        b',"text":1}',
        b',"text":"\xff"}',
        b',"withheld":"erased"}',
        b"}",
    ],
)
def test_a_body_cannot_repeat_or_add_a_key(rest):
    with pytest.raises(BadRecordError, match="its body does not follow the record grammar"):
        parsed(line_with(SALT + rest))


def test_base64_must_decode():
    with pytest.raises(TamperedError, match=r"the payload of record 0 .*base64"):
        parsed(line_with(SALT + b',"base64":"!"}'))


def test_an_integer_past_the_limit_is_unreadable_and_not_tampered():
    with pytest.raises(UnreadableError, match="too many digits"):
        parsed(line_with(SALT + b',"json":%b}' % (b"1" * 4301)))


@pytest.mark.parametrize(("old", "new"), [(b'"seq":0', b'"seq":00'), (b'"test"', b'"Test"'), (b'{"v"', b'{ "v"')])
def test_a_header_has_one_spelling(old, new):
    with pytest.raises(BadRecordError, match="its header does not follow the record grammar"):
        parsed(line_with(SALT + b',"json":1}').replace(old, new))


def test_a_later_version_is_unreadable_and_not_tampered():
    with pytest.raises(UnreadableError, match="version 2, which needs a newer keelmark"):
        parsed(b'{"v":2,"anything":true}\n')


def test_only_a_line_feed_ends_a_line():
    data = "a\u2028b\r\n\nc\x0b\x85d\n".encode()
    for step in range(1, len(data) + 1):
        chunks = [data[at : at + step] for at in range(0, len(data), step)]
        assert list(split_lines(chunks)) == [line + b"\n" for line in data.split(b"\n")[:-1]]
    with pytest.raises(TamperedError, match="cut short"):
        list(split_lines([b"whole\ncut"]))
