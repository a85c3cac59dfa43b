"""Both SDKs on a disk that fails, and then works again."""

import errno
import posix
import resource
import subprocess
import sys

import pytest

from keelmark import Recorder
from keelmark.store.store import now
from support.cli import keelmark
from support.ledgers import gap_kinds
from support.node import node_script
from support.sdk import fields, intact, stored

# Each calls a tool with every line that it reads, and prints the result.
PYTHON_AGENT = """
import sys
from keelmark import Recorder
with Recorder().session(id="run", config={"model": "m"}) as s:
    tool = s.record_tool(lambda text: text)
    for line in sys.stdin:
        print(tool(line.strip()), flush=True)
"""
NODE_AGENT = """
import { createInterface } from "node:readline";
import { Recorder } from "keelmark";
process.on("SIGXFSZ", () => {});
await new Recorder().session("", { id: "run", config: { model: "m" } }, async (s) => {
  const tool = s.recordTool((text) => text);
  for await (const line of createInterface(process.stdin)) console.log(tool(line));
});
"""


@pytest.fixture(params=["python", "node"])
def start(request):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    if request.param == "node":
        return lambda: node_script(NODE_AGENT)
    return lambda: subprocess.Popen([sys.executable, "-c", PYTHON_AGENT], text=True, **pipes)


def call(agent, *texts):
    for text in texts:
        print(text, file=agent.stdin, flush=True)
        assert agent.stdout.readline() == f"{text}\n"


def finish(agent):
    """Returns how many warnings it gave."""
    _, warnings = agent.communicate(timeout=120)
    assert agent.returncode == 0 and "Traceback" not in warnings, warnings
    return warnings.count("keelmark: ")


def limit_file_size(agent, size):
    """The kernel then cuts a write short and refuses the next, as it does on a full disk."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux")
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_gives_one_warning_and_a_gap_and_recording_resumes(start):
    with start() as agent:
        call(agent, "before")
        limit_file_size(agent, (stored("run").folder / "ledger.jsonl").stat().st_size + 100)
        call(agent, "lost 1")
        first_lost_by = now()
        call(agent, "lost 2", "lost 3")
        limit_file_size(agent, resource.RLIM_INFINITY)
        call(agent, "after")
        assert finish(agent) == 1
    assert fields("run", "tool.result", "output") == ["before", "after"]
    assert gap_kinds(intact("run")) == ["events_lost"] and "6 of" in fields("run", "gap", "reason")[0]
    assert fields("run", "gap", "time")[0] <= first_lost_by


def test_a_loss_is_recorded_even_if_the_agent_dies_before_the_disk_is_back(start):
    with start() as agent:
        call(agent, "before")
        limit_file_size(agent, 0)
        call(agent, "lost")
        agent.kill()
    keelmark("sync")
    assert gap_kinds(intact("run")) == ["lost_event"]


def test_a_store_that_cannot_be_made_at_first_still_gets_the_sessions_start(start, store):
    store.path.parent.mkdir(parents=True)
    store.path.write_text("in the way")
    with start() as agent:
        call(agent, "lost")
        store.path.unlink()
        call(agent, "after")
        assert finish(agent) == 1
    assert fields("run", "config", "model") == ["m"] and fields("run", "tool.result", "output") == ["after"]
    assert gap_kinds(intact("run")) == ["events_lost"]


def test_a_disk_that_never_works_costs_one_warning(start, store):
    store.path.parent.mkdir(parents=True)
    store.path.write_text("in the way")
    with start() as agent:
        call(agent, "one", "two")
        assert finish(agent) == 1


def test_a_held_lock_delays_no_call_for_long_and_loses_none(start):
    with start() as agent:
        call(agent, "before")
        with stored("run").appender("test").locked():
            call(agent, "during 1", "during 2")
        call(agent, "after")
        assert finish(agent) == 0
    assert fields("run", "tool.result", "output") == ["before", "during 1", "during 2", "after"]
    assert not intact("run").gaps


def test_a_torn_line_is_kept_in_a_gap(start):
    with start() as agent:
        call(agent, "first run")
        finish(agent)
    with open(stored("run").folder / "ledger.jsonl", "ab") as ledger:
        ledger.write(b'{"v":1,"seq":9,"ti')
    with start() as agent:
        call(agent, "second run")
        finish(agent)
    assert gap_kinds(intact("run")) == ["torn_write"]
    assert fields("run", "tool.result", "output") == ["first run", "second run"]


def test_a_read_only_disk(recorder, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    with monkeypatch.context() as patch:
        patch.setattr(posix, "mkdir", refuse)
        with Recorder().session() as s:
            assert [s.record_tool(abs)(number) for number in (-1, -2)] == [1, 2]
    (warning,) = caplog.messages
    assert "Read-only file system" in warning
