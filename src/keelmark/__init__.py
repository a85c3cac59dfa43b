"""keelmark: a flight recorder for AI agents.

The hook imports this module on every tool call, so it imports nothing until asked.
"""

__version__ = "0.1.0"
__all__ = ["Recorder", "Session", "verify"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from keelmark.capture.sdk.recorder import Recorder
    from keelmark.capture.sdk.session import Session
    from keelmark.verify.api import verify


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "verify":
        return import_module("keelmark.verify")
    if name in ("Recorder", "Session"):
        return getattr(import_module(f"keelmark.capture.sdk.{name.lower()}"), name)
    raise AttributeError(f"module 'keelmark' has no attribute {name!r}")
