"""A verdict says who erased what, and takes an archive's statement only in the place of a withheld record."""

import json
from hashlib import sha256

import pytest

import keelmark
from keelmark.proof.errors import TamperedError
from keelmark.proof.line import build_header, build_stamp
from keelmark.proof.record import Record, withhold
from keelmark.verify.withheld import Archived, StandIns, parse_archive_erasures
from support.anchoring import reseal
from support.bundles import sealed_example
from support.cli import keelmark as run

TIME = "2027-01-01T10:00:00.000000Z"
ERASURE = {"time": TIME, "by": "admin@example.com", "reason": "erased", "scope": "value", "records": "1"}


def line(seq, text, copy_of=""):
    body = b',"salt":"%b","text":"%b"}' % (b"0" * 32, text.encode())
    header = build_header(seq, build_stamp(TIME, "test", "note"), b"0" * 64, sha256(body).hexdigest().encode())
    return header.replace(b',"prev"', f'{copy_of},"prev"'.encode()) + body + b"\n"


def statement(seq):
    return line(seq, "***", f',"copy_of":{seq}')


def read(statements):
    lines = [line(0, "kept"), withhold(line(1, "gone"), "erased"), withhold(line(2, "gone"), "erased")]
    archived = Archived(parse_archive_erasures(json.dumps(ERASURE).encode()), lambda: statements)
    stand_ins = StandIns(lambda: lines, [], archived=archived)
    return stand_ins, list(stand_ins.apply(map(Record, lines, range(3))))


def test_an_archives_statement_stands_in_and_its_erasures_are_named():
    stand_ins, records = read([statement(1)])
    assert records[1].body.endswith(b'"***"}')
    assert (stand_ins.restated, stand_ins.unreadable, stand_ins.statements) == ([1], [2], {})
    assert [(each.records, each.describe()) for each in stand_ins.erased()] == [
        ("1", "erased in the team archive by admin@example.com on 2027-01-01 at 10:00:00 UTC"),
        ("2", "erased in the team archive"),
    ]


@pytest.mark.parametrize(
    "statements",
    [[statement(0)], [statement(2), statement(1)], [statement(1)] * 2, [statement(9)], [line(1, "x")], [b"{}\n"]],
    ids=["readable", "out of order", "twice", "past the end", "no copy", "no record"],
)
def test_any_other_statement_is_tampering(statements):
    with pytest.raises(TamperedError, match=r"statements\.jsonl has a line"):
        read(statements)


@pytest.mark.parametrize("change", [{"reason": "lost"}, {"records": "all"}])
def test_a_malformed_erasure_is_tampering(change):
    with pytest.raises(TamperedError, match="not an erasure"):
        parse_archive_erasures(json.dumps(ERASURE | change).encode())


def test_a_store_cannot_speak_as_an_archive(store, tmp_path):
    forged = reseal(
        store, sealed_example(store, tmp_path), lambda members: members.update({"archive/erasures.jsonl": b""})
    )
    assert keelmark.verify(forged).failure == "it has an archive's members, but no archive sealed it"


def test_the_verdict_dates_an_erasure_in_the_store(store, tmp_path):
    sealed_example(store, tmp_path)
    run("erase", "last", "--only", "1", "--yes")
    run("seal", "last", "-o", "erased.zip")
    [erasure] = keelmark.verify("erased.zip").erasures
    assert (erasure.place, erasure.reason) == ("store", "erased") and erasure.time
    assert f"records {erasure.records}: {erasure.describe()}\n" in run("verify", "erased.zip").stdout
