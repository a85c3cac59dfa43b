"""What users stored with a released format opens whole in every later release."""

import json
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from frozen.observed import observe_bundle, observe_store

from keelmark import Recorder
from support.cli import keelmark, keelmark_json

VERSIONS = {
    path.parent: json.loads(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("v*/expected.json"))
}
BUNDLES = [(folder, case) for folder, expected in VERSIONS.items() for case in expected["bundles"]]


def test_version_1_is_frozen():
    assert "v1" in [folder.name for folder in VERSIONS]


@pytest.mark.parametrize(
    ("folder", "case"), BUNDLES, ids=[f"{folder.name}-{case['bundle']}" for folder, case in BUNDLES]
)
def test_a_bundle_gets_the_same_verdict(folder, case, monkeypatch):
    monkeypatch.chdir(folder)
    assert case | observe_bundle(case["bundle"], case["arguments"]) == case


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_bundles_own_verifier_still_runs(folder):
    zipfile.ZipFile(folder / "coding.zip").extract("verify.py")
    command = [sys.executable, "-I", "-S", "verify.py", folder / "coding.zip", "--key", VERSIONS[folder]["key"]]
    assert subprocess.check_output(command).startswith(b"VERIFIED")


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_store_opens_whole_and_can_be_carried_on(folder, monkeypatch):
    expected = VERSIONS[folder]
    with tarfile.open(folder / "store.tar.gz") as archive:
        archive.extractall(filter="data")
    assert observe_store("store", expected["key"]) == expected["sessions"]

    monkeypatch.setenv("KEELMARK_STORE", "store")
    assert {each["id"] for each in keelmark_json("list")} == set(expected["sessions"])
    assert {hit["session"] for hit in keelmark_json("search", "Grüße")} == {"node"}
    assert "an example" in keelmark("hold").stdout
    with Recorder().session("resumed", id="node") as session:
        session.log("approval", by="ops", granted=True)
    keelmark("seal", "node", "-o", "grown.zip")
    grown = keelmark_json("verify", "grown.zip", "--key", expected["key"])
    assert grown["records"] > expected["sessions"]["node"]["records"]
