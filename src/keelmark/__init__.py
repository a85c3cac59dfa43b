"""keelmark: a flight recorder for AI agents.

The hook imports this module on every tool call, so it imports next to nothing until asked.
"""

__version__ = "0.1.0"
__all__ = ["Recorder", "Session", "verify"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from keelmark.api import verify
    from keelmark.capture.sdk.recorder import Recorder
    from keelmark.capture.sdk.session import Session
else:
    # `verify` is both a function and a package. Python binds a package to its name only when it first imports it.
    # So that is done here, which loads one empty file, and the name is then left to the function.
    from keelmark import verify

    del verify


def __getattr__(name: str) -> object:
    if name == "verify":
        from keelmark.api import verify

        return verify
    if name == "Recorder":
        from keelmark.capture.sdk.recorder import Recorder

        return Recorder
    if name == "Session":
        from keelmark.capture.sdk.session import Session

        return Session
    raise AttributeError(f"module 'keelmark' has no attribute {name!r}")
