"""The installed command on a real terminal, in a pipeline, and under a real shell's completion."""

import os
import pty
import re
import select
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from keelmark.capture.example_agent import record_poisoned_ticket
from keelmark.export.bundle import seal
from support.cli import KEELMARK
from support.transcripts import claude_transcript


class Terminal:
    def __init__(self, screen, process):
        self.screen, self.process, self.seen = screen, process, ""

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def expect(self, pattern):
        """Returns all that was printed, up to the end of the match."""
        while not (found := re.search(pattern, self.seen)):
            assert select.select([self.screen], [], [], 60)[0], f"{pattern!r} is not in {self.seen!r}"
            self.seen += os.read(self.screen, 1 << 16).decode(errors="replace")
        text, self.seen = self.seen[: found.end()], self.seen[found.end() :]
        return text


@contextmanager
def on_terminal(*command, stdin=None, **variables):
    screen, device = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PATH": f"{KEELMARK.parent}:{os.environ['PATH']}"} | variables
    with subprocess.Popen(
        command,
        stdin=stdin or device,
        stdout=device,
        stderr=device,
        env=environment,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits it ignored.
    ) as process:
        try:
            yield Terminal(screen, process)
        finally:
            process.kill()
            os.close(screen)
            os.close(device)


@pytest.fixture
def session(store, tmp_path):
    return record_poisoned_ticket(store, tmp_path)


def test_one_slow_file_shows_a_bar_that_is_erased_before_the_result(tmp_path):
    with on_terminal("keelmark", "import", "-", stdin=subprocess.PIPE) as terminal:
        terminal.expect("Working 00:")
        terminal.process.communicate(claude_transcript(tmp_path, "hello").read_bytes())
        assert re.search("\r {13,}\r+Took in$", terminal.expect("Took in")) and terminal.process.returncode == 0


def test_counted_work_shows_how_far_it_is():
    code = (
        "from keelmark.cli.progress import *\n"
        "with showing_progress(): [n < 3 or input() for n in track([0, 1, 2, 3], 'Job')]"
    )
    with on_terminal("python3", "-c", code) as terminal:
        assert terminal.expect("3/4").endswith(f"Job [{'#' * 18:24}] 3/4")


def test_ctrl_c_erases_the_bar_and_prints_nothing_else():
    with on_terminal("keelmark", "import", "-", stdin=subprocess.PIPE) as terminal:
        terminal.expect("Working")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait(60) == 130
        assert re.search("\r {13,}\r+\n$", terminal.expect("\n")) and not terminal.seen


def test_a_narrow_terminal_still_shows_what_each_session_was_about(home, run):
    claude_transcript(home, "Explain why the nightly build is slow, and fix it " * 3)
    run("sync")
    with on_terminal("keelmark", "list") as terminal:
        *_, heading, row = terminal.expect("…").splitlines()
    assert "Explain why the nightly build is slow" in row and len(row) == 80 and "INTEGRITY" not in heading
    assert "INTEGRITY" in run("list").out


def test_colour_is_for_terminals_without_no_color(session):
    for variables, coloured in ({}, True), ({"NO_COLOR": "1"}, False):
        with on_terminal("keelmark", "show", "last", **variables) as terminal:
            assert bool(re.search("\x1b\\[\\d+m", terminal.expect("Sent"))) == coloured


@pytest.mark.parametrize("line", ["show last", "verify evidence.zip", "verifier", "--help"])
def test_a_closed_pipe_is_silent_and_never_reads_as_tampered(session, line):
    seal(session, Path("evidence.zip"))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([KEELMARK, *line.split()], stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert done.returncode in (141, -signal.SIGPIPE) and done.stderr == b""


def test_bash_completes_commands_options_sessions_and_files(session):
    session.store.path.rename("moved")
    Path("proof.zip").touch()
    with on_terminal("bash", "--norc", "-i", PS1="ready> ", TERM="dumb") as terminal:
        terminal.type('eval "$(keelmark completion bash)"\n')
        for typed, completed in {
            "inci": "incident ",
            "seal --with": "seal --with-log ",
            f"--store moved why {session.id[:9]}": session.id,
            "verify pro": "verify proof.zip ",
        }.items():
            terminal.expect("ready> ")
            terminal.type(f"keelmark {typed}\t")
            terminal.expect(re.escape(completed))
            terminal.type("\x15\n")
