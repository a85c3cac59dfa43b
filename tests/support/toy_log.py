"""A log in memory that writes add-checkpoint requests, and can fork."""

import os

from keelmark.anchor.protocol import LOG_KEY_HEADER
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.merkle import Prover, Tree, leaf_hash
from keelmark.proof.spelling import to_base64
from keelmark.store.origin import Signer
from keelmark.witness.request import Submission
from support.services import fetch


class ToyLog:
    def __init__(self, size=0, signer=None):
        self.signer, self.leaves, self._nodes, self._tree = signer or Signer(), [], {}, Tree()
        self.key, self._prover = self.signer.key, Prover(lambda level, index: self._nodes[level, index])
        self.grow(size)

    def grow(self, count=1, leaves=None):
        for leaf in leaves or [leaf_hash(os.urandom(8)) for _ in range(count)]:
            for level, node in enumerate(self._tree.append(leaf)):
                self._nodes[level, len(self.leaves) >> level] = node
            self.leaves.append(leaf)
        return self

    def fork(self, shared, size):
        return ToyLog(0, self.signer).grow(0, self.leaves[:shared]).grow(size - shared)

    def checkpoint(self, size):
        return Checkpoint(self.key.name, size, self._prover.tree(0, size).root())

    def inclusion(self, index, size):
        return self._prover.inclusion(index, size)

    def submission(self, old, size):
        proof = self._prover.consistency(old, size) if 0 < old <= size else []
        return Submission(old, proof, self.signer.sign(self.checkpoint(size).text()), self.key)

    def request(self, old, size):
        _, proof, note, _ = self.submission(old, size)
        return "".join(f"{line}\n" for line in (f"old {old}", *map(to_base64, proof), "")).encode() + note.encode()

    def send(self, url, old, size, **headers):
        return fetch(f"{url}/add-checkpoint", self.request(old, size), {LOG_KEY_HEADER: str(self.key), **headers})


def fill(witness, entries):
    """Give a witness's own log this many more entries."""
    submission = ToyLog(1).submission(1, 1)
    witness.cosign(submission._replace(old_size=0))
    for done in range(1, entries, 256):
        witness.cosign_many([submission] * min(256, entries - done))
