"""Sessions of the real Codex and Gemini CLI, as a release recorded them, read the same in every later release."""

import json
import tarfile
from pathlib import Path

import pytest
from frozen.observed import observe_bundle, observe_store

from support.cli import keelmark, keelmark_json

FOLDER = Path(__file__).parent / "agents-v1"
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())


@pytest.mark.parametrize("name", ["codex.zip", "gemini.zip"])
def test_a_bundle_keeps_its_verdict_its_prompts_and_its_incident(name):
    bundle, expected = FOLDER / name, EXPECTED["bundles"][name]
    assert observe_bundle(bundle, ["--key", EXPECTED["key"]]) == expected["verdict"]
    assert [incident["severity"] for incident in keelmark_json("incident", bundle)] == expected["incidents"]
    prompts = [event for event in keelmark_json("show", bundle) if event.get("role") == "user"]
    assert [(prompt["text"][:5], "unhooked" in prompt) for prompt in prompts] == [("Hello", False), ("Summa", False)]


def test_the_store_opens_whole_and_seals_again():
    with tarfile.open(FOLDER / "store.tar.gz") as archive:
        archive.extractall(filter="data")
    assert observe_store("store", EXPECTED["key"]) == EXPECTED["sessions"]
    for session in EXPECTED["sessions"]:
        keelmark("seal", session, "--store", "store", "-o", f"{session}.zip")
        keelmark("verify", f"{session}.zip", "--key", EXPECTED["key"], "--min-grade", "D2")
