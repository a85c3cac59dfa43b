import json

import pytest

from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import TamperedError
from keelmark.proof.note import Key, Note, cosigned_at
from keelmark.store.origin import Signer
from support.outside import shared

ML_DSA = 6
SIGNER = Signer(bytes(32))
NOTE = SIGNER.sign(Checkpoint(SIGNER.key.name, 7, bytes(32)).text()).encode()


def test_real_notes_verify_and_fail_once_edited():
    folder = shared("vectors/signed-notes")
    for case in json.loads((folder / "index.json").read_text()):
        data = (folder / case["file"]).read_bytes()
        note, edited = Note.parse(data), Note.parse(b"x" + data)
        assert note.encode() == data
        for expected in case["verified"]:
            if expected["type"] == ML_DSA:
                with pytest.raises(TamperedError, match="not supported"):
                    Key.parse(expected["vkey"])
                continue
            key = Key.parse(expected["vkey"])
            signature = note.signature_by(key)
            assert signature and str(key) == expected["vkey"]
            assert "timestamp" not in expected or cosigned_at(signature) == expected["timestamp"]
            with pytest.raises(TamperedError, match="is not valid"):
                edited.require(key)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (NOTE[:-1], "does not end in signature lines"),
        (NOTE.replace(b"\n", b"\r\n"), "control character"),
        (b"\xff" + NOTE, "not UTF-8"),
        (NOTE.replace("\u2014".encode(), b"-"), "malformed signature line"),
        (NOTE + NOTE.partition(b"\n\n")[2], "two signatures by one key"),
        (NOTE + NOTE.partition(b"\n\n")[2] * 100, "more than 100 signatures"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_note_is_refused(data, reason):
    with pytest.raises(TamperedError, match=reason):
        Note.parse(data)


@pytest.mark.parametrize("size", ["07", "+7", "1_0", "-1", "\u0667"])
def test_a_tree_size_has_one_spelling(size):
    with pytest.raises(TamperedError, match="not a plain decimal"):
        Checkpoint.parse(f"log\n{size}\n{'A' * 43}=\n")


def test_a_checkpoint_must_be_the_keys_own():
    assert Checkpoint.open(Note.parse(NOTE), SIGNER.key).size == 7
    with pytest.raises(TamperedError, match="no signature by"):
        Checkpoint.open(Note.parse(NOTE), Signer().key)
    with pytest.raises(TamperedError, match="not for the log"):
        Checkpoint.open(SIGNER.sign(Checkpoint("another/log", 7, bytes(32)).text()), SIGNER.key)
