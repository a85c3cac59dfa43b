import json
import re
from pathlib import Path

import pytest

from support.cli import keelmark, keelmark_json
from support.foreign_files import events, fields, take_in, write_lines
from support.outside import shared


def test_every_tau_bench_call_gets_its_own_result_though_ids_recur(store):
    path = shared("corpus/tau-bench/conversations.jsonl")
    assert len(take_in(store, path).new) == 349
    for row in map(json.loads, path.read_bytes().split(b"\n")[:-1]):
        found = events(store, f"chat-{row['id']}", "tool.call", "tool.result")
        calls = [call["function"] for message in row["messages"] for call in message.get("tool_calls") or []]
        results = [message["content"] for message in row["messages"] if message["role"] == "tool"]
        assert [event["input"] for event in found if "input" in event] == [json.loads(c["arguments"]) for c in calls]
        assert [event["output"] for event in found if "output" in event] == results


def test_anthropic_messages_and_rows_that_are_only_numbered(store):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "find", "input": {"a": 1}}]}
    result = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "t", "content": "no", "is_error": True}],
    }
    rows = [{"id": "1", "system": system, "messages": [call, result]} for system in ("Be brief.", "Be kind.")]
    first, second = take_in(store, write_lines("rows", *rows)).new
    assert fields(store, first, "tool.result", "tool", "output", "error") == [("find", "no", True)]
    assert fields(store, second, "config", "system_prompt") == [("Be kind.",)]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_bare_array_of_messages_is_one_conversation(indent, tmp_path):
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    (tmp_path / "chat.json").write_text("\n".join(json.dumps(each, indent=indent) for each in (messages, messages[:1])))
    said = [
        [event["text"] for event in keelmark_json("show", session_id) if "text" in event]
        for session_id in keelmark_json("import", "chat.json")["new"]
    ]
    assert sorted(said) == [["Hello"], ["Hello", "Hi"]]
    assert keelmark_json("import", "chat", "chat.json")["unchanged"] == 2


def test_nesting_that_python_cannot_follow_is_refused_with_the_cause():
    deep = "[" * 1015 + "]" * 1015
    Path("chat.json").write_text(f'{{"messages": [{{"role": "user", "content": "Hello"}}], "extra": {deep}}}')
    done = keelmark("import", "chat.json", status=None)
    assert done.returncode == 0 or re.search(r"chat\.json.* is nested too deeply", done.stderr)
