"""Makes a small bundle, and takes bundles apart."""

import warnings
import zipfile

from keelmark.capture.example_agent import ScriptedAgent
from keelmark.export.bundle import seal


def sealed_example(store, folder):
    agent = ScriptedAgent(store, folder)
    agent.prompt("Run the tests.")
    agent.call("Bash", {"command": "pytest -q"}, "11 passed, 1 failed")
    path = folder / f"{store.path.name}.zip"
    seal(agent.finish("One test fails."), path)
    return path


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return [(name, archive.read(name)) for name in archive.namelist()]


def pack(path, members):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "w") as archive:  # It warns of repeats.
        for name, content in members:
            archive.writestr(name, content)
    return path
