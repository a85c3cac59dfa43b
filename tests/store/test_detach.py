import sys

from keelmark.store.detach import spawn_detached
from support.cli import eventually

WORK = "import os, sys; open('{0}.new', 'w').write(' '.join(os.environ)); os.rename('{0}.new', '{0}')"


def test_detached_work_finds_its_module_as_the_caller_did_and_sees_no_key(tmp_path, monkeypatch):
    seen = tmp_path / "seen"
    (tmp_path / "work.py").write_text(WORK.format(seen))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert spawn_detached("work")
    eventually(seen.exists)
    assert "HOME" in seen.read_text() and "OPENAI_API_KEY" not in seen.read_text()


def test_a_frozen_program_is_not_run_in_the_place_of_python(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/true")
    assert not spawn_detached("work")
