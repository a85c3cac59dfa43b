import sys
from pkgutil import resolve_name

import pytest

from keelmark.jobs import JOBS, main
from keelmark.store import background
from keelmark.store.background import job_lock, run_job, start_job
from keelmark.store.detach import spawn_detached
from support.cli import eventually

WORK = "import os, sys; open('{0}.new', 'w').write(' '.join(os.environ)); os.rename('{0}.new', '{0}')"


@pytest.fixture
def started(store, monkeypatch):
    """The jobs for which a process would have been started."""
    store.create()
    jobs = []
    monkeypatch.setattr(background, "spawn_detached", lambda job, _: jobs.append(job) or True)
    return jobs


def test_detached_work_finds_its_module_as_the_caller_did_and_sees_no_key(tmp_path, monkeypatch):
    seen = tmp_path / "seen"
    (tmp_path / "keelmark").mkdir()
    (tmp_path / "keelmark" / "__init__.py").touch()
    (tmp_path / "keelmark" / "jobs.py").write_text(WORK.format(seen))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    folders = {"CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"}
    for name in folders:
        monkeypatch.setenv(name, str(tmp_path))
    assert spawn_detached("work")
    eventually(seen.exists)
    assert {"HOME", *folders} <= set(seen.read_text().split()) and "OPENAI_API_KEY" not in seen.read_text()


def test_a_frozen_program_is_not_run_in_the_place_of_python(store, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/true")
    assert not spawn_detached("work")
    store.create()
    start_job(store, "expiry")
    assert "no Python to run it with; run `keelmark sync`" in (store.path / "errors.log").read_text()


@pytest.mark.parametrize("job", JOBS)
def test_every_job_names_a_function(job):
    assert callable(resolve_name(JOBS[job]))


def test_a_job_that_is_asked_for_while_it_runs_goes_round_again_in_the_same_process(store, started):
    rounds = []

    def work(_):
        rounds.append(len(rounds))
        if len(rounds) == 1:
            start_job(store, "expiry")

    start_job(store, "expiry")
    run_job(store, "expiry", work)
    assert (rounds, started) == ([0, 1], ["expiry"])


def test_a_second_process_leaves_the_work_to_the_first(store, started):
    start_job(store, "expiry")
    with job_lock(store, "expiry"):
        run_job(store, "expiry", lambda _: pytest.fail("it ran twice at once"))


def test_a_job_that_fails_says_so_in_the_log_without_quoting_the_error(store, started, monkeypatch):
    monkeypatch.setattr("keelmark.store.erasure.erase.expire_what_is_due", lambda _: {}["hunter2"])
    monkeypatch.setattr("os.nice", int)
    monkeypatch.setattr("keelmark.jobs.allow_workers", list)
    start_job(store, "expiry")
    main("expiry", str(store.path))
    logged = (store.path / "errors.log").read_text()
    assert "the background job 'expiry' stopped: internal error: KeyError" in logged and "hunter2" not in logged
