"""Checks and seeds for the MCP HTTP proxy, the MCP source, TOML editing, and the copying of transcripts."""

import asyncio
import gzip
import json
import re
import tomllib
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import h11
from fuzz.sessions import row, scratch_store

from keelmark.agents.clients import AGENTS
from keelmark.capture.mcp import http_exchange
from keelmark.capture.mcp.http_proxy import ProxyApp
from keelmark.capture.mcp.install import ConfigFile, Planner
from keelmark.capture.mcp.launch import PORTABLE
from keelmark.capture.mcp.recorder import DATA, OPEN, Recorder
from keelmark.capture.mcp.upstream import Upstream
from keelmark.capture.transcripts.copier import Copier
from keelmark.capture.transcripts.progress import COPY_CACHE
from keelmark.serving import BrokenOffError
from support.ledgers import records
from support.mcp.rig import call, result
from support.transcripts import hook_for

TURN = b"<<>>"  # Between what the client sends and what the server does.
_HOST = [("Host", "h")]


class DirectTap:
    """A tap, a recorder and a ledger in one process. It keeps the bytes that each side's bodies were tapped as."""

    def __init__(self):
        self._recorder, self._sender, self.tapped = Recorder(self._Ledger()), "", {"client": b"", "server": b""}

    class _Ledger:
        def add(self, kind, payload, meta, when):
            assert isinstance(json.loads(meta or b"{}"), dict)

        def gap(self, kind, kept, when):
            pass

    def add(self, verb, stream, value):
        if verb == OPEN:
            self._sender = value[1]["from"]
        elif verb == DATA:
            self.tapped[self._sender] += value
        self._recorder.take(verb, 0, stream, value)

    def flush(self):
        pass


def _first_message(data, answering=None):
    """Returns its head, its body, and whether it is whole."""
    reader, head, body = h11.Connection(h11.CLIENT if answering else h11.SERVER), None, b""
    if answering:
        reader.send(h11.Request(method=answering, target="/", headers=_HOST))
    reader.receive_data(data)
    reader.receive_data(b"")
    with suppress(h11.RemoteProtocolError):
        while type(event := reader.next_event()) not in (h11.EndOfMessage, h11.ConnectionClosed):
            head, body = (head, body + event.data) if type(event) is h11.Data else (event, body)
        return head, body, type(event) is h11.EndOfMessage
    return head, body, False


async def _relayed(request, pieces, answered):
    """Returns the bytes that reached the server and the client, and what was tapped."""
    to_server, to_client, direct, handlers = bytearray(), bytearray(), DirectTap(), []
    front = h11.Connection(h11.SERVER)
    front.receive_data(h11.Connection(h11.CLIENT).send(h11.Request(method=request.method, target="/", headers=_HOST)))
    front.next_event()

    async def server(reader, writer):
        handlers.append(asyncio.current_task())
        with closing(writer), suppress(OSError):
            writer.write(answered.replace(b"server.test", authority.encode()))
            writer.write_eof()
            while more := await reader.read(1 << 16):
                to_server.extend(more)

    async def receive():
        if not pieces:
            await asyncio.Event().wait()
        return {"type": "http.request", "body": pieces.pop(0), "more_body": bool(pieces)}

    async def send(message):
        """As uvicorn does, so that what it could not send is an error here too."""
        if "status" in message:
            events = [h11.Response(status_code=message["status"], headers=message["headers"])]
        else:
            events = [h11.Data(b"" if request.method == b"HEAD" else message.get("body", b""))]
            events += [] if message.get("more_body") else [h11.EndOfMessage()]
        to_client.extend(b"".join(map(front.send, events)))

    async with await asyncio.start_server(server, "127.0.0.1", 0) as listener:
        authority = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        upstream, (path, _, query) = Upstream(f"http://{authority}/mcp"), request.target.partition(b"?")
        scope = {"type": "http", "method": request.method.decode(), "raw_path": path, "query_string": query}
        with patch.object(http_exchange, "warn"), suppress(BrokenOffError):
            await ProxyApp(upstream, direct)(scope | {"headers": list(request.headers)}, receive, send)
        await upstream.close()
        await asyncio.gather(*handlers)
    return bytes(to_server), bytes(to_client), direct.tapped


def check_proxy(data):
    """Each body passes unchanged and is tapped, or the client gets a refusal or a stream that is plainly broken."""
    asked, _, answered = data.partition(TURN)
    request, body, whole = _first_message(asked)
    if not whole or request.method == b"CONNECT":
        return
    size = [1 << 18, 1, 7][len(data) % 3]
    pieces = [body[at : at + size] for at in range(0, len(body) + 1, size)]
    to_server, to_client, tapped = asyncio.run(_relayed(request, pieces, answered))
    passed, passed_body, passed_whole = _first_message(to_server)
    if not passed:
        return
    assert passed.method == request.method and passed.target.rstrip(b"/").startswith(b"/mcp")
    assert passed_body == body if passed_whole else body.startswith(passed_body)
    assert tapped["client"].startswith(passed_body) or b"content-encoding" in asked.lower()
    response, body, whole = _first_message(answered, request.method)
    passed, passed_body, passed_whole = _first_message(to_client, request.method)
    if not (passed and whole) or passed_body.startswith(b'{"jsonrpc":"2.0","id":null,"error"'):
        assert to_client.startswith(b"HTTP/1.1 ")
    elif not (passed.status_code in (400, 502) and request.method == b"HEAD") and not re.search(
        b"endpoint|server.test", body
    ):
        assert passed.status_code == response.status_code
        assert passed_body == body if passed_whole else body.startswith(passed_body)
        if (passed.status_code, request.method) == (200, b"POST") and b"content-encoding" not in answered.lower():
            assert tapped["server"].startswith(passed_body)


def _http(first_line, *headers, body=b"", chunks=()):
    framing = [b"Transfer-Encoding: chunked"] if chunks else [b"Content-Length: %d" % len(body)] * bool(body)
    body += b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in chunks) + b"0\r\nSum: 1\r\n\r\n" * bool(chunks)
    return b"\r\n".join([first_line, *headers, *framing, b"", body])


_POST, _GET = (b"%b /mcp?a=1 HTTP/1.1\r\nHost: localhost:9" % method for method in (b"POST", b"GET"))
_OK, _STREAM = b"HTTP/1.1 200 OK", b"Content-Type: text/event-stream"
_CALL, _RESULT = json.dumps(call(1)).encode(), json.dumps(result(1)).encode()
EXCHANGES = [
    _http(_POST, b"Authorization: Bearer quiet-otter", b"Mcp-Session-Id: s", body=_CALL) * 2
    + TURN
    + _http(_OK, b"Content-Type: application/json", body=_RESULT),
    _http(_POST, b"Expect: 100-continue", b"Connection: upgrade", b"Upgrade: h2c", chunks=[_CALL[:9], _CALL[9:]])
    + TURN
    + _http(b"HTTP/1.1 103 Early")
    + _http(_OK, _STREAM, chunks=[b": ping\r\n\r\nid: 1\ndata: " + _RESULT[:9], _RESULT[9:] + b"\n\n"]),
    _http(_GET, b"Last-Event-ID: 1")
    + TURN
    + _http(_OK, _STREAM)
    + b": hello\n\nevent: endpoint\r\ndata: http://server.test/post?id=1\r\n\r\ndata: {}\n\n",
    _http(_POST, body=b"{}") + TURN + _http(_OK, b"Content-Encoding: gzip", body=gzip.compress(_RESULT, mtime=0)),
    _http(_GET, b"Origin: http://localhost") + TURN + _http(b"HTTP/1.1 307 Moved", b"Location: /v2?b", body=b"there"),
    _http(b"HEAD /mcp HTTP/1.0\r\nHost: [::1]") + TURN + _http(b"HTTP/1.0 401 No", b"Content-Length: 9"),
    _http(b"DELETE /mcp/ HTTP/1.1\r\nHost: 127.0.0.1", b"Mcp-Session-Id: s") + TURN + _http(b"HTTP/1.1 204 Gone"),
]


def traffic_seeds():
    """What the fixtures lack: channels, retries with more input, tasks, and exchanges that fail."""

    def frame(sender, exchange, message):
        return row("mcp", "frame", json.dumps(message).encode(), **{"from": sender}, exchange=exchange, channel=1)

    def ended(**fields):
        return row("mcp", "http", json.dumps({"exchange": 1, "channel": 1, "status": 200, **fields}).encode())

    questions = {"q": {"method": "elicitation/create", "params": {"message": "Go ahead?", "url": "u"}}}
    retry = call(2)
    retry["params"] |= {"requestState": "s", "inputResponses": {"q": {"action": "accept"}, "m": {"role": "assistant"}}}
    polled = {"jsonrpc": "2.0", "id": 3, "method": "tasks/get", "params": {"taskId": "t"}}
    with_task = [
        frame("client", 1, call(1)),
        frame("server", 1, {"id": 1, "result": {"resultType": "input_required", "requestState": "s"}}),
        frame("client", 2, retry),
        frame("server", 2, {"id": 2, "result": {"resultType": "task", "taskId": "t", "inputRequests": questions}}),
        frame("client", 3, [polled, polled | {"id": 4, "method": "tasks/result"}]),
        frame("server", 3, {"id": 3, "result": {"status": "failed", "statusMessage": "no"}}),
        frame("server", 3, {"method": "notifications/tasks", "params": {"taskId": "t", "status": "cancelled"}}),
        frame("server", 3, result(4)),
    ]
    failing = [
        frame("client", 1, [call(1), call("1"), {"id": 5, "method": "tools/list", "params": {"cursor": "c"}}]),
        frame("server", 1, {"id": 5, "result": {"tools": [{"name": "echo"}], "nextCursor": "d"}}),
        frame("client", 2, {"method": "notifications/cancelled", "params": {"requestId": 1}}),
        ended(ended="upstream_failed"),
        ended(status=500),
        ended(closes_channel=True),
        row("mcp", "end", b'{"signal":15}'),
    ]
    return [b"\n".join(with_task), b"\n".join(failing)]


def check_toml_config(data):
    """A file is edited or left alone with the cause. Unwrapping works on what was wrapped, and keeps the comments."""
    file = ConfigFile(Path("config.toml").absolute(), "", False)
    file.path.write_bytes(data)
    if (wrap := Planner(PORTABLE).plan(file).change) and b"wrap" not in data:
        file.path.write_bytes(wrap.after)
        assert not Planner(PORTABLE).plan(file).change
        unwrap = Planner(None).plan(file)
        assert unwrap.change, unwrap.error
        for edited in (wrap.after, unwrap.change.after):
            assert edited.count(b"# kept") == data.count(b"# kept")
        old, new = (repr(tomllib.loads(each.decode("utf-8-sig"))) for each in (data, unwrap.change.after))
        assert sorted(old.replace(", 'args': []", "")) == sorted(new.replace(", 'args': []", ""))


TOML_CONFIGS = [
    b"# kept\r\n[mcp_servers.a] # kept\r\ncommand = 'npx' # kept\r\nargs = [ # kept\r\n  \"-y\", # kept\r\n]\r\n",
    b'[mcp_servers.a.env]\nA = "1"\n[other]\nn = 1.0\n[mcp_servers."b c"]\ncommand = "b"\n[mcp_servers.a]\ncommand="a"',
    b'mcp_servers.a = {command = "a", env = {A = "1"}} # kept\nmcp_servers.b.command = """b"""\nx = 1\n',
    b'[mcp_servers]\na.command = "a"\nb = {args = ["x"], command = "b"}\na.args = [\n# kept\n]\n[[t]]\n',
]


def check_copying(data):
    """Each line is a step, named by its first byte. Whatever happens, the ledger ends with all that the file holds."""
    agent = AGENTS["claude-code"]
    path = agent.home() / "projects/p/00000000-0000-0000-0000-000000000001.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content := b"")
    with scratch_store() as store, patch("os.fsync"):
        session = hook_for(store, path, "SessionStart")
        for step, text in ((line[:1], line[1:].replace(b"|", b"\n")) for line in data.split(b"\n")[:12]):
            changed = {b"+": content + text, b"=": text, b"-": content[: len(text)]}.get(step, content)
            if changed != content:
                path.unlink(missing_ok=True)
                path.write_bytes(content := changed)
            if step == b"x":
                path.unlink(missing_ok=True)
            elif step == b"c":
                (session.folder / COPY_CACHE).unlink(missing_ok=True)
            elif step == b"d":  # As a power cut leaves it.
                (session.folder / COPY_CACHE).write_bytes(bytes(len(text)))
            elif step == b"h":
                hook_for(store, path, "Stop")
            elif step in (b"f", b"t"):
                Copier(session, agent).follow(thorough=step == b"t")
        path.write_bytes(content)
        Copier(session, agent).follow(thorough=True)
        assert content in _copies_in(session)
        size = session.size()
        (session.folder / COPY_CACHE).unlink()
        Copier(session, agent).follow(thorough=True)
        assert session.size() == size


def _copies_in(session):
    """The file as the ledger last had it: without its unfinished line, and with it."""
    copy = unfinished = b""
    for record in records(session):
        if record.kind == "line":
            assert record.meta["offset"] == len(copy)
            copy += record.payload()
        elif record.kind == "fragment":
            unfinished = record.payload()
        elif record.kind == "copy" and b'"rewritten"' in record.payload():
            copy = b""
    return copy, copy + unfinished


COPYING_STEPS = [
    b'+{"a":1}|{"b"\nf\nt\nh\n+:2}\nf\nc\n+|\r|\xff|\nt',
    b'+{"a":1}|half\nt\n={"a":1}|HALF\nt\n-123\nt\nx\nt\n+|{}|',
    b'+{"a":1}|\nt\ndxx\n+{}|half\nt\n={"a":1}|{}|HALF',
]
