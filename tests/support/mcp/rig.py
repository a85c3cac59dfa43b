"""Starts MCP servers, clients and proxies on loopback, and reads what the proxies recorded."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from keelmark.events.timeline import read_events
from keelmark.formats.registry import SOURCES
from support.cli import KEELMARK, eventually
from support.ledgers import records
from support.outside import tool

HERE = Path(__file__).parent
MODERN = [sys.executable, str(HERE / "modern_server.py")]
PATIENCE = 120


def node():
    return str(tool("mcp/node22/bin/node"))


def everything():
    script = tool("mcp/node_modules/@modelcontextprotocol/server-everything/dist/index.js")
    return [node(), "--require", str(HERE / "loopback.cjs"), str(script)]


def wrapped(*command):
    return [str(KEELMARK), "mcp", "wrap", "--name", "test", "--", *map(str, command)]


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def listening(command):
    """Yields the origin of a server that prints its port."""
    with running(command, stderr=subprocess.DEVNULL, env={"PATH": os.environ["PATH"]}) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@contextmanager
def proxy(upstream):
    """Yields the proxy's URL. On leaving, its session is on the disk, and its standard error in proxy.log."""
    command = [KEELMARK, "mcp", "serve", "--port", "0", "--upstream", upstream]
    with open("proxy.log", "w") as log, running(command, stderr=log) as process:
        url = process.stdout.readline().split()[-1]
        process.stdout.readline()
        yield url
    assert process.returncode == 0
    assert "Traceback" not in Path("proxy.log").read_text()


@contextmanager
def scripted(respond, tls=None):
    """Yields the origin of a server that calls `respond(handler)`, and its list of (method, path, headers, body)."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle_any(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append((self.command, self.path, self.headers, self.body))
            respond(self)

        do_GET = do_POST = do_DELETE = handle_any  # noqa: N815

        def reply(self, body=b"", status=200, kind="application/json", **headers):
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.begin(status, kind, content_length=len(body), **headers)
            self.wfile.write(body)

        def begin(self, status=200, kind="text/event-stream", **headers):
            self.send_response(status)
            self.close_connection = "content_length" not in headers
            for name, value in {"content_type": kind, **headers}.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def typescript_client(**job):
    done = subprocess.run(
        [node(), HERE / "client.cjs", json.dumps(job)],
        env=os.environ | {"NODE_PATH": str(tool("mcp/node_modules"))},
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
        check=True,
    )
    return json.loads(done.stdout)


def call(rpc_id, name="echo", **arguments):
    return {"jsonrpc": "2.0", "id": rpc_id, "method": "tools/call", "params": {"name": name, "arguments": arguments}}


def result(rpc_id, text="done", **more):
    return {"jsonrpc": "2.0", "id": rpc_id, "result": {"content": [{"type": "text", "text": text}], **more}}


def recorded(store):
    return [record for session in store.sessions() for record in records(session) if record.copy_of is None]


def payloads(store, sender):
    return [record.payload() for record in recorded(store) if record.meta.get("from") == sender]


def events(store, *kinds):
    found = [event for session in store.sessions() for event in read_events(session.id, records(session), SOURCES)]
    return [event.to_json() for event in found if not kinds or event.kind in kinds]


def outcomes(store):
    """For each call: its tool, and the one result that it got."""
    results = events(store, "tool.result")
    paired = [(each, [r for r in results if r["call_id"] == each["call_id"]]) for each in events(store, "tool.call")]
    assert all(len(found) == 1 for _, found in paired), paired
    return [(each["tool"], found[0]) for each, found in paired]


def await_end(store):
    """A client may kill the proxy, whose recorder then finishes alone."""
    eventually(lambda: len(events(store, "session.end")) == len(store.sessions()) > 0)


def _process_fields(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2].split()
    except OSError:
        return ["Z", "0"]


def is_running(pid):
    return _process_fields(pid)[0] != "Z"


def parents():
    return {int(path.name): int(_process_fields(path.name)[1]) for path in Path("/proc").glob("[0-9]*")}
