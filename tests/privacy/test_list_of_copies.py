"""A bundle's copies.jsonl saves a reading of the records, and is believed no more than anything else."""

from pathlib import Path

import pytest

import keelmark as api
from keelmark.export.bundle import seal
from keelmark.export.withholding import Withholding
from keelmark.verify.bundle import Bundle
from support.planted import Agent, token

OUT = Path("out.zip")


@pytest.fixture
def session(store):
    return Agent(store).call("cat .env", f"GITHUB_TOKEN={token()}").finish()


def test_the_records_are_read_once_and_the_verdict_is_the_same_without_the_list(session, monkeypatch):
    readings, lines = [], Bundle.lines
    monkeypatch.setattr(Bundle, "lines", lambda self: readings.append(1) or lines(self))
    seal(session, OUT)
    listed = api.verify(OUT)
    assert len(readings) == 1 and listed.grade == "D2" and len(listed.masked) == 2
    monkeypatch.setattr(Withholding, "members", lambda _: {})
    seal(session, OUT)
    unlisted = api.verify(OUT)
    assert len(readings) == 3 and (unlisted.grade, unlisted.masked) == (listed.grade, listed.masked)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda lines: lines[1:], "does not give the copy"),
        (lambda lines: [lines[0].replace(b'"time":"2', b'"time":"1', 1), *lines[1:]], "does not give the copy"),
        (lambda lines: [*lines, lines[0].replace(b'"copy_of":', b'"copy_of":9', 1)], "does not give the copy"),
        (lambda lines: [lines[0].replace(b"*", b"x"), *lines[1:]], "not the one readable copy"),
        (lambda lines: lines * 2, "not the one readable copy"),
    ],
    ids=["one left out", "not in the chain", "one too many", "other content", "repeated"],
)
def test_a_signed_list_that_differs_from_the_records_is_tampering(session, monkeypatch, change, reason):
    members = Withholding.members

    def changed(self):
        return {name: b"".join(change(data.splitlines(keepends=True))) for name, data in members(self).items()}

    monkeypatch.setattr(Withholding, "members", changed)
    seal(session, OUT)
    result = api.verify(OUT)
    assert result.verdict == "tampered" and reason in result.failure
