"""Starts the MCP proxies without loading click, since a client is waiting for them."""

from __future__ import annotations


def run_proxy_if_plain(arguments: list[str]) -> None:
    """Takes what follows `keelmark mcp`. Anything unusual returns, for the full parser to run or explain."""
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, server = dict(zip(arguments[1:split:2], arguments[2:split:2])), arguments[split + 1 :]
    name, store = options.pop("--name", None), options.pop("--store", None)
    if split % 2 == 0:
        return
    if arguments[0] == "wrap" and server and not options:
        from keelmark.capture.mcp.stdio import wrap

        wrap(server, name, store)
    elif arguments[0] == "serve" and not server:
        _serve(options, name, store)


def _serve(options: dict[str, str], name: str | None, store: str | None) -> None:
    from keelmark.capture.mcp import DEFAULT_PORT
    from keelmark.capture.mcp.http_proxy import HttpProxy
    from keelmark.proof.errors import KeelmarkError

    upstream, port = options.pop("--upstream", ""), options.pop("--port", str(DEFAULT_PORT))
    if options or not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        return
    try:
        proxy = HttpProxy(upstream, int(port), name, store)
    except KeelmarkError:
        return
    proxy.run()
    raise SystemExit(0)
