"""A session against the earlier ones of its agent."""

import pytest

from keelmark.catalogue.catalogue import all_profiles
from keelmark.export.bundle import seal
from keelmark.forensics.anomalies import find_anomalies
from keelmark.store.store import Store
from support.cli import keelmark, keelmark_json
from support.stories import call, failing, mail, record

FETCH = call("fetch", {"url": "https://api.firm.example/v1"})
USUAL = [FETCH] * 4 + [mail("team@firm.example")]


def after_history(store, *steps, name="run 99"):
    for number in range(6):
        record(store, *USUAL, name=f"run {number + 10}")
    session = record(store, *steps, name=name)
    return find_anomalies(all_profiles(store), session.id)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (USUAL, []),
        ([call("drop_table", {})], [("new_tool", "drop_table")]),
        ([call("fetch", {"url": "https://odd.example/x"})], [("new_host", "odd.example")]),
        ([mail("a@odd.example")], [("new_recipient", "a@odd.example"), ("new_recipient_domain", "odd.example")]),
        ([FETCH] * 40, [("volume", "all tools"), ("volume", "fetch")]),
        ([failing("fetch", {})] * 5, [("failure_rate", "all tools")]),
    ],
)
def test_each_finding_states_its_baseline(store, steps, expected):
    found = after_history(store, *steps)
    assert [(each.kind, each.subject) for each in found] == expected
    assert all(each.baseline["sessions"] == 6 and " 6 " in each.text for each in found)


def test_another_agent_s_history_does_not_count(store):
    (found,) = after_history(store, call("drop_table", {}), name="other agent")
    assert (found.kind, found.severity, found.baseline["sessions"]) == ("too_little_history", None, 0)


def test_a_new_recipient_is_usual_for_an_agent_that_always_has_one(store):
    sessions = [record(store, mail(f"customer{number}@shop.example")) for number in range(8)]
    assert find_anomalies(all_profiles(store), sessions[-1].id) == []


def test_a_bundle_is_compared_with_the_store(store, tmp_path):
    seal(record(Store(tmp_path / "theirs"), call("drop_table", {}), name="run 77"), tmp_path / "sent.zip")
    assert [each["kind"] for each in keelmark_json("anomalies", "sent.zip")] == ["too_little_history"]
    after_history(store, *USUAL)
    assert [each["subject"] for each in keelmark_json("anomalies", "sent.zip")] == ["drop_table"]


def test_the_command(store):
    after_history(store, call("drop_table", {}))
    assert "The tool drop_table is new: 6 earlier sessions had 2 others." in keelmark("anomalies", "last").stdout
    kinds = [each["kind"] for each in keelmark_json("anomalies")]
    assert kinds == ["too_little_history"] * 5 + ["new_tool"]
