"""A store inside someone's repository stays out of their commits."""

from keelmark.capture.settle import settle
from keelmark.capture.sync import Intake
from keelmark.store.store import Store
from support.ledgers import append


def test_a_store_is_ignored_from_its_start_and_an_older_one_after_a_sync(store):
    append(session := store.session("s"), "one")
    settle(session)
    ignore = store.path / ".gitignore"
    assert ignore.read_text() == "*\n"
    ignore.unlink()
    Intake(store).sync()
    assert ignore.read_text() == "*\n"


def test_a_projects_own_folder_is_left_as_it_is(tmp_path):
    (tmp_path / "repository/.git").mkdir(parents=True)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/.gitignore").write_text("build\n")
    for name in ("repository", "own"):
        Store(name).create()
    assert not (tmp_path / "repository/.gitignore").exists()
    assert (tmp_path / "own/.gitignore").read_text() == "build\n"
