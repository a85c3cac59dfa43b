"""A 2026-07-28 server, on the official Python SDK: `modern_server.py stdio|http`. Over HTTP it prints its port."""

import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("modern", log_level="CRITICAL")


class Consent(BaseModel):
    ok: bool


def ask() -> Elicit[Consent]:
    return Elicit("Go ahead?", Consent)


@server.tool(description="Says it back.")
async def echo(message: str, context: Context) -> str:
    await context.report_progress(1, 2)
    return f"Echo: {message}"


@server.tool()
def fail() -> str:
    raise ValueError("as asked")


@server.tool()
def confirm(consent: Annotated[Consent, Resolve(ask)]) -> str:
    return f"ok={consent.ok}"


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
