"""Starts work that outlives the agent, in a process that holds none of its files and sees none of its keys.

On the hook's path, so it imports only C modules.
"""

import posix
import sys

SETTLE = "keelmark.capture.settle"  # Takes a store, a session's folder, and the event that ended a turn.

_PASSED_ON = (
    b"HOME", b"PATH", b"XDG_", b"KEELMARK_", b"SSL_CERT_", b"HTTP_PROXY", b"HTTPS_PROXY", b"NO_PROXY",
    b"CLAUDE_CONFIG_DIR", b"CODEX_HOME", b"GEMINI_CLI_HOME",
)  # fmt: skip


def _environment(*also: bytes) -> dict[bytes, bytes]:
    return {name: value for name, value in posix.environ.items() if name.upper().startswith(_PASSED_ON + also)}


def fork_detached(module: str, *arguments: str) -> None:
    """Run a module, from a process of our own that has one thread. This is the quicker way."""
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
        posix.execve(sys.executable, [sys.executable, "-P", "-m", module, *arguments], _environment())
    finally:
        posix._exit(1)


def spawn_detached(module: str, *arguments: str) -> bool:
    """Run a module, from any program. A shell starts it and exits, so the caller is left no child.

    False in a frozen or embedding program, whose executable is the agent itself.
    """
    import os
    import subprocess

    if not os.path.basename(sys.executable or "").startswith("python"):
        return False
    subprocess.run(
        ["/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh", sys.executable, "-P", "-m", module, *arguments],
        env=_environment(b"PYTHONPATH"),  # That may be where the caller found keelmark.
        cwd="/",
        start_new_session=True,
    )
    return True
