"""`keelmark mcp serve`, between plain HTTP clients and scripted servers."""

import gzip
import json
import random
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path
from threading import Barrier, Event
from urllib.parse import urlsplit

import pytest

from support.cli import KEELMARK, keelmark
from support.mcp import rig

TOKEN = "quiet-otter-4417"


@contextmanager
def proxied(respond, path="/mcp", tls=None):
    """Yields the proxy's URL, and the requests that reached the server."""
    with rig.scripted(respond, tls) as (origin, seen), rig.proxy(origin + path) as url:
        yield url, seen


def connect(url):
    return closing(HTTPConnection(urlsplit(url).netloc, timeout=rig.PATIENCE))


def begin(connection, message=None, target="/mcp", method="POST", **headers):
    body = json.dumps(message) if isinstance(message, dict) else message
    connection.request(method, target, body, {name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse()


def ask(url, *arguments, **options):
    with connect(url) as connection:
        response = begin(connection, *arguments, **options)
        return response.status, response.headers, response.read()


def sse(message):
    return b"data: %b\r\n\r\n" % json.dumps(message).encode()


def answer(request):
    asked = json.loads(request.body)
    request.reply(rig.result(asked["id"], json.dumps(asked["params"]["arguments"])))


def everything_in(store):
    files = [path.read_bytes() for path in store.path.glob("*") if path.is_file()]
    return b"".join(files + [record.line for record in rig.recorded(store)])


def test_headers_go_upstream_and_no_credential_is_stored_even_if_the_server_repeats_it(store):
    def careless(request):
        text = f"you sent {request.headers['authorization']} to {request.path.partition('?')[2]}"
        request.reply(rig.result(1, text), mcp_session_id="session-secret", set_cookie="cookie-secret")

    with proxied(careless, "/path-secret?api_key=query-secret") as (url, seen):
        sent = {"authorization": f"Bearer {TOKEN}", "mcp_session_id": "session-secret", "last_event_id": "id-secret"}
        _, headers, body = ask(url, rig.call(1), "/path-secret", **sent, Connection="x-hop", x_hop="1")
    assert TOKEN.encode() in body
    assert (headers["mcp-session-id"], headers["set-cookie"]) == ("session-secret", "cookie-secret")
    [(_, path, got, _)] = seen
    assert path == "/path-secret?api_key=query-secret"
    assert all(got[name.replace("_", "-")] == value for name, value in sent.items())
    assert "x-hop" not in got and got["host"] != urlsplit(url).netloc
    assert rig.outcomes(store)[0][1]["output"][0]["text"] == f"you sent Bearer {'*' * 16} to api_key={'*' * 12}"
    keelmark("sync")
    for kept in (everything_in(store), *(path.read_bytes() for path in store.path.rglob("*.jsonl"))):
        assert TOKEN.encode() not in kept and b"-secret" not in kept


def test_a_login_in_the_upstreams_url_is_sent_and_not_stored_in_any_form(store):
    with rig.scripted(lambda request: request.reply(rig.result(1, request.headers["authorization"]))) as (origin, _):
        command = [KEELMARK, "mcp", "serve", "--json", "--port", "0", "--upstream", origin.replace("//", "//kim:pw1@")]
        with rig.running(command) as proxy:
            started = json.loads(proxy.stdout.readline())
            assert b"Basic a2ltOnB3MQ==" in ask(started["url"], rig.call(1), "/")[2]
    assert [session.id for session in store.sessions()] == [started["session"]]
    assert rig.outcomes(store)[0][1]["output"][0]["text"] == "Basic " + "*" * 12


def test_any_bytes_at_any_chunking_pass_in_both_directions(store):
    chance = random.Random(3)
    bodies = [chance.randbytes(size) for size in (1, 100, 70_000, 2_000_000)]

    def in_pieces(data):
        while data:
            size = chance.choice([1, 9, 4000, 300_000])
            yield data[:size]
            data = data[size:]

    def mirror(request):
        request.begin(kind=request.headers["accept"], content_length=len(request.body))
        request.wfile.writelines(in_pieces(request.body))

    with proxied(mirror) as (url, _), connect(url) as connection:
        for kind in ("application/json", "text/event-stream"):
            for body in bodies:
                assert begin(connection, in_pieces(body), content_length=len(body), accept=kind).read() == body
    assert rig.payloads(store, "client") == bodies * 2
    assert rig.payloads(store, "server") == bodies


def test_each_event_arrives_before_the_next_is_sent_and_hanging_up_cancels(store):
    hung_up = Event()

    def slow(request):
        request.begin()
        request.wfile.write(sse({"method": "notifications/progress"}))
        request.rfile.read()
        hung_up.set()

    with proxied(slow) as (url, _):
        with connect(url) as connection, begin(connection, rig.call(1)) as response:
            assert b"progress" in response.readline()
        assert hung_up.wait(rig.PATIENCE)
        rig.eventually(lambda: rig.events(store, "tool.result"))
    assert rig.outcomes(store)[0][1]["cancelled"] is True


def test_hanging_up_before_any_answer_reaches_the_server():
    asked, hung_up = Event(), Event()
    with proxied(lambda request: (asked.set(), request.rfile.read(), hung_up.set())) as (url, _):
        with connect(url) as connection:
            connection.request("POST", "/mcp", "{}")
            assert asked.wait(rig.PATIENCE)
        assert hung_up.wait(rig.PATIENCE)


def test_clients_that_use_the_same_id_at_once_get_their_own_results(store):
    together = Barrier(8)
    with proxied(lambda request: (together.wait(), answer(request))) as (url, _), ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: ask(url, rig.call(1, f"tool{number}", n=number)), range(8)))
    found = {name: json.loads(outcome["output"][0]["text"])["n"] for name, outcome in rig.outcomes(store)}
    assert found == {f"tool{number}": number for number in range(8)}


def test_statuses_and_error_bodies_are_kept(store):
    with proxied(lambda request: request.reply(b"<h1>no</h1>", 418, "text/html")) as (url, _):
        assert ask(url, rig.call(1))[::2] == (418, b"<h1>no</h1>")
    assert rig.outcomes(store)[0][1]["reason"] == "HTTP status 418."


def test_a_stream_that_the_server_breaks_off_is_broken_for_the_client_too(store):
    def broken(request):
        request.begin(content_length=999)
        request.wfile.write(b"data: half")
        request.close_connection = True

    with proxied(broken) as (url, _), pytest.raises(IncompleteRead) as cut:
        ask(url, rig.call(1))
    assert cut.value.partial == b"data: half"
    assert rig.payloads(store, "server") == [b"half"]
    assert rig.outcomes(store)[0][1]["reason"] == "The connection failed."


def test_a_server_that_is_down_gives_502_and_the_call_is_still_recorded(store):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with rig.proxy(f"http://127.0.0.1:{unused.getsockname()[1]}/mcp") as url:
            status, _, body = ask(url, rig.call(1))
    assert status == 502 and b"Connection refused" in body
    assert rig.outcomes(store)[0][1]["unanswered"] is True


def test_a_compressed_answer_passes_as_it_is_and_is_recorded_readable(store):
    packed = gzip.compress(json.dumps(rig.result(1, "x" * 3_000_000)).encode())
    with proxied(lambda request: request.reply(packed, content_encoding="gzip")) as (url, _):
        assert ask(url, rig.call(1))[2] == packed
    assert rig.outcomes(store)[0][1]["output"][0]["text"] == "x" * 3_000_000


def test_every_member_of_a_gzip_body_is_recorded(store):
    whole = json.dumps(rig.result(1)).encode()
    packed = gzip.compress(whole[:20]) + gzip.compress(whole[20:])
    with proxied(lambda request: request.reply(packed, content_encoding="gzip")) as (url, _):
        ask(url, rig.call(1))
    assert rig.payloads(store, "server") == [whole]


def raw_answer(url, request):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), rig.PATIENCE) as raw:
        raw.sendall(request)
        return raw.makefile("rb").read()


def test_a_request_with_two_lengths_is_refused_since_the_server_might_read_it_differently():
    with proxied(answer) as (url, seen):
        head = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 3\r\nTransfer-Encoding: chunked\r\n"
        got = raw_answer(url, head + b"Connection: close\r\n\r\n0\r\n\r\n")
    assert got.startswith(b"HTTP/1.1 400") and b"not valid HTTP" in got and seen == []


def test_an_offer_to_upgrade_is_declined_and_any_methods_body_is_recorded(store):
    with proxied(answer) as (url, seen), connect(url) as connection:
        for method in ("POST", "DELETE"):
            response = begin(connection, rig.call(method), method=method, Connection="Upgrade", upgrade="h2c")
            assert json.load(response)["id"] == method
    assert [headers["upgrade"] for _, _, headers, _ in seen] == [None, None]
    assert len(rig.outcomes(store)) == 2


def test_an_old_client_gets_a_stream_without_chunks():
    with proxied(lambda request: (request.begin(), request.wfile.write(b"data: 1\n\n"))) as (url, _):
        got = raw_answer(url, b"GET /mcp HTTP/1.0\r\nHost: localhost\r\n\r\n")
    assert got.endswith(b"Connection: close\r\n\r\ndata: 1\n\n")


@pytest.mark.parametrize(
    ("sent", "passed"),
    [
        (b"event: endpoint\ndata: end\n\n", b"event: endpoint\ndata: /end\n\n"),
        (b"data: half", b"data: half"),
    ],
)
def test_a_legacy_stream_changes_only_in_its_endpoint_even_if_it_breaks(sent, passed):
    def broken(request):
        request.begin(content_length=999)
        request.wfile.write(sent)
        request.close_connection = True

    with proxied(broken) as (url, _), pytest.raises(IncompleteRead) as cut:
        ask(url, method="GET")
    assert cut.value.partial == passed


def test_only_local_clients_and_only_the_mcp_endpoint_are_served():
    with proxied(answer) as (url, seen), rig.scripted(answer) as (other, seen_by_other):
        for options, status, reason in [
            ({"host": "rebound.test"}, 403, b"Host"),
            ({"host": "localhost.rebound.test"}, 403, b"Host"),
            ({"origin": "https://page.test"}, 403, b"Origin"),
            ({"origin": "null"}, 403, b"Origin"),
            ({"sec_fetch_site": "cross-site"}, 403, b"Origin"),
            ({"target": "/admin"}, 404, b"not the path"),
            ({"target": "/mcp/../admin"}, 404, b"not the path"),
            ({"target": f"{other}/mcp", "host": "localhost"}, 404, b"not the path"),
            ({"target": urlsplit(other).netloc, "method": "CONNECT"}, 404, b"not the path"),
        ]:
            got, _, body = ask(url, rig.call(1), **options)
            assert (got, reason in body) == (status, True), options
        assert seen == seen_by_other == []
        assert ask(url, rig.call(1), origin="http://localhost:6274")[0] == 200
        assert b"not valid HTTP" in raw_answer(url, b"nonsense\r\n\r\n")


def test_a_redirect_stays_on_the_proxy_or_becomes_a_gap(store):
    with rig.scripted(answer) as (other, seen_by_other):

        def moving(request):
            here = f"http://{request.headers['host']}"
            request.reply(status=307, location={"/mcp": f"{here}/v2", "/v2": f"{other}/mcp"}[request.path])

        with proxied(moving) as (url, _):
            assert ask(url, rig.call(1))[1]["location"] == url.replace("/mcp", "/v2")
            assert ask(url, rig.call(1), "/v2")[1]["location"] == f"{other}/mcp"
    assert seen_by_other == []
    assert [gap["gap"] for gap in rig.events(store, "gap")] == ["redirected_away"]


def test_a_legacy_streams_absolute_endpoint_leads_through_the_proxy(store):
    posted = Event()

    def legacy(request):
        if request.command == "POST":
            request.reply(b"Accepted", 202, "text/plain")
            posted.set()
            return
        request.begin()
        request.wfile.write(f"event: endpoint\ndata: http://{request.headers['host']}/post?id={TOKEN}\n\n".encode())
        posted.wait(rig.PATIENCE)
        request.wfile.write(sse(rig.result(1)))

    with proxied(legacy, "/sse") as (url, _), connect(url) as connection:
        stream = begin(connection, None, "/sse", "GET")
        assert [stream.readline(), stream.readline()] == [b"event: endpoint\n", f"data: /post?id={TOKEN}\n".encode()]
        assert ask(url, rig.call(1), f"/post?id={TOKEN}")[0] == 202
        assert stream.read() == b"\n" + sse(rig.result(1))
    assert rig.outcomes(store)[0][1]["error"] is False
    assert TOKEN.encode() not in everything_in(store)


def test_an_https_servers_certificate_is_checked(monkeypatch):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", *key, *names, "-out", "cert.pem"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with proxied(answer, tls=tls) as (url, seen):
        status, _, body = ask(url, rig.call(1))
    assert (status, seen) == (502, []) and b"CERTIFICATE_VERIFY_FAILED" in body
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").absolute()))
    with proxied(answer, tls=tls) as (url, _), connect(url) as connection:
        for size in (1, 300_000):
            assert b"x" * size in begin(connection, rig.call(1, text="x" * size)).read()


@pytest.mark.parametrize("url", ["example.test/mcp", "ftp://example.test", "http://", "http://a b/", "http://h:x/"])
def test_a_bad_upstream_is_refused(url):
    assert "must be an http or https URL" in keelmark("mcp", "serve", "--upstream", url, status=2).stderr


def test_a_port_in_use_is_explained():
    with rig.scripted(answer) as (origin, _):
        done = keelmark("mcp", "serve", "--upstream", origin, "--port", urlsplit(origin).port, status=2)
    assert "Choose another with --port" in done.stderr
