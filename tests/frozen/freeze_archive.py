"""Writes a team archive, and the stores that pushed to it. Run it once for each new format version:

    cd tests && ../.venv/bin/python -m frozen.freeze_archive frozen/vN

What it wrote for a released version is never changed or written again.
"""

import json
import os
import shutil
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

from keelmark import Recorder
from keelmark.store.log import StoreLog, rotate_key
from keelmark.store.repair import plan_repair, repair
from keelmark.store.store import Store
from support.team import team_thread

JO, SAM, AL = "jo@example.test", "sam@example.test", "al@example.test"


def record(store, name, text):
    with Recorder(store.path).session(name, id=name) as session:
        session.log("note", text=text)
    return store


def fill(team):
    """Returns the tokens by name."""
    tokens = {f"{role} {who}": team.token(role, who) for role in ("writer", "viewer") for who in (JO, SAM, AL)}
    laptop, desktop = Store("laptop"), Store("desktop")
    for name in ("held", "erased", "plain"):
        record(laptop, name, f"walnut {name} for dana@customer.example")
    rotate_key(laptop)
    team.push(laptop, tokens[f"writer {JO}"], name="laptop")
    team.post("machines/bind", machine="laptop", token=tokens[f"writer {SAM}"])
    team.post("tokens/revoke", id=tokens[f"writer {JO}"])
    team.push(record(laptop, "handed-on", "walnut after the move"), tokens[f"writer {SAM}"], name="laptop")

    team.push(record(desktop, "build", "walnut before the key was lost"), tokens[f"writer {AL}"], name="desktop")
    (desktop.path / "log" / "1" / "key").unlink()
    repair(desktop, plan_repair(desktop))
    team.push(desktop, tokens[f"writer {AL}"], name="desktop")

    team.index()
    team.post("hold", session="held", reason="an example")
    team.post("erase", session="erased", values=["dana@customer.example"])
    team.index()
    return tokens | {"admin": team.token("admin", "")}


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith((".lock", "-shm", "-wal")) else member


def freeze(folder):
    with team_thread(Path("archive").absolute()) as team:
        expected = {"key": str(team.archive.key.key), "tokens": fill(team)}
        expected["keys"] = {name: str(StoreLog(Store(name)).current.key) for name in ("laptop", "desktop")}
        expected["sessions"] = {
            each["id"]: {name: each[name] for name in ("key", "machine", "records")} for each in team.sessions()
        }
        team.archive.ledger.flush()
    with tarfile.open(folder / "archive.tar.gz", "x:gz") as packed:
        for name in ("archive", "laptop", "desktop"):
            packed.add(name, filter=anonymous)
    (folder / "archive.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    target, work = Path(sys.argv[1]).absolute(), tempfile.mkdtemp()
    os.environ.clear()
    os.environ["HOME"] = f"{work}/home"
    os.chdir(work)
    socket.gethostname = lambda: "example"
    freeze(target)
    shutil.rmtree(work)
