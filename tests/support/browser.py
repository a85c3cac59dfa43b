"""Drives pages in real Chromium, which is kept from asking anything of the network."""

import json
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.cli import KEELMARK
from support.outside import tool

PATIENCE = 60_000  # Milliseconds, for a busy machine.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def launch():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium/chromium"), args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def watched_page(browser, **options):
    """`page.requested` lists every address asked for. A script error, or a breach of the policy, fails the test."""
    with browser.new_context(**{"viewport": {"width": 1440, "height": 900}, **options}) as context:
        context.set_default_timeout(PATIENCE)
        page, errors = context.new_page(), []
        page.requested = []
        context.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
        assert errors == []


@contextmanager
def served(*arguments):
    """Runs `keelmark serve`, and gives the link that it prints. It must log no error."""
    argv = [KEELMARK, "serve", "--port", "0", "--json", *map(str, arguments)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()
        assert server.stderr.read() == ""
