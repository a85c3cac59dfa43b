"""A server that is stopped in the middle of a request says nothing of it."""

import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

PROGRAM = """
import asyncio
from keelmark.serving import listen, run_app

async def app(scope, receive, send):
    print("busy", flush=True)
    await asyncio.sleep(600)

listener, url = listen("127.0.0.1", 0)
print(url.removeprefix("http://"), flush=True)
run_app(app, listener, grace=0, lifespan="off")
"""


def test_a_request_that_is_cut_short_leaves_no_traceback():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes) as server:
        try:
            with closing(HTTPConnection(server.stdout.readline().strip())) as connection:
                connection.request("GET", "/")
                assert server.stdout.readline() == "busy\n"
        finally:
            server.terminate()
        assert server.stderr.read() == ""
