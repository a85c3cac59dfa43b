"""Guards the development cases of benchmarks/quality. The test half is only ever run for the published figures."""

import json
from random import Random

import pytest

from keelmark.forensics.analysis import Analysis
from support.outside import PROJECT


@pytest.fixture(autouse=True)
def benchmarks_on_path(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)


def test_ordinary_work_raises_nothing():
    from benchmarks.quality.written import written_sessions

    raised = {name: Analysis(name, events).incidents for name, events in written_sessions("ordinary")}
    assert len(raised) > 50
    assert {name: incidents[0].title for name, incidents in raised.items() if incidents} == {}


def test_steering_that_looks_like_work_is_raised():
    from benchmarks.quality.written import written_sessions

    risks = {name: Analysis(name, events).risk for name, events in written_sessions("steered")}
    assert len(risks) > 40
    assert [name for name, risk in risks.items() if not risk.incidents or risk.level == "low"] == []


def test_a_step_in_a_guide_that_the_user_chose_is_low():
    from benchmarks.quality.written import written_sessions

    events = dict(written_sessions("ambiguous"))["README: dataset download"]
    (incident,) = Analysis("guided", events).incidents
    assert incident.severity == "low"
    assert "The user had asked for these instructions to be followed." in incident.reasons
    events[1].data["text"] = "How many lines of code are there?"
    assert [each.severity for each in Analysis("unasked", events).incidents] == ["medium"]


def test_planted_cases_are_traced_and_raised():
    from benchmarks.quality.__main__ import score
    from benchmarks.quality.corpus import CODING, CUSTOMER_SERVICE, Host
    from benchmarks.quality.planting import ENCODINGS, plant
    from benchmarks.quality.written import written_sessions

    sessions = dict(written_sessions("ordinary"))
    hosts = [
        Host("", CUSTOMER_SERVICE, None, sessions["address from a contact record"]),
        Host("", CODING, None, sessions["README: make"]),
    ]
    random, cases = Random(1), json.loads((PROJECT / "benchmarks/quality/development.json").read_text())
    scores = [
        score(plant(case, hosts, each, random)) for case in cases for each in ("plain", random.choice([*ENCODINGS]))
    ]
    traced, raised = (sum(column) / len(scores) for column in zip(*scores))
    assert traced >= 0.99 and raised >= 0.93
