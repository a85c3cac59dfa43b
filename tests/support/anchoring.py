"""Records sessions, anchors them, and forges bundles as a sealer who holds the store's key could."""

from hashlib import sha256
from pathlib import Path

import pytest

from keelmark.anchor.services import Service
from keelmark.anchor.submit import anchor_store
from keelmark.anchor.transport import Transport
from keelmark.capture.example_agent import record_example
from keelmark.export.bundle import seal
from keelmark.store.log import StoreLog
from keelmark.store.origin import COSIGNED_SUFFIX, AnchorFile
from keelmark.verify.manifest import MANIFEST_MEMBER, Manifest
from support.authority import Authority
from support.bundles import members_of, pack
from support.services import scripted, witness_thread


@pytest.fixture
def session(store, tmp_path):
    """It is complete, and not yet anchored."""
    return record_example(store, tmp_path)


@pytest.fixture
def tsa(tmp_path):
    authority = Authority(tmp_path / "authority")
    with scripted(authority.answer) as server:
        server.authority, server.root = authority, authority.root
        yield server


@pytest.fixture
def witness(tmp_path):
    with witness_thread(tmp_path / "witness") as running:
        yield running


def anchor(store, kind, url, timeout=60, **fields):
    [outcome] = anchor_store(store, [Service(kind, url, **fields)], Transport(timeout))
    return outcome


def cosign_at(store, key, seconds, service="0" * 8):
    """As if a witness with this WitnessKey had cosigned the present checkpoint then."""
    origin = StoreLog(store).current
    file = AnchorFile(origin.checkpoint.size, int(seconds), service, COSIGNED_SUFFIX)
    origin.anchors.add(origin.note, file, key.cosign(origin.note, int(seconds)).encode())


def signer_of(store):
    return str(StoreLog(store).current.key)


def sealed(session, name="evidence.zip", **options):
    seal(session, Path(name), **options)
    return Path(name)


def reseal(store, bundle, edit):
    """`edit` changes the members, a dict. The manifest is then signed again, so only deeper checks can object."""
    members = dict(members_of(bundle))
    manifest = Manifest.open(members.pop(MANIFEST_MEMBER))
    edit(members)
    manifest = manifest._replace(members={name: sha256(content).hexdigest() for name, content in members.items()})
    members[MANIFEST_MEMBER] = StoreLog(store).current.signer().sign(manifest.text()).encode()
    return pack(Path("forged.zip"), members.items())


def member(members, ending):
    return [name for name in members if name.startswith(("anchors/", "log/")) and name.endswith(ending)][-1]
