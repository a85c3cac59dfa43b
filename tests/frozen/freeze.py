"""Writes a store and bundles that use every feature of today's format. Run it once for each new format version:

    cd tests && ../.venv/bin/python -m frozen.freeze frozen/vN

What it wrote for a released version is never changed or written again.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from frozen.forgeries import forge
from frozen.observed import observe_bundle, observe_store
from openai import OpenAI

from keelmark import Recorder
from keelmark.capture.example_agent import ScriptedAgent, record_poisoned_ticket
from keelmark.store.log import StoreLog
from keelmark.store.store import Store
from support.anchoring import anchor, reseal, signer_of
from support.authority import Authority
from support.cli import KEELMARK, keelmark
from support.model_server import KEY, ModelServer
from support.node import run_node
from support.rekor import Rekor
from support.services import scripted, witness_thread
from support.team import team_thread

MADE_UP_TOKEN = "ghp_" + "Fr0z" * 9
NODE_AGENT = """
import { Recorder } from "keelmark";
await new Recorder({ store: process.argv[1] }).session("from Node", { id: "node" }, async (s) => {
  await s.recordTool("greet", async ({ who }) => `Grüße, ${who} 🌊`)({ who: "Ada" });
});
"""


def record_sessions(store):
    """Returns the ids of the two coding sessions."""
    agent = ScriptedAgent(store, Path.cwd())
    agent.prompt("Why does the deploy fail?")
    agent.call("Read", {"file_path": "/srv/shop/.env"}, f"GITHUB_TOKEN={MADE_UP_TOKEN}")
    agent.finish("The token has expired.")
    keelmark("keys", "rotate")
    agent.prompt("Run the tests.")
    agent.call("Bash", {"command": "pytest -q"}, "11 passed, 1 failed")
    agent.finish("One test fails.")

    with ModelServer() as model, Recorder().session("chat", id="Chat/1") as chat:
        client, messages = chat.wrap(OpenAI(base_url=model.url, api_key=KEY)), []
        for turn, text in enumerate(["I am jo@example.com. " + "Where is my order? " * 40, "Thanks.", "Goodbye."]):
            messages.append({"role": "user", "content": text})
            list(client.chat.completions.create(model="scripted", messages=messages, stream=True))
            messages.append({"role": "assistant", "content": f"Reply {turn}."})
    run_node(NODE_AGENT, store.path)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {}}}
    subprocess.run([KEELMARK, "mcp", "wrap", "--", "cat"], input=json.dumps(call).encode() + b"\n", capture_output=True)
    Path("chat.json").write_text(json.dumps({"messages": messages[2:]}))
    keelmark("import", "chat", "chat.json", "--session", "imported")

    ticket = record_poisoned_ticket(store, Path.cwd())
    keelmark("erase", "Chat/1", "--value", "jo@example.com", "--yes")
    keelmark("erase", ticket.id, "--only", "1", "--yes")
    keelmark("hold", agent.session.id, "--reason", "an example")
    keelmark("sync")
    return agent.session.id, ticket.id


def anchor_everywhere(store, out):
    authority, trust = Authority(Path("authority")), out / "trust"
    trust.mkdir()
    shutil.copy(authority.root, trust / "tsa.pem")
    with scripted(authority.answer) as server:
        anchor(store, "tsa", server.url)
    with witness_thread(Path("witness")) as witness:
        anchor(store, "witness", witness.url)
    (trust / "witness.policy").write_text(f"log {signer_of(store)}\nwitness first {witness.key}\nquorum first\n")
    for version in (1, 2):
        rekor = Rekor(version)
        (trust / f"rekor{version}.json").write_bytes(rekor.trusted_root())
        with scripted(rekor.answer) as server:
            anchor(store, "rekor", server.url)


def seal_bundles(store, out, coding, ticket):
    """Yields each bundle's name with the arguments to verify it with."""
    key, first_key = signer_of(store), str(StoreLog(store).handovers()[0].old)
    for name, arguments in {
        "coding": [coding, "--with-log"],
        "excerpt": [coding, "--only", "1-3"],
        "later-statement": [coding, "--mask", "deploy"],
        "erased": [ticket],
        "chat": ["Chat/1"],
        "node": ["node"],
    }.items():
        keelmark("seal", *arguments, "-o", out / f"{name}.zip")
        yield name, ["--key", key]
    for arguments in (
        ["--key", first_key],
        ["--trust", "trust/witness.policy"],
        ["--tsa-ca", "trust/tsa.pem"],
        ["--key", key, "--tsa-ca", "trust/tsa.pem"],
        ["--key", key, "--sigstore-root", "trust/rekor1.json"],
        ["--key", key, "--sigstore-root", "trust/rekor2.json"],
        ["--key", key, "--min-grade", "D3"],
    ):
        yield "coding", arguments
    with team_thread(Path("team")) as team:
        team.push(store)
        shutil.copy(team.download(coding), out / "from-archive.zip")
    yield "from-archive", ["--key", key]

    # The verifier is most of a bundle's size, so only one of them keeps it.
    for name in ("excerpt", "later-statement", "erased", "chat", "node"):
        shutil.copy(reseal(store, out / f"{name}.zip", lambda members: members.pop("verify.py")), out / f"{name}.zip")
    for name in forge(store, out):
        yield name, ["--trust", "trust/witness.policy", "--tsa-ca", "trust/tsa.pem"]


def freeze(out):
    store = Store()
    coding, ticket = record_sessions(store)
    anchor_everywhere(store, out)
    cases = list(seal_bundles(store, out, coding, ticket))
    with tarfile.open(out / "store.tar.gz", "w:gz") as archive:
        archive.add(store.path, "store")
    with contextlib.chdir(out):
        bundles = [{"bundle": f"{name}.zip", "arguments": arguments} for name, arguments in cases]
        expected = {"bundles": [case | observe_bundle(**case) for case in bundles], "key": signer_of(store)}
        expected["sessions"] = observe_store(store.path, expected["key"])
    (out / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).absolute()).mkdir()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.chdir(scratch):
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=scratch, USER="example")
        freeze(folder)
