"""Edits what the user trusts: the keys in the trust file, and the roots for timestamps and Sigstore."""

from __future__ import annotations

import ssl
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from keelmark.files import read_small
from keelmark.proof.errors import UnreadableError
from keelmark.proof.note import COSIGNER_KEY, Key
from keelmark.proof.policy import Policy
from keelmark.store.layout import make_folders, write_file
from keelmark.store.lock import FileLock
from keelmark.verify.trust import read_certificates, read_sigstore_root, read_trust_file
from keelmark.verify.user_trust import user_roots, user_roots_folder, user_trust_file
from keelmark.verify.wording import printable

_NEW_FILE = ["# Whom you trust when you run `keelmark verify`. The format is C2SP tlog-policy.", "quorum none"]


def edit_trust_file(edit: Callable[[list[str]], list[str]]) -> bool:
    """Apply `edit` to the lines, unless that would leave the file invalid. True if anything changed."""
    path = Path(user_trust_file()).resolve()
    make_folders(str(path.parent))
    with FileLock(f"{path}.lock", 30):
        text = read_small(path).decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n") if path.exists() else ""
        before = text.rstrip("\n").split("\n") if text else _NEW_FILE
        after = edit(before)
        if after != before:
            data = "".join(line + "\n" for line in after).encode(errors="surrogateescape")
            Policy.parse(data, str(path))
            write_file(str(path), data)
        return after != before


def _names(line: str, key: Key) -> bool:
    fields = line.split()
    return fields[:2] == ["log", str(key)] or (fields[:1] == ["witness"] and fields[2:3] == [str(key)])


def trust_key(key: Key, label: str = "") -> bool:
    """Add a signer's or a witness's key to the trust file. Returns False if it was there already."""
    line = f"witness {key.name}/{key.id.hex()} {key}" if key.algorithm == COSIGNER_KEY else f"log {key}"
    added = [f"# {printable(label)}", line] if label else [line]
    return edit_trust_file(lambda lines: lines if any(_names(line, key) for line in lines) else lines + added)


def distrust_key(key: Key) -> bool:
    return edit_trust_file(lambda lines: [line for line in lines if not _names(line, key)])


class Root(NamedTuple):
    """`id` is the SHA-256 of the certificate, which authorities publish as its fingerprint, or of the file."""

    kind: str
    name: str
    id: str
    content: bytes

    @property
    def path(self) -> Path:
        return Path(user_roots_folder(), self.id + (".pem" if self.kind == "authority" else ".json"))


def read_roots(path: str) -> list[Root]:
    data = read_trust_file(path)
    if not data.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        return [
            Root("authority", each.name, sha256(each.data).hexdigest(), ssl.DER_cert_to_PEM_cert(each.data).encode())
            for each in read_certificates(path)
        ]
    logs, authorities = read_sigstore_root(path)
    names = dict.fromkeys([*(log.name for log in logs), *(each.root.name for each in authorities)])
    if not names:
        raise UnreadableError(f"{path} lists no Rekor log and no timestamp authority")
    return [Root("sigstore", ", ".join(names), sha256(data).hexdigest(), data)]


def trusted_roots() -> list[tuple[Root, Path]]:
    """Each with the file that holds it, which the user may have put there by hand."""
    return [(root, Path(path)) for path in (*user_roots(".pem"), *user_roots(".json")) for root in read_roots(path)]


def trust_root(root: Root) -> bool:
    """Add a root to those that the user trusts. Returns False if it was trusted already."""
    if root.path.exists():
        return False
    make_folders(str(root.path.parent))
    write_file(str(root.path), root.content)
    return True


def distrust_roots(ids: list[str]) -> list[Root]:
    """Remove those whose id starts with one of these. Others in the same file stay trusted."""
    roots = trusted_roots()
    gone = {root: path for root, path in roots if root.id.startswith(tuple(ids))}
    files = {path for root, path in roots if root in gone}
    for path in files:
        path.unlink()
    for root, path in roots:
        if path in files and root not in gone:
            trust_root(root)
    return list(gone)
