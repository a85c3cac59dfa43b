"""C2SP tlog-policy: which logs the person verifying trusts, and which witnesses must agree."""

from __future__ import annotations

import re
from collections.abc import Iterable

from keelmark.proof.errors import KeelmarkError, UnreadableError
from keelmark.proof.note import COSIGNER_KEY, ED25519_KEY, Key


class Policy:
    """An empty policy trusts nobody."""

    def __init__(self) -> None:
        self.logs: list[Key] = []
        self.witnesses: dict[str, Key] = {}
        self.groups: dict[str, tuple[int, list[str]]] = {}
        self.quorum: str | None = None

    @classmethod
    def parse(cls, data: bytes, name: str) -> Policy:
        policy = cls()
        # People edit these files by hand, so a BOM and CRLF are allowed, which the standard does not ask.
        text = data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
        for number, line in enumerate(text.split("\n"), 1):
            fields = re.findall(r"[^ \t]+", line)
            try:
                if re.search(r"[\x00-\x08\x0b-\x1f\x7f]", line):
                    raise UnreadableError("it holds a control character; save the file as UTF-8 text")
                if fields and not fields[0].startswith("#"):
                    policy._add(fields[0], fields[1:])
            except KeelmarkError as error:
                raise UnreadableError(f"{name}, line {number}: {error}") from None
        if policy.quorum is None:
            raise UnreadableError(f"{name} has no quorum line; add 'quorum none' if no witness is needed")
        return policy

    def _add(self, keyword: str, fields: list[str]) -> None:
        if keyword == "log" and len(fields) in (1, 2):
            self.logs.append(_new_policy_key(fields[0], ED25519_KEY, self.logs))
        elif keyword == "witness" and len(fields) in (2, 3):
            key = _new_policy_key(fields[1], COSIGNER_KEY, list(self.witnesses.values()))
            self.witnesses[self._new_name(fields[0])] = key
        elif keyword == "group" and len(fields) > 2:
            self._add_group(self._new_name(fields[0]), fields[1], fields[2:])
        elif keyword == "quorum" and len(fields) == 1:
            if self.quorum is not None:
                raise UnreadableError("there can be only one quorum line")
            self.quorum = "none" if fields[0] == "none" else self._known_name(fields[0])
        else:
            raise UnreadableError(
                "expected 'log VKEY', 'witness NAME VKEY', 'group NAME COUNT MEMBER...' or 'quorum NAME'"
            )

    def _add_group(self, name: str, count: str, members: list[str]) -> None:
        taken = {member for _, others in self.groups.values() for member in others}
        for member in members:
            if self._known_name(member) in taken:
                raise UnreadableError(f"{member} is a group member twice")
            taken.add(member)
        counts = {str(n): n for n in range(1, len(members) + 1)} | {"any": 1, "all": len(members)}
        if count not in counts:
            raise UnreadableError(f"the count must be 'any', 'all' or 1 to {len(members)}")
        self.groups[name] = counts[count], members

    def _new_name(self, name: str) -> str:
        if name == "none" or name in self.witnesses or name in self.groups:
            raise UnreadableError(f"the name {name} is already taken")
        return name

    def _known_name(self, name: str) -> str:
        if name not in self.witnesses and name not in self.groups:
            raise UnreadableError(f"{name} is not defined on an earlier line")
        return name

    def quorum_met_by(self, cosigners: Iterable[Key]) -> bool:
        if self.quorum in (None, "none"):
            return True
        keys = set(cosigners)
        agreed = {name for name, key in self.witnesses.items() if key in keys}
        for name, (count, members) in self.groups.items():  # Members are defined before their group.
            if len(agreed.intersection(members)) >= count:
                agreed.add(name)
        return self.quorum in agreed


def _new_policy_key(vkey: str, algorithm: int, others: list[Key]) -> Key:
    key = Key.parse(vkey)
    if key.algorithm != algorithm:
        raise UnreadableError(f"this line needs a key of type {algorithm:#04x}")
    if any(other.public == key.public for other in others):
        raise UnreadableError("the same public key is listed twice")
    return key
