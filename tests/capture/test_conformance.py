import json
import shutil

import pytest

from keelmark.agents.claude_code.reader import ClaudeCode
from keelmark.capture.conformance.suite import FIXTURES, check_sources
from keelmark.formats.imports.recorders import Numbat, Wakeprint
from keelmark.formats.registry import SOURCES, source_named
from keelmark.verify.completeness import CrossCheck
from support.cli import keelmark, keelmark_json
from support.outside import PROJECT


def faults(source, fixtures=None):
    (report,) = check_sources([source], fixtures)
    assert report.ok == (not report.faults)
    return "\n".join(report.faults)


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_conforms(name):
    assert source_named(name).name == name and faults(source_named(name)) == ""


@pytest.mark.parametrize(
    ("source", "claim", "fault"),
    [
        (Numbat, {"has_ground_truth": True}, "it claims ground truth, but no fixture grades D2"),
        (Numbat, {"live_capture": True}, "it claims live capture, but no fixture was captured live"),
        (Numbat, {"view": "full"}, "it claims a full view, but"),
        (Numbat, {"blind_spots": ()}, "it names no blind spot"),
        (Wakeprint, {"stable_ids": True}, "it claims stable ids, but"),
    ],
)
def test_a_manifest_that_claims_too_much_fails(monkeypatch, source, claim, fault):
    monkeypatch.setattr(source, "capabilities", source.capabilities._replace(**claim))
    assert fault in faults(source)


def test_ground_truth_that_is_never_compared_fails(monkeypatch):
    monkeypatch.setattr(CrossCheck, "_compare", lambda *_: None)
    assert "shows no gap when a call's hooks are taken out" in faults(ClaudeCode)


def test_an_event_that_is_not_canonical_fails(monkeypatch):
    monkeypatch.setattr(Numbat, "_event_of", lambda *_: ("message", {"role": "user"}))
    assert "a message event lacks a proper 'text'" in faults(Numbat)


def test_a_source_that_crashes_or_has_no_fixtures_fails(monkeypatch, tmp_path):
    assert "it has no fixtures" in faults(Numbat, tmp_path)
    monkeypatch.setattr(Numbat, "_event_of", lambda *_: 1 / 0)
    assert "mixed: reading it raised ZeroDivisionError" in faults(Numbat)


def test_the_command_reports_a_wrong_expectation_and_leaves_no_trace(tmp_path, home):
    assert keelmark_json("conformance", "chat") == [
        {"source": "chat", "ok": True, "fixtures": ["reused-id"], "faults": []}
    ]
    shutil.copytree(FIXTURES / "chat", tmp_path / "mine/chat")
    (tmp_path / "mine/chat/reused-id/expected.json").write_text(json.dumps({"calls": ["pay"], "grade": "D1"}))
    done = keelmark("conformance", "chat", "--fixtures", "mine", status=1)
    assert 'expected calls ["pay"], but found ["find_order", "refund"]' in done.stdout
    assert list(home.iterdir()) == []


def test_the_sources_page_is_what_the_manifests_say():
    """After changing a manifest, run `keelmark conformance --table > docs/sources.md`."""
    assert (PROJECT / "docs/sources.md").read_text() == keelmark("conformance", "--table").stdout
