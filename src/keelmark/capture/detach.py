"""Starts work that outlives the agent. On the hook's path, so it imports only C modules."""

import posix
import sys

_PASSED_ON = (
    b"HOME", b"PATH", b"XDG_", b"KEELMARK_", b"SSL_CERT_", b"HTTP_PROXY", b"HTTPS_PROXY", b"NO_PROXY",
    b"CLAUDE_CONFIG_DIR", b"CODEX_HOME", b"GEMINI_CLI_HOME",
)  # fmt: skip


def settle_detached(store: str, folder: str, reason: str) -> None:
    """Bring the session in `folder` up to date. With the reason "SessionEnd", its files are checked in full."""
    run_detached("keelmark.capture.settle", store, folder, reason)


def run_detached(module: str, *arguments: str) -> None:
    """Run a module in a process that holds none of the agent's files, and sees none of its keys."""
    if posix.fork():
        return
    try:
        posix.setsid()
        null = posix.open("/dev/null", posix.O_RDWR)
        for stream in (0, 1, 2):
            posix.dup2(null, stream)
        posix.closerange(3, 1024)
        posix.chdir("/")
        posix.nice(10)
        environment = {name: value for name, value in posix.environ.items() if name.upper().startswith(_PASSED_ON)}
        posix.execve(sys.executable, [sys.executable, "-P", "-m", module, *arguments], environment)
    finally:
        posix._exit(1)
