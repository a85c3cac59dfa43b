"""The MCP proxies, and the installer that puts them into clients' configuration."""

import os
from contextlib import suppress

DEFAULT_PORT = 9910


def warn(text: str) -> None:
    """Writes to standard error, which clients keep as a server's log."""
    with suppress(OSError):
        os.write(2, f"keelmark: {text}\n".encode(errors="replace"))
