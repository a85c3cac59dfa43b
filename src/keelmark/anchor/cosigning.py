"""The client's side of C2SP tlog-witness. It works with any witness, and asks ours for a receipt too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keelmark.anchor.protocol import LOG_KEY_HEADER, RECEIPT_HEADER, SIZE_TYPE, log_key_of, origin_hash
from keelmark.anchor.services import Service
from keelmark.anchor.timestamping import check_plausible
from keelmark.anchor.transport import WITNESS_REQUEST, Transport
from keelmark.folders import state_path
from keelmark.outbound import Reply, UnavailableError
from keelmark.proof.checkpoint import Checkpoint, TlogProof
from keelmark.proof.errors import TamperedError
from keelmark.proof.note import COSIGNER_KEY, Key, Note, cosigned_at
from keelmark.proof.spelling import parse_base64, parse_count, to_base64
from keelmark.store.layout import make_folders, write_file

SIZE_ATTEMPTS = 3
_COSIGNATURE_BYTES = 72


class UnknownLogError(UnavailableError):
    """The witness's operator has not added this log."""


class OwnCheckpoint(NamedTuple):
    """What is to be cosigned. `proof` gives the consistency proof from an earlier size."""

    key: Key
    note: Note
    proof: Callable[[int], list[bytes]]


class Cosignature(NamedTuple):
    """Without a `witness`, its key is not known here, and so the signature is unchecked."""

    note: Note
    seconds: int
    witness: Key | None
    receipt: TlogProof | None


def witness_key(transport: Transport, service: Service) -> Key | None:
    """Returns the key that the user gave, or else the first that a keelmark witness at this address showed here.

    It serves to check that witness's answers, and is not trust.
    """
    pin = Path(state_path("addresses", f"{service.tag}.vkey"))
    pinned = _cosigner_key(pin.read_bytes()) if pin.exists() else None
    key = service.witness_key() or pinned
    if transport.dry_run:
        return key
    if key is None:
        reply = transport.get(service.at("vkey"))
        if reply.status >= 500 or reply.status == 429:
            raise reply.unexpected()
        key = _cosigner_key(reply.body) if reply.status == 200 else None
    if key and key != pinned and not service.key:
        make_folders(str(pin.parent))
        write_file(str(pin), f"{key}\n".encode())
    return key


def _cosigner_key(data: bytes) -> Key | None:
    with suppress(TamperedError):
        key = Key.parse(data.decode(errors="replace").strip())
        return key if key.algorithm == COSIGNER_KEY else None
    return None


def latest_cosigned(transport: Transport, service: Service, origin: str) -> Note | None:
    """Returns what the witness says that it last cosigned for an origin. No signature has been checked."""
    reply = transport.get(service.at(f"{origin_hash(origin)}/checkpoint"))
    if reply.status == 404:
        return None
    if reply.status != 200:
        raise reply.unexpected()
    try:
        note = Note.parse(reply.body)
        Checkpoint.parse(note.text)
    except TamperedError as error:
        raise TamperedError(f"its answer is not a checkpoint: {error}") from None
    return note


def request_cosignature(
    transport: Transport, service: Service, own: OwnCheckpoint, old_size: int, trusted: Sequence[Key] = ()
) -> Cosignature:
    """`old_size` is what this witness is known to have cosigned. Unless the service has a key, `trusted` are tried."""
    pinned = witness_key(transport, service)
    reply = _submit(transport, service, own, old_size)
    try:
        lines = Note.parse(own.note.text.encode() + b"\n" + reply.body)
    except TamperedError as error:
        raise TamperedError(f"its answer is not a cosignature: {error}") from None
    witness = next((key for key in ([pinned] if pinned else trusted) if lines.signature_by(key)), None)
    if pinned and not witness:
        raise TamperedError(f"it did not sign with its key {pinned}. If it has a new one, give that with --witness-key")
    shaped = {line: each for line, each in lines.signatures.items() if len(each) == _COSIGNATURE_BYTES}
    kept = lines.only(witness).signatures if witness else dict(list(shaped.items())[:4])
    if not kept or kept.keys() & own.note.signatures.keys():
        raise TamperedError("its answer holds no Ed25519 cosignature")
    seconds = max(map(cosigned_at, kept.values()))
    check_plausible(seconds)
    note, receipt = Note(own.note.text, {**own.note.signatures, **kept}), None
    if witness and RECEIPT_HEADER in reply.headers:
        try:
            receipt = TlogProof.parse(parse_base64(reply.headers[RECEIPT_HEADER], "it"))
            receipt.check(note.encode(), log_key_of(witness))
        except TamperedError as error:
            raise TamperedError(f"its receipt does not show the cosignature in its log: {error}") from None
    return Cosignature(note, seconds, witness, receipt)


def _submit(transport: Transport, service: Service, own: OwnCheckpoint, known_size: int) -> Reply:
    size, old_size = Checkpoint.parse(own.note.text).size, known_size
    headers = {LOG_KEY_HEADER: str(own.key)} | ({"authorization": f"Bearer {service.token}"} if service.token else {})
    for _ in range(SIZE_ATTEMPTS):
        front = "".join(f"{line}\n" for line in (f"old {old_size}", *map(to_base64, own.proof(old_size)), ""))
        reply = transport.post(
            service.at("add-checkpoint"), WITNESS_REQUEST, front.encode() + own.note.encode(), headers
        )
        if reply.status == 200:
            return reply
        if reply.status != 409 or not reply.headers.get("content-type", "").startswith(SIZE_TYPE):
            break
        theirs = parse_count(reply.body.decode(errors="replace").removesuffix("\n"), "the size that it states")
        if theirs > size:
            raise TamperedError(
                f"it has cosigned {theirs:,} heads of this log, which has {size:,}: the log was rolled back"
            )
        if theirs < known_size:
            raise TamperedError(
                f"it cosigned {known_size:,} heads of this log, and now admits to {theirs:,}: it was rolled back"
            )
        if theirs == old_size:  # How version 1.0.0 of the protocol refuses another root of the same size.
            break
        old_size = theirs
    else:
        raise UnavailableError("the size that it states keeps changing")
    if reply.status in (409, 422):
        raise TamperedError("it refuses the checkpoint as a fork: the log was rewritten after it last cosigned")
    if reply.status == 404:
        raise UnknownLogError(f"it does not know this log. Check the address, or ask its operator to add {own.key}")
    if reply.status == 401:
        raise UnavailableError(
            "it needs a valid token to enrol this log; get one from its operator, for --witness-token"
        )
    raise reply.unexpected()
