"""RFC 6962 Merkle trees: roots, and inclusion and consistency proofs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from hashlib import sha256

from keelmark.proof.errors import TamperedError

EMPTY_ROOT = sha256(b"").digest()


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\0" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


class Tree:
    """A growing tree that keeps only the roots of its complete subtrees, largest first."""

    def __init__(self, size: int = 0, peaks: Sequence[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)

    def append(self, leaf: bytes) -> list[bytes]:
        """Add a leaf hash. Returns it, followed by the root of each subtree that it completes."""
        completed = [leaf]
        carries = self.size
        while carries & 1:
            leaf = node_hash(self.peaks.pop(), leaf)
            completed.append(leaf)
            carries >>= 1
        self.peaks.append(leaf)
        self.size += 1
        return completed

    def root(self) -> bytes:
        if not self.peaks:
            return EMPTY_ROOT
        root = self.peaks[-1]
        for peak in reversed(self.peaks[:-1]):
            root = node_hash(peak, root)
        return root


class Prover:
    """Makes proofs from `subtree(level, index)`: the root of the index-th run of 2**level leaves."""

    def __init__(self, subtree: Callable[[int, int], bytes]) -> None:
        self._subtree = subtree

    def tree(self, start: int, end: int) -> Tree:
        size, peaks = end - start, []
        while start < end:
            level = (end - start).bit_length() - 1
            peaks.append(self._subtree(level, start >> level))
            start += 1 << level
        return Tree(size, peaks)

    def inclusion(self, index: int, size: int) -> list[bytes]:
        if not 0 <= index < size:
            raise ValueError(f"a tree of {size} has no leaf {index}")
        return self._descend(index, size, stop_at_edge=False)[0]

    def consistency(self, old_size: int, size: int) -> list[bytes]:
        if not 0 < old_size <= size:
            raise ValueError(f"no consistency proof leads from size {old_size} to {size}")
        siblings, start = self._descend(old_size - 1, size, stop_at_edge=True)
        # The checker already has the old root, so a subtree that is the whole old tree is left out.
        return [self.tree(start, old_size).root(), *siblings] if start else siblings

    def _descend(self, index: int, size: int, *, stop_at_edge: bool) -> tuple[list[bytes], int]:
        """Walk down towards a leaf. Returns the siblings passed, lowest first, and where it stopped."""
        start, end, siblings = 0, size, []
        while end - start > 1 and not (stop_at_edge and end == index + 1):
            middle = start + (1 << ((end - start - 1).bit_length() - 1))
            if index < middle:
                siblings.append(self.tree(middle, end).root())
                end = middle
            else:
                siblings.append(self.tree(start, middle).root())
                start = middle
        return siblings[::-1], start


def _sides(index: int, last: int, proof: Sequence[bytes]) -> list[bool]:
    """For each proof hash above node `index` of `last + 1`, whether it joins from the left."""
    sides = []
    while last:
        if index & 1 or index < last:  # A last node with no sibling is carried up as it is.
            sides.append(bool(index & 1))
        index, last = index >> 1, last >> 1
    if len(proof) != len(sides):
        raise TamperedError(f"the proof is too {'long' if len(proof) > len(sides) else 'short'}")
    if any(len(item) != len(EMPTY_ROOT) for item in proof):
        raise TamperedError("the proof holds a hash of the wrong length")
    return sides


def check_inclusion(index: int, size: int, leaf: bytes, proof: Sequence[bytes], root: bytes) -> None:
    """`size` and `root` must come from a verified checkpoint: a proof does not vouch for them."""
    if not 0 <= index < size:
        raise TamperedError(f"a tree of {size} has no leaf {index}")
    if len(leaf) != len(EMPTY_ROOT):
        raise TamperedError("the leaf hash has the wrong length")
    for from_left, sibling in zip(_sides(index, size - 1, proof), proof):
        leaf = node_hash(sibling, leaf) if from_left else node_hash(leaf, sibling)
    if leaf != root:
        raise TamperedError("the inclusion proof does not lead to the root")


def check_consistency(old_size: int, size: int, old_root: bytes, root: bytes, proof: Sequence[bytes]) -> None:
    if not 0 < old_size <= size:
        raise TamperedError(f"no consistency proof leads from size {old_size} to {size}")
    if old_size == size:
        if proof or old_root != root:
            raise TamperedError("trees of equal size need equal roots and an empty proof")
        return
    level = (old_size & -old_size).bit_length() - 1  # Of the old tree's last complete subtree.
    if old_size == 1 << level:
        proof = [old_root, *proof]
    if not proof:
        raise TamperedError("the proof is too short")
    old = new = proof[0]
    for from_left, sibling in zip(_sides((old_size - 1) >> level, (size - 1) >> level, proof[1:]), proof[1:]):
        if from_left:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    if old != old_root or new != root:
        raise TamperedError("the consistency proof does not lead to both roots")
