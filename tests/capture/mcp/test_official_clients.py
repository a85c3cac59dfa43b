"""The official SDKs, the reference server, the conformance suite and Claude Code, through both proxies."""

import asyncio
import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.cli import keelmark
from support.mcp import rig
from support.outside import tool
from support.rigs.claude_code import CLIENT, run_claude, write_settings

CALLS = {
    "everything": [["echo", {"message": "héllo\u2028"}], ["get-sum", {"a": "x"}]],
    "modern": [["echo", {"message": "héllo\u2028"}], ["fail", {}], ["confirm", {}]],
}
ROUTES = [
    ("everything", "stdio"),
    ("everything", "http"),
    ("everything", "sse"),
    ("modern", "stdio"),
    ("modern", "http"),
]


@pytest.fixture(scope="module")
def upstream():
    """Each HTTP server starts when first asked for, and serves the whole module."""
    started = {}

    def url(server, transport):
        if (server, transport) not in started:
            mode = {"http": "streamableHttp", "sse": "sse"}[transport]
            command = [*rig.MODERN, "http"] if server == "modern" else [*rig.everything(), mode]
            started[server, transport] = servers.enter_context(rig.listening(command))
        return started[server, transport] + ("/sse" if transport == "sse" else "/mcp")

    with ExitStack() as servers:
        yield url


def python_client(transport, target, calls, **options):
    from mcp import Client, StdioServerParameters
    from mcp.client.sse import sse_client
    from mcp_types import ElicitResult

    async def accept(*_):
        return ElicitResult(action="accept", content={"ok": True})

    async def drive():
        if transport == "stdio":
            server = StdioServerParameters(command=target[0], args=target[1:])
        else:
            server = sse_client(target) if transport == "sse" else target
        async with Client(server, elicitation_callback=accept, **options) as client:
            await client.list_tools()
            return [await client.call_tool(*each) for each in calls]

    return [[each.content[0].text, each.is_error] for each in asyncio.run(asyncio.wait_for(drive(), rig.PATIENCE))]


@pytest.mark.parametrize(
    ("client", "server", "transport"),
    [(client, *route) for client in ("python", 2) for route in ROUTES] + [(1, *route) for route in ROUTES[:3]],
)
def test_an_official_client_works_through_the_proxy(store, upstream, client, server, transport):
    calls = CALLS[server]
    with ExitStack() as stack:
        if transport == "stdio":
            target = rig.wrapped(*(rig.MODERN if server == "modern" else rig.everything()), "stdio")
        else:
            target = stack.enter_context(rig.proxy(upstream(server, transport)))
        if client == "python":
            # Left to probe, it would take a server that is slow to start for an old one.
            got = python_client(transport, target, calls, mode="2026-07-28" if server == "modern" else "auto")
        else:
            got = rig.typescript_client(sdk=client, transport=transport, target=target, calls=calls)
    assert got[0] == ["Echo: héllo\u2028", False]
    assert got[1][1] is True
    rig.await_end(store)
    seen = [[name, found["output"][0]["text"], found["error"]] for name, found in rig.outcomes(store)]
    assert seen == [[name, *outcome] for (name, _), outcome in zip(calls, got, strict=True)]
    configs = rig.events(store, "config")
    assert "echo" in [each["name"] for config in configs for each in config.get("tools", [])]
    if server == "modern":
        assert b"input_required" in b"".join(rig.payloads(store, "server"))
        assert got[2] == ["ok=True", False]
        assert [each["decision"] for each in rig.events(store, "approval")] == ["requested", "granted"]


def conformance(url, folder):
    suite = tool("mcp/node_modules/.bin/conformance")
    command = [rig.node(), suite, "server", "--url", url, "--suite", "all", "--output-dir", folder]
    subprocess.run(command, capture_output=True, timeout=600)
    checks = [check for path in Path(folder).rglob("checks.json") for check in json.loads(path.read_text())]
    return {check["id"]: (check["status"], check.get("errorMessage")) for check in checks if check["status"] != "INFO"}


def test_the_conformance_scenarios_give_the_same_results_proxied_as_direct(upstream):
    url = upstream("everything", "http")
    direct = conformance(url, "direct")
    with rig.proxy(url) as proxied_url:
        proxied = conformance(proxied_url, "proxied")
    # The one difference: this server takes any Host and Origin, and the proxy must not.
    rebinding = "localhost-host-rebinding-rejected"
    assert (direct.pop(rebinding)[0], proxied.pop(rebinding)[0]) == ("FAILURE", "SUCCESS")
    assert proxied == direct
    assert len(direct) >= 30
    assert [status for status, _ in direct.values()].count("SUCCESS") >= 10


def test_claude_code_calls_a_tool_through_a_config_that_install_rewrote(home, store):
    command, *args = *rig.everything(), "stdio"
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {"every": {"command": command, "args": args}}}))
    write_settings(home, permissions={"allow": ["mcp__every__echo"]})
    keelmark("mcp", "install", "--apply")
    steps = [{"calls": [{"name": "mcp__every__echo", "input": {"message": "ahoy"}}]}, {"text": "Done."}]
    run = {"prompt": "Echo it. [script:main]", "env": {"MCP_CONNECTION_NONBLOCKING": "0", "MCP_TIMEOUT": "120000"}}
    runs, model = run_claude(tool(CLIENT), {"runs": [run], "scripts": {"main": steps}}, home)
    assert runs[0]["exit"] == 0, runs
    assert "Echo: ahoy" in json.dumps(model.last_request["messages"])
    rig.await_end(store)
    [made] = rig.events(store, "tool.call")
    assert (made["server"], made["input"], made["agent_call_id"]) == ("every", {"message": "ahoy"}, "toolu_main_000_0")
    assert rig.outcomes(store)[0][1]["output"] == [{"type": "text", "text": "Echo: ahoy"}]


def protected_server(request):
    origin = f"http://127.0.0.1:{request.server.server_port}"
    if "oauth-protected-resource" in request.path:
        request.reply({"resource": f"{origin}/mcp", "authorization_servers": [origin]})
    elif "oauth-authorization-server" in request.path:
        endpoints = {f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")}
        supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        request.reply({"issuer": origin, **endpoints, **supported})
    elif request.path == "/registration":
        request.reply({**json.loads(request.body), "client_id": "test"}, 201)
    else:
        challenge = f'Bearer resource_metadata="{origin}/.well-known/oauth-protected-resource/mcp"'
        request.reply({"error": "invalid_token"}, 401, www_authenticate=challenge)


def python_sign_in(url):
    from mcp.client.oauth import BrowserAuth

    opened = []

    async def open_url(page):
        opened.append(page)
        raise RuntimeError("far enough")

    with pytest.raises(Exception) as failure:
        python_client("http", url, [], auth=BrowserAuth("test", open_url=open_url))
    return {"signIn": bool(opened), "failed": repr(failure.value)}


@pytest.mark.parametrize("client", ["python", 1, 2])
def test_oauth_sign_in_starts_directly_but_not_through_the_proxy_which_says_so(client):
    def sign_in(url):
        job = {"sdk": client, "transport": "http", "target": url, "calls": [], "oauth": True}
        return python_sign_in(url) if client == "python" else rig.typescript_client(**job)

    with rig.scripted(protected_server) as (origin, _):
        direct = sign_in(f"{origin}/mcp")
        with rig.proxy(f"{origin}/mcp") as url:
            proxied = sign_in(url)
    assert (direct["signIn"], proxied["signIn"]) == (True, False), (direct, proxied)
    assert "resource" in proxied["failed"].lower()
    assert "OAuth sign-in does not work through this proxy" in Path("proxy.log").read_text()
