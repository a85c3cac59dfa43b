"""Gemini CLI's telemetry file is indented objects, one after another, from any number of sessions."""

import gzip

from support.agent_samples import Sample, data_of
from support.cli import keelmark, keelmark_json
from support.ledgers import check, records
from support.outside import shared


def decisions(session):
    return [(each["decision"], each["by"]) for each in data_of(session, "approval")]


def test_an_accept_is_never_called_a_persons(store):
    files = sorted(shared("samples/gemini-cli").glob("*/telemetry.log*"))
    assert len(files) == 5 and keelmark_json("import", *files)["errors"] == []
    by_start = {session.id.split("-")[2]: session for session in store.sessions()}
    assert decisions(by_start["626a58e6"]) == [("allowed", "unknown"), ("denied", "user")]
    assert set(decisions(by_start["6449f1cc"])) == {("allowed", "rule")}
    assert data_of(by_start["5d37ebfb"], "tool.call") and decisions(by_start["5d37ebfb"]) == []
    assert data_of(by_start["626a58e6"], "tool.call")[1]["input"]["command"] == "touch rejected.txt"
    assert data_of(by_start["6449f1cc"], "llm.response")[0]["text"] == "Reading the notes."
    assert {(check(session).grade, len(check(session).gaps)) for session in store.sessions()} == {("D1", 0)}


def test_it_leaves_the_live_sessions_grade_alone(store, home):
    [live] = (sample := Sample("gemini", "interactive", home)).replay(store)
    assert keelmark_json("import", "gemini", sample.folder / "telemetry.log")["new"] == [f"gemini-telemetry-{live.id}"]
    assert check(live).grade == "D2"


def test_an_unfinished_last_object_is_kept_and_taken_in_once_whole(store, tmp_path):
    whole = gzip.decompress(shared("samples/gemini-cli/policy/telemetry.log.gz").read_bytes())
    for data in (whole[: whole.index(b'"function_name"')], whole):
        (tmp_path / "log").write_bytes(data)
        keelmark("import", "gemini", tmp_path / "log")
    [session] = store.sessions()
    assert b"".join(record.payload() for record in records(session) if record.kind == "row") == whole
    assert sum(record.kind == "fragment" for record in records(session)) == 1
