"""Each case is a program of its own, run with both ways of starting a worker."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, time
from functools import partial
from keelmark.store import pool
from keelmark.store.pool import parallel_map

def work(caller, n):
    {work}

if __name__ == "__main__":
    pool._cores, pool._start_method = lambda: 2, lambda: {method!r}
    pool.allow_workers()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
    caller = os.getpid()
    work_on = partial(work, caller)
    {main}
"""


@pytest.fixture(params=["spawn", "fork"] if sys.platform == "linux" else ["spawn"])
def printed(request, tmp_path):
    """Workers hold the output open, so it ends only when they do."""

    def run(work, main):
        program, folder = tmp_path / "program.py", tmp_path / "project"
        program.write_text(PROGRAM.format(work=work, main=main, method=request.param))
        folder.mkdir(exist_ok=True)
        done = subprocess.run(
            [sys.executable, program], capture_output=True, text=True, timeout=60, cwd=folder, start_new_session=True
        )
        return (done.stdout + done.stderr).strip()

    return run


def test_answers_come_in_order_from_other_processes(printed):
    main = "print(list(parallel_map(work_on, range(100))) == [(n, True) for n in range(100)])"
    assert printed("return n, os.getpid() != caller", main) == "True"


@pytest.mark.parametrize(
    "main",
    [
        "print(all(parallel_map(work_on, range(31))))",
        "pool._allowed = False; print(all(parallel_map(work_on, range(100))))",
        "pool.futures.ProcessPoolExecutor = lambda *_: os.stat(''); print(all(parallel_map(work_on, range(100))))",
    ],
    ids=["small work", "inside an agent", "a system without semaphores"],
)
def test_no_worker_is_started_for(printed, main):
    assert printed("return os.getpid() == caller", main) == "True"


def test_the_work_of_a_worker_that_is_killed_is_still_done(printed):
    work = "return os.kill(os.getpid(), 9) if n == 7 and os.getpid() != caller else n"
    assert printed(work, "print(sum(parallel_map(work_on, range(100))))") == "4950"


def test_an_error_reaches_the_caller_once(printed):
    output = printed("return 'x' * 100_000 * (1 // (n - 7) + 2)", "list(parallel_map(work_on, range(100)))")
    assert output.count("ZeroDivisionError") == 1


def test_work_that_returns_nothing_is_done_once(printed):
    assert printed("os.write(1, b'x')", "list(parallel_map(work_on, range(100)))") == "x" * 100


def test_workers_in_the_middle_of_long_work_end_with_a_caller_that_is_killed(printed):
    work = "n or os.kill(caller, 9); time.sleep(20); os.write(1, b'left behind')"
    output = printed(work, "list(parallel_map(work_on, range(2), 1))")
    assert "left behind" not in output and "Traceback" not in output


def test_ctrl_c_reaches_only_the_caller_and_ends_the_workers(printed):
    work = "n or os.killpg(caller, signal.SIGINT); time.sleep(20); os.write(1, b'left behind')"
    main = "try: list(parallel_map(work_on, range(8), 1))\n    except KeyboardInterrupt: print('stopped')"
    assert printed(work, main) == "stopped"


def test_a_worker_imports_nothing_from_the_current_folder(printed, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "multiprocessing.py").write_text("print('the project was run')")
    assert printed("return n", "print(sum(parallel_map(work_on, range(100))))") == "4950"
