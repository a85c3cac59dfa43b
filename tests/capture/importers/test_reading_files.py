"""What holds for every format: recognition, growth, damage, and files as people save them."""

import gzip
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest

from keelmark.capture.conformance.suite import FIXTURES, fixtures_of
from keelmark.capture.importers import input_file, writer
from keelmark.capture.importers.run import Import
from keelmark.proof.record import Record
from keelmark.store.store import Store
from support.cli import keelmark, keelmark_json
from support.foreign_files import events, fields, gap_kinds, numbat, take_in, verdict, write_lines
from support.outside import shared
from support.transcripts import claude_transcript, grow, prompt_row

FILES = {
    "otel": FIXTURES / "otel/dialects/input/traces.jsonl",
    "numbat": FIXTURES / "numbat/mixed/input/records.ndjson",
    "wakeprint": FIXTURES / "wakeprint/refund/input/trace.jsonl",
    "chat": FIXTURES / "chat/reused-id/input/conversations.jsonl",
    "attestroot": FIXTURES / "attestroot/missed-call/input/cart-fix.arbundle.gz",
    "claude-code": fixtures_of("claude-code") / "imported/input/transcript.jsonl",
}
LINE_BASED = ("otel", "numbat", "wakeprint", "chat")
SESSION = "numbat-codex-s1"
SAVED = {
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "padded": lambda data: b"  " + data.replace(b"\n", b" \n\t"),
    "no last newline": lambda data: data.rstrip(),
    "indented": lambda data: "\n".join(json.dumps(json.loads(line), indent=2) for line in data.splitlines()).encode(),
    "array": lambda data: json.dumps([json.loads(line) for line in data.splitlines()], indent=1).encode(),
    "gzip": gzip.compress,
}


def content(store):
    kinds = ("message", "llm.response", "tool.call", "tool.result", "gap")
    return [
        {name: value for name, value in event.items() if name not in ("seq", "records", "time")}
        for session in store.sessions()
        for event in events(store, session.id, *kinds)
    ]


def payloads(store, session_id, kind):
    records = [Record(line, 0) for line in store.session(session_id).lines()]
    for record in records:
        record.parse_body()
    return [record.payload() for record in records if record.kind == kind]


def commands(*numbers):
    return [numbat(number, "command.exec", command=f"echo {number}") for number in numbers]


@pytest.mark.parametrize("source", FILES)
def test_a_format_is_recognised_by_content_and_adds_nothing_the_second_time(store, source):
    report = take_in(store, shutil.copy(FILES[source], "file"))
    assert {(verdict(store, session).source, verdict(store, session).grade) for session in report.new} == {
        (source, "D1")
    }
    again = take_in(store, FILES[source], source=source)
    assert (again.new, again.updated, again.unchanged) == ([], [], len(report.new))


@pytest.mark.parametrize("source", FILES)
def test_a_file_of_the_wrong_kind_is_an_error_that_names_the_right_one(store, source):
    for other in FILES.keys() - {source}:
        (error,) = Import(store, source).run([FILES[other]]).errors
        assert " is not a" in error and f"run `keelmark import {other}`" in error
    assert not store.exists()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "It is empty"),
        (b"name,total\nann,3\n", "No JSON object was found"),
        (b'{"name": 1, "total": 2}', "It is JSON with the fields name, total"),
        ('{"resourceSpans": []}'.encode("utf-16"), "It is UTF-16 text; save it as UTF-8"),
        (b"PK\x03\x04", "It is a zip file"),
        (b"\x1f\x8bnonsense", "its gzip data is damaged"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_unknown_file_is_described(store, data, words):
    assert words in Import(store).run([write_lines("file", data)]).errors[0]


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("source", LINE_BASED)
def test_how_a_file_was_saved_makes_no_difference(tmp_path, source, how):
    clean, saved = Store(tmp_path / "clean"), Store(tmp_path / "saved")
    take_in(clean, FILES[source])
    assert take_in(saved, write_lines("file", SAVED[how](FILES[source].read_bytes()))).warnings == []
    assert content(saved) == content(clean)
    if how not in ("indented", "array"):
        assert take_in(clean, "file").updated == []


@pytest.mark.parametrize(
    "bad", [b'{"cut": "he\n', b"\xff\xfe\x00\n", b"7\n", b"[1]\n", b"[" * 5000 + b"]" * 5000 + b"\n"], ids=len
)
@pytest.mark.parametrize("source", LINE_BASED)
def test_a_bad_line_costs_that_line_alone_and_is_kept(tmp_path, source, bad):
    clean, damaged = Store(tmp_path / "clean"), Store(tmp_path / "damaged")
    take_in(clean, FILES[source])
    report = take_in(damaged, write_lines("file", bad, FILES[source].read_bytes(), bad))
    assert [event for event in content(damaged) if event["kind"] != "gap"] == content(clean)
    kept_in = report.warnings[0].split()[-1].rstrip(".")
    assert "2 unreadable lines, from line 1" in report.warnings[0]
    assert payloads(damaged, kept_in, "unreadable") == [bad, bad]
    assert gap_kinds(damaged, kept_in).count("unreadable_line") == 2


def test_a_bad_line_that_still_names_its_session_is_a_gap_there(store):
    take_in(store, write_lines("file", json.dumps(commands(1)[0]).encode()[:-9] + b"\n", *commands(2)))
    assert gap_kinds(store, SESSION) == ["unreadable_line"]


@pytest.mark.parametrize("source", LINE_BASED)
def test_a_file_that_grew_from_anywhere_ends_up_as_if_imported_whole(tmp_path, source):
    whole, grown, data = Store(tmp_path / "whole"), Store(tmp_path / "grown"), FILES[source].read_bytes()
    take_in(whole, FILES[source])
    for end in [*sorted(random.Random(1).sample(range(len(data)), 6)), len(data)]:
        Import(grown).run([write_lines("file", data[:end])])
    assert content(grown) == content(whole)


def test_only_the_new_part_is_added_after_a_commitment_to_the_whole_file(store, monkeypatch):
    monkeypatch.setattr(writer, "BUFFER_BYTES", 1500)
    take_in(store, write_lines("file", *commands(1, 2, 3, 4)))
    size = store.session(SESSION).size()
    assert take_in(store, write_lines("file", *commands(1, 2, 3, 4, 5))).updated == [SESSION]
    note, row = map(json.loads, store.session(SESSION).lines(size))
    assert (note["json"]["sha256"], row["json"]) == (sha256(Path("file").read_bytes()).hexdigest(), *commands(5))
    take_in(store, write_lines("rotated", *commands(4, 2, 6)))
    assert payloads(store, SESSION, "row") == write_lines("all", *commands(*range(1, 7))).read_bytes().splitlines(True)


def test_imports_at_the_same_time_add_each_record_once(store):
    path = write_lines("file", *commands(*range(300)))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: keelmark("import", path), range(3)))
    assert len(payloads(store, SESSION, "row")) == 300


def test_gzip_cut_short_gives_what_came_before_and_an_error(store):
    packed = gzip.compress(write_lines("file", *commands(*range(2000))).read_bytes())
    report = Import(store).run([write_lines("file", packed[: len(packed) // 2])])
    assert "cut short" in report.errors[0] and "What came before that was imported" in report.errors[0]
    assert verdict(store, SESSION).tool_calls > 500


def test_gzip_that_unpacks_to_far_too_much_is_refused(store, monkeypatch):
    monkeypatch.setattr(input_file, "ALWAYS_INFLATED_BYTES", 1000)
    path = write_lines("file", gzip.compress(FILES["numbat"].read_bytes() + b" " * 5_000_000))
    assert "unpacks to over 300 times its size" in Import(store).run([path]).errors[0]


def test_a_session_of_another_source_is_never_written_to(store):
    (session,) = take_in(store, FILES["claude-code"]).new
    size = store.session(session).size()
    (error,) = Import(store, into=session).run([FILES["numbat"]]).errors
    assert "it holds records of the source claude-code" in error and store.session(session).size() == size


def scrambled(value, chance):
    if chance.random() < 0.06:
        return chance.choice([None, True, -1, 10**30, 1e300, "", "{", "\udcb2", [], [None], {}, {"a": []}])
    if isinstance(value, dict):
        return {name: scrambled(each, chance) for name, each in value.items()}
    if isinstance(value, list):
        return [scrambled(each, chance) for each in value]
    return json.dumps(scrambled(json.loads(value), chance)) if str(value).startswith('[{"') else value


@pytest.mark.parametrize("source", LINE_BASED)
def test_any_value_in_any_field_is_survived(store, source):
    rows, chance = [json.loads(line) for line in FILES[source].read_bytes().splitlines()], random.Random(source)
    take_in(store, write_lines("file", *rows, *(scrambled(row, chance) for row in rows * 150)), into="all")
    assert verdict(store, "all").intact and len(fields(store, "all", "tool.call", "tool")) >= 2


def test_a_folder_of_mixed_files_through_the_command(tmp_path):
    for source, path in FILES.items():
        shutil.copytree(path.parent, tmp_path / "exports" / source)
    (tmp_path / "exports/notes.txt").write_text("Hello")
    only = keelmark_json("import", "wakeprint", "exports")
    rest = keelmark_json("import", "exports", "missing.json", status=2)
    assert (len(only["new"]), len(rest["new"]), rest["unchanged"], len(rest["skipped"])) == (1, 6, 1, 1)
    assert rest["errors"] == ["missing.json does not exist"]
    keelmark("verify", "--all")


def test_usage_errors_name_the_next_step(tmp_path):
    (tmp_path / "empty").mkdir()
    assert "The sources are claude-code" in keelmark("import", "otl", "file", status=2).stderr
    assert "Name the files" in keelmark("import", "otel", status=2).stderr
    assert "there is nothing to import under empty" in keelmark("import", "empty", status=2).stderr


def test_every_transcript_in_the_corpus_is_recognised(store):
    for agent in ("claude-code", "codex", "gemini"):
        folders = sorted(shared("corpus").glob(f"*/{agent}"))
        report = take_in(store, *folders)
        assert report.skipped == [] and len(report.new) >= len(folders)
        assert {verdict(store, session).source for session in report.new} == {agent}


def test_a_transcripts_unreadable_lines_are_counted_once(home):
    path = claude_transcript(home, "first")
    grow(path, "{cut\n\r\n[1]\n{}\n" + prompt_row(path.stem, "last").replace("\n", "\r\n"))
    assert f"2 unreadable lines, kept in {path.stem}" in keelmark("import", path).stderr
    assert keelmark("import", path).stderr == ""


@pytest.mark.parametrize(("shape", "advice"), [("[{0},{0}]", "one row on each line"), ("{0}\r{0}\r", "CR alone")])
def test_a_transcript_in_another_layout_is_refused_with_the_cause(shape, advice, tmp_path):
    (tmp_path / "rows.jsonl").write_text(shape.format(prompt_row("s", "hi").strip()))
    assert advice in keelmark("import", "rows.jsonl", status=2).stderr
