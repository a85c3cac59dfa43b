"""keelmark: a flight recorder for AI agents.

The hook imports this module on every tool call, so it imports nothing until asked.
"""

__version__ = "0.1.0"
__all__ = ["verify"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from keelmark.verify.api import verify


def __getattr__(name: str) -> object:
    if name == "verify":
        from importlib import import_module

        return import_module("keelmark.verify")
    raise AttributeError(f"module 'keelmark' has no attribute {name!r}")
