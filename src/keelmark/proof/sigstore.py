"""Sigstore bundles that hold a Rekor v1 or v2 entry, and the trusted root to check them against, offline."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import KeelmarkError, TamperedError, UnreadableError, UntrustedError
from keelmark.proof.merkle import check_inclusion, leaf_hash
from keelmark.proof.note import ECDSA_KEY, ED25519_KEY, Key, Note
from keelmark.proof.signatures import P256, P384, ecdsa_verifies, ed25519_verifies
from keelmark.proof.spelling import parse_base64, parse_count, to_base64
from keelmark.proof.x509 import Certificate, Der, pem_blocks

SIGSTORE_BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
MAX_SIGSTORE_BUNDLE_BYTES = 1 << 20
ED25519_KEY_PREFIX = bytes.fromhex("302a300506032b6570032100")  # A SubjectPublicKeyInfo, up to the key.

_SIGSTORE_HASHES = {"SHA2_256": "sha256", "SHA2_384": "sha384", "SHA2_512": "sha512"}


@contextmanager
def json_shape(error: KeelmarkError) -> Iterator[None]:
    """Raise `error` if someone else's JSON turns out not to have the shape that the block reads."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise error from None


class Period(NamedTuple):
    start: float = float("-inf")
    end: float = float("inf")

    @classmethod
    def parse(cls, valid_for: dict[str, Any]) -> Period:
        texts = {name: valid_for[name] for name in cls._fields if valid_for.get(name)}
        plain = {name: re.sub(r"\.\d+", "", text).replace("Z", "+00:00") for name, text in texts.items()}
        return cls(**{name: datetime.fromisoformat(text).timestamp() for name, text in plain.items()})

    def holds(self, moment: float) -> bool:
        return self.start <= moment < self.end + 1


class Authority(NamedTuple):
    """Timestamps count if they chain to `root` and fall in `period`. `hints` only fill in the chain."""

    root: Certificate
    hints: Sequence[Certificate] = ()
    period: Period = Period()


class RekorLog(NamedTuple):
    name: str
    log_id: bytes
    key_info: bytes
    period: Period

    def key(self, name: str) -> Key:
        if self.key_info.startswith(ED25519_KEY_PREFIX):
            return Key(name, ED25519_KEY, self.key_info[len(ED25519_KEY_PREFIX) :])
        if self.key_info.startswith(P256.key_prefix):
            return Key(name, ECDSA_KEY, self.key_info)
        raise UnreadableError(f"the key of {self.name} is neither Ed25519 nor P-256")


def parse_trusted_root(data: bytes) -> tuple[list[RekorLog], list[Authority]]:
    logs, authorities = [], []
    with json_shape(UnreadableError("it is not a Sigstore trusted_root.json")):
        root = json.loads(data)
        if not root["mediaType"].startswith("application/vnd.dev.sigstore.trustedroot"):
            raise ValueError
        for log in root.get("tlogs", []):
            key, log_id = log["publicKey"], parse_base64(log["logId"]["keyId"], "a log's id")
            key_info, period = parse_base64(key["rawBytes"], "a log's key"), Period.parse(key.get("validFor", {}))
            logs.append(RekorLog(log["baseUrl"].split("://")[-1], log_id, key_info, period))
        for authority in root.get("timestampAuthorities", []):
            listed = authority["certChain"]["certificates"]
            *hints, last = (Certificate(parse_base64(each["rawBytes"], "a certificate")) for each in listed)
            authorities.append(Authority(last, hints, Period.parse(authority.get("validFor", {}))))
    return logs, authorities


class RekorEntry:
    """A hashedrekord entry. Parsing checks that it hangs together; `check_log` that a trusted log holds it."""

    def __init__(self, bundle: bytes) -> None:
        if len(bundle) > MAX_SIGSTORE_BUNDLE_BYTES:
            raise UnreadableError("the Sigstore bundle is too large")
        with json_shape(TamperedError("the Sigstore bundle is malformed")):
            whole = json.loads(bundle)
            material = whole["verificationMaterial"]
            (entry,) = material["tlogEntries"]
            self._body = parse_base64(entry["canonicalizedBody"], "the Rekor entry")
            self._read_body(json.loads(self._body))
            self._read_entry(entry)
            tokens = material.get("timestampVerificationData", {}).get("rfc3161Timestamps", [])
            self.timestamps = [parse_base64(each["signedTimestamp"], "a timestamp") for each in tokens[:4]]
            if "messageSignature" in whole:
                stated = whole["messageSignature"]
                logged = to_base64(self.signature), to_base64(self.digest)
                if (stated["signature"], stated["messageDigest"]["digest"]) != logged:
                    raise TamperedError("the Sigstore bundle's signature is not the one that was logged")
        if not self._signature_holds():
            raise TamperedError("the signature in the Rekor entry is not valid")

    def _read_body(self, body: dict[str, Any]) -> None:
        if body["kind"] != "hashedrekord" or body["apiVersion"] not in ("0.0.1", "0.0.2"):
            raise UnreadableError("the Rekor entry is not a hashedrekord of version 0.0.1 or 0.0.2")
        self.version = 1 if body["apiVersion"] == "0.0.1" else 2
        if self.version == 1:
            spec = body["spec"]
            self.hash_name, self.digest = (
                spec["data"]["hash"]["algorithm"],
                bytes.fromhex(spec["data"]["hash"]["value"]),
            )
            pem = parse_base64(spec["signature"]["publicKey"]["content"], "the entry's key")
            keys, certificates = pem_blocks(pem, "PUBLIC KEY"), pem_blocks(pem, "CERTIFICATE")
            self.key_info = keys[0] if keys else Certificate(certificates[0]).key_info.whole
        else:
            spec = body["spec"]["hashedRekordV002"]
            self.hash_name = _SIGSTORE_HASHES[spec["data"]["algorithm"]]
            self.digest, verifier = parse_base64(spec["data"]["digest"], "the digest"), spec["signature"]["verifier"]
            raw = parse_base64((verifier.get("publicKey") or verifier["x509Certificate"])["rawBytes"], "the key")
            self.key_info = Der.parse(raw).whole if "publicKey" in verifier else Certificate(raw).key_info.whole
        if self.hash_name not in _SIGSTORE_HASHES.values():
            raise UnreadableError("the Rekor entry's hash is not SHA-256, SHA-384 or SHA-512")
        self.signature = parse_base64(spec["signature"]["content"], "the entry's signature")

    def _read_entry(self, entry: dict[str, Any]) -> None:
        def count(fields: dict[str, Any], name: str) -> int:
            return parse_count(str(fields.get(name, 0)), f"the Rekor entry's {name}")  # Protobuf leaves a zero out.

        proof = entry["inclusionProof"]
        self._log_id = parse_base64(entry["logId"]["keyId"], "the log's id")
        self.index, self.claimed_time = count(entry, "logIndex"), count(entry, "integratedTime")
        promise = (entry.get("inclusionPromise") or {}).get("signedEntryTimestamp", "")
        self._promise = parse_base64(promise, "the log's promise") if self.version == 1 else b""
        self._note = Note.parse(proof["checkpoint"]["envelope"].encode())
        checkpoint = Checkpoint.parse(self._note.text)
        self.claimed_log = checkpoint.origin.partition(" - ")[0][:100]
        # In v1 the outer index counts across shards, and the proof has its own.
        position = count(proof, "logIndex") if self.version == 1 else self.index
        path = [parse_base64(each, "a proof hash") for each in proof.get("hashes", [])]
        check_inclusion(position, checkpoint.size, leaf_hash(self._body), path, checkpoint.root)

    def _signature_holds(self) -> bool:
        if self.key_info.startswith(ED25519_KEY_PREFIX):
            public = self.key_info[len(ED25519_KEY_PREFIX) :]
            return self.hash_name == "sha512" and ed25519_verifies(public, self.digest, self.signature, prehashed=True)
        for curve in (P256, P384):
            if self.key_info.startswith(curve.key_prefix):
                return ecdsa_verifies(curve, self.key_info, self.digest, self.signature)
        raise UnreadableError("the Rekor entry's key is not P-256, P-384 or Ed25519")

    def check_subject(self, message: bytes) -> None:
        if hashlib.new(self.hash_name, message).digest() != self.digest:
            raise TamperedError("the Rekor entry is for something else")

    def check_log(self, logs: Sequence[RekorLog]) -> tuple[RekorLog, int | None]:
        """Returns the log, and the time that it signed. Rekor v2 signs none."""
        log = next((each for each in logs if each.log_id == self._log_id), None)
        if log is None:
            raise UntrustedError("its log is in no Sigstore root that you trust")
        # v1 signs under its host's name, whatever the origin says. In v2 the name is the origin, and part of the id.
        keys = [log.key(name) for name, _ in self._note.signatures]
        if not any(self._note.signature_by(key) for key in keys):
            raise TamperedError(f"the Rekor checkpoint is not signed by {log.name}")
        if not self._promise:
            return log, None
        promised = {
            "body": to_base64(self._body),
            "integratedTime": self.claimed_time,
            "logID": log.log_id.hex(),
            "logIndex": self.index,
        }
        if not log.key(log.name).verifies(json.dumps(promised, separators=(",", ":")), self._promise):
            raise TamperedError(f"the entry's time is not signed by {log.name}")
        return log, self.claimed_time
