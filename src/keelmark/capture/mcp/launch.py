"""How a client's entry starts its server through `keelmark mcp wrap`, and how it did before."""

from __future__ import annotations

import os
from typing import NamedTuple

from keelmark.capture.install.program import keelmark_program
from keelmark.proof.errors import KeelmarkError

Place = tuple[str, ...]  # The keys that lead to a server's entry.


class Relaunch(NamedTuple):
    """An entry's new command, and what replaces the first `dropped` of its arguments."""

    command: str
    dropped: int
    added: list[str]


class Launcher(NamedTuple):
    program: str
    store: str | None

    @classmethod
    def of_this_machine(cls, store: str) -> Launcher:
        """Both paths are spelt out, because clients start servers with little of the user's environment."""
        program = keelmark_program()
        if program is None:
            raise KeelmarkError("the `keelmark` command was not found; put it on PATH, or pass --portable")
        return cls(program, store)

    def wrap(self, name: str, command: str, args: list[str]) -> Relaunch | None:
        """None if the entry is wrapped as it should be. One that names keelmark without a path is the user's own."""
        dropped = _wrapping_length(command, args)
        store = ["--store", self.store] if self.store else []
        added = ["mcp", "wrap", "--name", name, *store, "--", args[dropped - 1] if dropped else command]
        if dropped and (command == "keelmark" or (command, args[:dropped]) == (self.program, added)):
            return None
        return Relaunch(self.program, dropped, added)


PORTABLE = Launcher("keelmark", None)


def unwrap(command: str, args: list[str]) -> Relaunch | None:
    dropped = _wrapping_length(command, args)
    return Relaunch(args[dropped - 1], dropped, []) if dropped else None


def _wrapping_length(command: str, args: list[str]) -> int:
    """How many arguments are ours, with the server's own command as the last of them."""
    ours = os.path.basename(command) == "keelmark" and args[:2] == ["mcp", "wrap"] and "--" in args[:-1]
    return args.index("--") + 2 if ours else 0
