"""Loads a class when a run needs it."""

from importlib import import_module
from typing import Any


def load_class(place: str) -> Any:
    """The class at "module:name". The one-file verifier holds every such module, and so imports nothing."""
    module, _, name = place.partition(":")
    return globals().get(name) or getattr(import_module(module), name)
