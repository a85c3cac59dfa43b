from support.foreign_files import events, fields, gap_kinds, numbat, take_in, verdict, write_lines
from support.outside import shared

SESSION = "numbat-codex-s1"


def test_the_samples_are_split_by_agent_and_session(store):
    report = take_in(store, *sorted(shared("samples/numbat").glob("*.ndjson")))
    calls = {session: fields(store, session, "tool.call", "tool", "input") for session in report.new}
    assert calls == {
        "numbat-codex-s1": [],
        "numbat-codex-h1": [("command.exec", {"command": "git status"})],
        "numbat-cursor-h2": [("Shell", {"command": "ls"})],
        "numbat-claude-code-s1": [("Bash", {"command": "make test"})],
        "numbat-claude-code-s2": [
            ("Read", {"file_path": "/home/dev/project/notes.txt"}),
            ("mcp__demo__echo", {"mcp_server": "demo", "mcp_tool": "echo"}),
        ],
    }
    assert fields(store, "numbat-claude-code-s1", "tool.result", "tool", "error") == [("Bash", True)]
    assert {(verdict(store, session).grade, *gap_kinds(store, session)) for session in report.new} == {("D1",)}


def test_unknown_types_are_kept(store):
    rows = numbat(1, "", record_type="assessment", score=3), numbat(2, "memory.write", note="n"), numbat(3, "x", None)
    assert take_in(store, write_lines("records", *rows)).new == [SESSION, "numbat-unassigned"]
    found = fields(store, SESSION, "other", "type", "score", "note")
    assert ("assessment", 3, None) in found and ("memory.write", None, "n") in found


def test_a_repeated_delivery_is_one_event(store):
    call = numbat(1, "command.exec", command="ls")
    take_in(
        store, write_lines("records", call, call, call | {"run_id": "again"}, numbat(2, "command.exec", command="ls"))
    )
    assert fields(store, SESSION, "tool.call", "call_id") == [("e1",), ("e2",)]


def test_a_partial_scan_is_a_gap_in_each_of_its_sessions(store):
    found = [numbat(number, "prompt.user", f"s{number}", source_type="artifact") for number in (1, 2)]
    summary = {"schema_version": "0.3.0", "record_type": "scan_summary", "run_id": "run-1", "status": "partial"}
    report = take_in(store, write_lines("records", *found, numbat(3, "prompt.user", "s3", run_id="hook"), summary))
    assert [gap_kinds(store, session) for session in report.new] == [["scan_incomplete"], ["scan_incomplete"], []]


def test_the_fields_of_later_versions(store):
    call = numbat(1, "tool.call", tool_name="fetch", tool_call_id="c", tool_input='{"url": "u"}', sub_agent_id="a")
    result = numbat(2, "tool.result", tool_call_id="c", tool_result="page", tool_result_truncated=True)
    denied = numbat(3, "", record_type="enforcement", decision="deny", timestamp="2027-01-15T09:00:03.123456789+01:00")
    take_in(store, write_lines("records", call, result, denied))
    call, result, denied = events(store, SESSION)
    assert (call["input"], call["agent"], result["output"], result["truncated"]) == ({"url": "u"}, "a", "page", True)
    assert (denied["decision"], denied["time"]) == ("denied", "2027-01-15T08:00:03.123456Z")
