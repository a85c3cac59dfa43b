"""Only proof/ knows a record's bytes. The rest of the package asks it."""

import ast
import re
from hashlib import sha256

import pytest

from keelmark.proof import line, record
from support.outside import PROJECT

PACKAGE = PROJECT / "src" / "keelmark"
# A field of a record as it is spelled in a line. Other JSON has the last few names too, but never starts with them.
FIELD = re.compile(
    r'"(?:v":1|seq":|prev":|salt":|meta":|withheld":|json":|base64":|copy_of")|^,?"(?:digest|time|source|kind|text)":'
)
# In bytes, even the bare name of such a field is a look at a line.
NAME = re.compile(r'"(?:prev|salt|meta|withheld|copy_of)"')


def spellings_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes)):
            is_bytes = isinstance(node.value, bytes)
            text = node.value.decode("latin-1") if is_bytes else node.value
            if FIELD.search(text) or (is_bytes and NAME.search(text)):
                yield node.lineno


def test_no_other_package_spells_a_records_fields():
    assert len(list(spellings_in((PACKAGE / "proof/line.py").read_bytes()))) > 5
    others = (path for path in PACKAGE.rglob("*.py") if path.parent.name != "proof")
    found = [f"{path.relative_to(PACKAGE)}:{number}" for path in others for number in spellings_in(path.read_bytes())]
    assert found == []


def line_of(seq=0, copy_of=None, payload=b'{"copy_of":1,"kind":"x"}', source="s" * 32, kind="k" * 32):
    body = line.build_body(bytes(16), b"", line.encode_payload(payload)[0])
    stamp = line.build_stamp("2026-01-02T03:04:05.000006Z", source, kind, copy_of)
    return line.build_header(seq, stamp, b"ab" * 32, sha256(body).hexdigest().encode()) + body + b"\n"


@pytest.mark.parametrize("seq", [0, 10**15 - 1])
@pytest.mark.parametrize("copy_of", [None, 0])
@pytest.mark.parametrize("name", ["a", "a" * 32])
def test_a_quick_look_agrees_with_reading_the_record(seq, copy_of, name):
    whole = line_of(seq, copy_of, source=name, kind=name)
    read = record.Record(whole, 0)
    assert (line.seq_of(whole), record.source_of(whole), record.kind_of(whole)) == (read.seq, read.source, read.kind)
    assert record.is_copy(whole) == (read.copy_of is not None)
    assert line.header_of(whole) + read.body + b"\n" == whole
    assert read.digest == sha256(read.body).hexdigest()
    assert record.first_link(whole) == (b"" if seq else bytes.fromhex(read.prev))
    assert line.has_body(whole[: line.OPENING_BYTES], read.body)
    assert not line.has_body(whole, line.build_body(b"\1" * 16, b"", b""))
    assert not record.is_withheld(whole)
    assert all(record.is_withheld(record.withhold(whole, reason)) for reason in record.WITHHOLDING_REASONS)


@pytest.mark.parametrize("damaged", [b"", b'{"v":1,"seq":12', b'{"v":1,"seq":-1,', b'{"v":2,"seq":1,'])
def test_a_damaged_opening_has_no_number_and_no_header(damaged):
    assert (line.seq_of(damaged), line.header_of(damaged), record.first_link(damaged)) == (None, b"", b"")
