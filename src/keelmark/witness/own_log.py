"""The witness's transparency log. Each entry is a checkpoint that it cosigned."""

from __future__ import annotations

from functools import cache

from keelmark.proof.checkpoint import ENTRIES_LEVEL, TILE_HEIGHT, Checkpoint, Tile, TlogProof, join_entries
from keelmark.proof.merkle import EMPTY_ROOT, Prover, Tree, leaf_hash
from keelmark.proof.note import Note
from keelmark.proof.spelling import HASH_BYTES
from keelmark.witness.database import Database
from keelmark.witness.key import WitnessKey
from keelmark.witness.request import MAX_TREE_SIZE


class OwnLog:
    def __init__(self, database: Database, signer: WitnessKey) -> None:
        self._database, self._signer = database, signer

    def _sign(self, size: int, root: bytes) -> Note:
        return self._signer.sign_head(Checkpoint(self._signer.key.name, size, root).text())

    def create(self) -> None:
        head = [str(self._signer.key), b"", self._sign(0, EMPTY_ROOT).encode()]
        self._database.query("INSERT INTO witness_head VALUES (1, ?, 0, ?, ?)", head)

    def head(self) -> bytes:
        """Returns the signed checkpoint."""
        return bytes(self._database.query("SELECT note FROM witness_head")[0][0])

    def tree(self) -> Tree:
        ((size, peaks),) = self._database.query("SELECT size, peaks FROM witness_head")
        return Tree(size, [peaks[at : at + HASH_BYTES] for at in range(0, len(peaks), HASH_BYTES)])

    def append(self, tree: Tree, entries: list[bytes]) -> list[TlogProof]:
        """Grows `tree`, in the transaction that read it. The proofs need only its peaks and the new nodes."""
        start = tree.size
        levels = [level for level in reversed(range(start.bit_length())) if start >> level & 1]
        nodes = {(level, (start >> level) - 1): peak for level, peak in zip(levels, tree.peaks)}
        rows = []
        for position, entry in enumerate(entries, start):
            completed = tree.append(leaf_hash(entry))
            nodes |= {(level, position >> level): node for level, node in enumerate(completed)}
            rows.append((position, entry, b"".join(completed)))
        note = self._sign(tree.size, tree.root())
        self._database.write_many("INSERT INTO witness_entries VALUES (?, ?, ?)", rows)
        head = [tree.size, b"".join(tree.peaks), note.encode()]
        self._database.query("UPDATE witness_head SET size = ?, peaks = ?, note = ?", head)
        prover = Prover(lambda level, index: nodes[level, index])
        return [TlogProof(position, prover.inclusion(position, tree.size), note) for position, _, _ in rows]

    def _column(self, column: str, positions: range) -> list[bytes]:
        statement = f"SELECT {column} FROM witness_entries WHERE position IN ({', '.join('?' * len(positions))})"
        return [value for (value,) in self._database.query(f"{statement} ORDER BY position", [*positions])]

    def tile(self, tile: Tile) -> bytes | None:
        """Returns None if the log has not reached the tile."""
        positions = tile.last_leaves()
        if positions[-1] > MAX_TREE_SIZE:
            return None
        found = self._column("entry" if tile.level == ENTRIES_LEVEL else "hashes", positions)
        if len(found) != tile.width:
            return None
        if tile.level == ENTRIES_LEVEL:
            return join_entries(found)
        at = tile.level * TILE_HEIGHT * HASH_BYTES
        return b"".join(hashes[at : at + HASH_BYTES] for hashes in found)

    def consistency(self, old_size: int, size: int) -> list[bytes]:
        @cache
        def subtree(level: int, index: int) -> bytes:
            last = ((index + 1) << level) - 1
            return self._column("hashes", range(last, last + 1))[0][level * HASH_BYTES :][:HASH_BYTES]

        return Prover(subtree).consistency(old_size, size) if old_size else []
