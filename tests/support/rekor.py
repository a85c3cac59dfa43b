"""A stand-in for Rekor v1 or v2, with a real tree. No real server can be had, so cosign checks what comes of it."""

import json
import time
from base64 import b64decode
from hashlib import sha256

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.merkle import leaf_hash
from keelmark.proof.note import Note
from keelmark.proof.spelling import to_base64
from support.services import Answer
from support.toy_log import ToyLog

DER = serialization.Encoding.DER
HOST = "rekor.test"


def _canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def trusted_root(key_info, log_id, version, authority=None, valid_for=None):
    valid_for = valid_for or {"start": "2020-01-01T00:00:00Z"}
    details = "PKIX_ECDSA_P256_SHA_256" if version == 1 else "PKIX_ED25519"
    key = {"rawBytes": to_base64(key_info), "keyDetails": details, "validFor": valid_for}
    log = {"baseUrl": f"https://{HOST}", "hashAlgorithm": "SHA2_256", "publicKey": key}
    root = {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}
    root["tlogs"] = [log | {"logId": {"keyId": to_base64(log_id)}}]
    if authority:
        files = [(authority.folder / name).read_bytes() for name in ("tsa.pem", "chain.pem", "root.pem")]
        chain = [{"rawBytes": to_base64(x509.load_pem_x509_certificate(each).public_bytes(DER))} for each in files]
        about = {"subject": {"commonName": "Test TSA"}, "uri": "https://tsa.test", "validFor": valid_for}
        root["timestampAuthorities"] = [about | {"certChain": {"certificates": chain}}]
    return json.dumps(root).encode()


class Rekor:
    def __init__(self, version):
        self.version, self._log = version, ToyLog(5)
        self._key = ec.generate_private_key(ec.SECP256R1()) if version == 1 else ed25519.Ed25519PrivateKey.generate()
        self._key_info = self._key.public_key().public_bytes(DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        self._id = sha256(self._key_info if version == 1 else HOST.encode() + b"\n\1" + self._key_info[-32:]).digest()

    def trusted_root(self, authority=None, valid_for=None):
        return trusted_root(self._key_info, self._id, self.version, authority, valid_for)

    def _sign(self, data):
        return self._key.sign(data, ec.ECDSA(hashes.SHA256())) if self.version == 1 else self._key.sign(data)

    def _include(self, body):
        index = len(self._log.leaves)
        self._log.grow(leaves=[leaf_hash(body)]).grow(2)
        _, size, root = self._log.checkpoint(index + 3)
        text = Checkpoint(f"{HOST} - 1234" if self.version == 1 else HOST, size, root).text()
        note = Note(text, {(HOST, self._id[:4]): self._sign(text.encode())}).encode().decode()
        return index, size, root, self._log.inclusion(index, size), note

    def answer(self, asked):
        if asked.path != f"/api/v{self.version}/log/entries":
            return Answer(404)
        return Answer(201, json.dumps((self._v1 if self.version == 1 else self._v2)(json.loads(asked.body))).encode())

    def _v1(self, proposal):
        index, size, root, path, note = self._include(body := _canonical(proposal))
        entry = {"body": to_base64(body), "integratedTime": int(time.time()), "logID": self._id.hex()}
        entry["logIndex"] = index + 1000  # As if there were an earlier shard.
        proof = {"logIndex": index, "treeSize": size, "rootHash": root.hex(), "hashes": [each.hex() for each in path]}
        promise = to_base64(self._sign(_canonical(entry)))
        checks = {"signedEntryTimestamp": promise, "inclusionProof": proof | {"checkpoint": note}}
        return {leaf_hash(body).hex(): entry | {"verification": checks}}

    def _v2(self, proposal):
        given = proposal["hashedRekordRequestV002"]
        data = {"algorithm": f"SHA2_{len(b64decode(given['digest'])) * 8}", "digest": given["digest"]}
        spec = {"hashedRekordV002": {"data": data, "signature": given["signature"]}}
        body = _canonical({"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": spec})
        index, size, root, path, note = self._include(body)
        proof = {"logIndex": str(index), "treeSize": str(size), "rootHash": to_base64(root)}
        return {
            "logIndex": str(index),
            "logId": {"keyId": to_base64(self._id)},
            "kindVersion": {"kind": "hashedrekord", "version": "0.0.2"},
            "inclusionProof": proof | {"hashes": list(map(to_base64, path)), "checkpoint": {"envelope": note}},
            "canonicalizedBody": to_base64(body),
        }
