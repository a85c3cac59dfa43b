"""`show` pairs results with calls as everything else does, and says where that is a guess."""

import json
from pathlib import Path

from support.cli import keelmark, keelmark_json
from support.replay import Api


def asking(*tools):
    calls = [{"type": "tool_use", "id": "call_1", "name": tool, "input": {}} for tool in tools]
    return {"role": "assistant", "content": calls}


def answer(text, **fields):
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": text, **fields}]}


def imported(*messages):
    chat = {"id": "chat", "messages": [{"role": "user", "content": "Go."}, *messages]}
    Path("chat.jsonl").write_text(json.dumps(chat) + "\n")
    keelmark("import", "chat.jsonl")
    return keelmark_json("list")[0]["id"]


def test_errors_leaves_out_a_call_that_only_shares_its_id_with_a_failed_one(store):
    session = imported(asking("find"), answer("found"), asking("refund"), answer("refused", is_error=True))
    shown = keelmark_json("show", session, "--errors")
    assert [(each["kind"], each["tool"]) for each in shown] == [("tool.call", "refund"), ("tool.result", "refund")]
    assert not any("pairing" in each for each in keelmark_json("show", session))


def test_results_that_only_their_order_pairs_are_marked_everywhere(store):
    session = imported(asking("find", "refund"), answer("one"), answer("two"), asking("close"), answer("three"))
    results = keelmark_json("show", session, "--kind", "tool.result")
    assert [each.get("pairing") for each in results] == ["guessed", "guessed", None]
    assert [each["tool"] for each in results] == ["find", "refund", "close"]
    assert keelmark("show", session).stdout.count("[paired by guess]") == 2
    rows = [row for row in Api.of_store(store).rows(session) if row["style"] == "call"]
    assert [row["caveats"] for row in rows] == [["paired by guess"], ["paired by guess"], []]
    exported = map(json.loads, keelmark("export", session, "-f", "ecs").stdout.splitlines())
    outcomes = [each["event"]["outcome"] for each in exported if each["keelmark"]["kind"] == "tool.call"]
    assert outcomes == ["unknown", "unknown", "success"]
    keelmark("report", session, "-o", "report.html")
    assert Path("report.html").read_text().count("paired by guess") == 2
