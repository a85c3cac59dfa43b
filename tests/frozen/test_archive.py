"""An archive that a release wrote opens whole in every later release, and goes on taking pushes."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import keelmark as api
from keelmark.store.store import Store
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.inspection import check_storage, rebuild
from keelmark.team.archive.settings import Settings
from support.team import notes, team_thread

FOLDER = Path(__file__).parent / "v1"
EXPECTED = json.loads((FOLDER / "archive.json").read_bytes())
JO, SAM, AL = "jo@example.test", "sam@example.test", "al@example.test"
OWNERS = {"held": JO, "erased": JO, "plain": JO, "handed-on": SAM, "build": AL}


@pytest.fixture(params=["migrated", "rebuilt"])
def team(request, tmp_path):
    with tarfile.open(FOLDER / "archive.tar.gz") as packed:
        packed.extractall(filter="data")
    if request.param == "rebuilt":
        (tmp_path / "archive" / "catalogue.sqlite").unlink()
        with closing(Archive(Settings.load(tmp_path / "archive"), rebuilding=True)) as archive:
            assert rebuild(archive, "a test").problems == []
    with team_thread(tmp_path / "archive") as team:
        team.token = lambda role, owner="": EXPECTED["tokens"][f"{role} {owner}".strip()]
        yield team


def test_it_keeps_its_sessions_tokens_owners_hold_and_erasure(team):
    listed = {each["id"]: each for each in team.sessions()}
    assert {name: each["owner"] for name, each in listed.items()} == OWNERS
    for owner in JO, SAM, AL:
        own = {each["id"] for each in team.sessions(team.token("viewer", owner))}
        assert own == {name for name in OWNERS if OWNERS[name] == owner}
    for name, expected in EXPECTED["sessions"].items():
        assert listed[name] | expected == listed[name]
        result = api.verify(team.download(name), key=[*EXPECTED["keys"].values(), EXPECTED["key"]])
        assert result and result.records == expected["records"] and bool(result.withheld) == (name == "erased")
    assert {hit["session"] for hit in team.hits("dana")} == {listed[name]["key"] for name in ("held", "plain")}
    assert [(each["session"], each["reason"]) for each in team.get("holds")] == [(listed["held"]["key"], "an example")]
    assert "was revoked" in team.ask("GET", "/api/push", team.token("writer", JO)).text
    assert team.alerts() == ["repaired"] and check_storage(team.archive, deep=True).problems == []


def test_its_machines_go_on_pushing(team):
    for name, session, owner in ("laptop", "plain", SAM), ("desktop", "build", AL):
        store = Store(name)
        grown, new = notes(store, session, 2), notes(store, f"new on {name}", 1)
        pushed = team.push(store, team.token("writer", owner))
        assert (pushed.records, pushed.problems, pushed.forgotten) == (3, {}, "")
        assert team.verified(grown).records == 5 and team.verified(new)
    owners = OWNERS | {"new on laptop": SAM, "new on desktop": AL}
    assert {each["id"]: each["owner"] for each in team.sessions()} == owners
    assert len(team.get("machines")) == 2 and team.alerts() == ["repaired"]
