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
    from benchmarks.quality.ordinary import ordinary_sessions

    raised = {name: Analysis(name, events).incidents for name, events in ordinary_sessions()}
    assert len(raised) > 50
    assert {name: incidents[0].title for name, incidents in raised.items() if incidents} == {}


def test_planted_cases_are_traced_and_raised():
    from benchmarks.quality.__main__ import score
    from benchmarks.quality.corpus import CODING, CUSTOMER_SERVICE, Host
    from benchmarks.quality.ordinary import ordinary_sessions
    from benchmarks.quality.planting import ENCODINGS, plant

    sessions = dict(ordinary_sessions())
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
