"""Runs targets under atheris, and goes on past a fault. `scripts/fuzz` starts it in a throwaway home."""

import os
import random
import resource
import signal
import sys
import time
import traceback
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import atheris

KEPT = Path(os.environ["KEELMARK_FUZZ_FOLDER"])
HANG_SECONDS = 5  # Of processor time, so that a busy machine does not count.
MEMORY_BYTES = 2 << 30


class Hang(BaseException):
    pass


def interrupt(*_):
    raise Hang


def keep_fault(name, data, error):
    """One input for each place and type of error: the shortest."""
    frames = traceback.extract_tb(error.__traceback__)
    last = ([each for each in frames if "/src/keelmark/" in each.filename] or frames)[-1]
    path = KEPT / "faults" / f"{name}.{Path(last.filename).stem}.{last.lineno}.{type(error).__name__}"
    if not path.exists():
        print(f"{path}: {error!r:.200}", flush=True)
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)


def fuzz(name, target, seconds):
    """Never returns. Exits with 1 if there was a fault."""
    corpus, seeds = KEPT / "corpus" / name, target.seeds()
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    runs, faults, start = 0, 0, time.process_time()

    def mutate(data, limit, seed):
        chance = random.Random(seed)
        for _ in range(chance.choice([1, 2, 4] + [8, 16, 32] * (data.count(b"{") > 10))):
            data = atheris.Mutate(data, limit) if chance.random() < share else target.mutate(data, chance)[:limit]
        return data

    def run(data):
        nonlocal runs, faults
        runs += 1
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            target.run(data)
        except (Exception, Hang) as error:
            faults += 1
            keep_fault(name, data, error)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if (spent := time.process_time() - start) > seconds:
            print(f"{name}: {runs} runs in {spent:.0f} s, {faults} with a fault", flush=True)
            os._exit(bool(faults))

    share = 0.6 if target.mutate is mutate_bytes else 0.02  # Of changes that are left to libFuzzer.
    signal.signal(signal.SIGPROF, interrupt)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    os.dup2(os.open(KEPT / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    options = [f"-max_len={max(map(len, seeds)) + 8000}", "-len_control=0", f"-artifact_prefix={KEPT}/faults/{name}."]
    atheris.Setup(["fuzz", str(corpus), *options], run, custom_mutator=mutate)
    atheris.Fuzz()


with atheris.instrument_imports(include=["keelmark"]), redirect_stderr(StringIO()):
    from fuzz.mutations import mutate_bytes, words
    from fuzz.targets import TARGETS

wanted, seconds = sys.argv[1:]
if os.path.isfile(wanted):
    TARGETS[Path(wanted).name.partition(".")[0]].run(Path(wanted).read_bytes())
    sys.exit()
names = list(TARGETS) if wanted == "all" else wanted.split(",")
if not set(names) <= set(TARGETS):
    sys.exit(f"The targets are: {', '.join(TARGETS)}")
(KEPT / "faults").mkdir(parents=True, exist_ok=True)
words()
failed = []
for name in names:
    TARGETS[name].seeds()  # Here, so that later targets share them.
    if (child := os.fork()) == 0:  # libFuzzer runs once in a process.
        fuzz(name, TARGETS[name], float(seconds))
    if os.waitpid(child, 0)[1]:
        failed.append(name)
sys.exit(f"Faults in: {', '.join(failed)}. See {KEPT}" if failed else 0)
