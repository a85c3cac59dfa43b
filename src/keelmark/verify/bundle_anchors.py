"""Opens the members of a bundle under `anchors/` and `log/` (docs/format/anchors.md)."""

from __future__ import annotations

from keelmark.proof.checkpoint import Checkpoint, TlogProof
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.handover import Handover
from keelmark.proof.head import HEAD_BYTES, Head
from keelmark.proof.merkle import Tree, leaf_hash
from keelmark.proof.note import Key, Note
from keelmark.verify.anchors import Anchored, Anchoring

MAX_ANCHORED_CHECKPOINTS = 4000
MAX_ANCHORS_OF_A_CHECKPOINT = 32


def sealer_keys(signer: Key, handovers: list[Handover]) -> list[Key]:
    """Every key that the store has had, oldest first."""
    return list(dict.fromkeys([*(key for each in handovers for key in (each.old, each.new) if key), signer]))


def _folders(members: dict[str, bytes], top: str) -> dict[str, dict[str, bytes]]:
    folders: dict[str, dict[str, bytes]] = {}
    for name, content in members.items():
        if name.startswith(top):
            folder, _, file = name.rpartition("/")
            folders.setdefault(folder, {})[file] = content
    return folders


def _key_of(note: Note, keys: list[Key]) -> Key:
    origin = Checkpoint.parse(note.text).origin
    for key in keys:
        if key.name == origin:
            return key
    raise TamperedError("a checkpoint in it belongs to a log that is not the sealer's")


def open_anchored(members: dict[str, bytes], keys: list[Key], last: Head) -> list[Anchored]:
    folders, anchored = _folders(members, "anchors/"), []
    if len(folders) > MAX_ANCHORED_CHECKPOINTS or any(len(f) > MAX_ANCHORS_OF_A_CHECKPOINT for f in folders.values()):
        raise UnreadableError("it has more anchors than a bundle's limits allow")
    for folder, files in folders.items():
        if not {"head", "head.tlog-proof", "checkpoint"} <= files.keys():
            raise TamperedError(f"{folder} lacks its checkpoint, its head or the proof that joins them")
        head, proof = Head.parse(files.pop("head")), TlogProof.parse(files.pop("head.tlog-proof"))
        key = _key_of(proof.note, keys)
        proof.check(head.encode(), key)
        if files.pop("checkpoint") != proof.note.only(key).encode():
            raise TamperedError(f"the checkpoint in {folder} is not the one that holds its head")
        if head.session != last.session or head.size > last.size:
            raise TamperedError(f"the head in {folder} is not for the records in this bundle")
        anchored.append(Anchored(key, proof.note, head, files))
    return anchored


class DisclosedLog:
    """The store's whole log, from `seal --with-log`. `heads` is every head that it has of this session."""

    def __init__(self, members: dict[str, bytes], signer: Key, handovers: list[Handover], last: Head) -> None:
        self.heads: list[Head] = []
        self.checkpoint: Checkpoint | None = None
        self._entries, self._session = 0, last.session
        folders = list(_folders(members, "log/").values())
        if not folders:
            return
        # A log that `repair` wrote off is not carried. The verdict names that as a blind spot.
        joins = handovers[max((n + 1 for n, each in enumerate(handovers) if not each.checkpoint), default=0) :]
        if len(folders) != len(joins) + 1:
            raise TamperedError("it does not hold one log for each key that the store has had")
        proofs = [content for name, content in members.items() if name.endswith(".tlog-proof")]
        carried = {Checkpoint.parse(TlogProof.parse(proof).note.text) for proof in proofs}
        for files, handover in zip(folders, [*joins, None]):
            key = handover.old if handover else signer
            note = Note.parse(files.pop("checkpoint", b""))
            if key is None or (handover and handover.checkpoint != note.text):
                raise TamperedError("an earlier log in it is not the one that was handed over")
            self.checkpoint = Checkpoint.open(note, key)
            self._read_leaves(b"".join(files.values()), self.checkpoint, {c for c in carried if c.origin == key.name})
            if handover and last.session.hex() in handover.lost:
                self.heads = [head for head in self.heads if head.size <= handover.lost[last.session.hex()]]
        if any(before.new != after.old for before, after in zip(joins, joins[1:])) or (
            joins and joins[-1].new != signer
        ):
            raise TamperedError("its handovers do not join its logs")
        if longer := [head.size for head in self.heads if head.size > last.size]:
            raise TamperedError(f"the log signed {max(longer):,} records of this session, and it holds {last.size:,}")
        if last not in self.heads:
            raise TamperedError("the log does not hold the bundle's last head")

    def _read_leaves(self, data: bytes, checkpoint: Checkpoint, carried: set[Checkpoint]) -> None:
        if len(data) != checkpoint.size * HEAD_BYTES:
            raise TamperedError("the log does not have as many heads as its checkpoint signed")
        signed = {checkpoint, *carried}
        sizes, tree, wanted = {each.size for each in signed}, Tree(), self._session.hex().encode()
        found = {Checkpoint(checkpoint.origin, 0, tree.root())}
        for at in range(0, len(data), HEAD_BYTES):
            entry = data[at : at + HEAD_BYTES]
            tree.append(leaf_hash(entry))
            if tree.size in sizes:
                found.add(Checkpoint(checkpoint.origin, tree.size, tree.root()))
            if wanted in entry and (head := Head.parse(entry)).session == self._session:
                self.heads.append(head)
        if checkpoint not in found:
            raise TamperedError("the log's heads are not the ones that its checkpoint signed")
        if signed - found:
            raise TamperedError("the log does not extend a checkpoint of it that the bundle carries")
        self._entries += checkpoint.size

    def finding(self, anchoring: Anchoring) -> str:
        """Once `heads` has been checked against the records."""
        anchored = self.checkpoint and anchoring.vouches_for(self.checkpoint)
        standing = "which a trusted anchor covers" if anchored else "which rests on the sealer's word alone"
        return f"the log has no other version of the session, and no more, up to head {self._entries:,}, {standing}"
