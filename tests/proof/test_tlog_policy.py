import pytest

from keelmark.proof.errors import UnreadableError
from keelmark.proof.note import Key, Note
from keelmark.proof.policy import Policy
from keelmark.store.origin import Signer
from support.outside import shared

KEY = Signer(bytes(32)).key


def test_a_file_as_people_save_it():
    text = f"\ufeff# ours\r\n\r\n  log\t{KEY}  https://example.test\r\nquorum none"
    assert Policy.parse(text.encode(), "policy").logs == [KEY]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"log {KEY}", "no quorum line"),
        (f"log {KEY}\nlog {KEY}\nquorum none", "line 2: the same public key is listed twice"),
        ("quorum none\nquorum none", "only one quorum"),
        ("quorum board", "board is not defined"),
        (f"witness w {KEY}", "needs a key of type 0x04"),
        ("log nonsense", "line 1: a key must look like"),
        ("trust everyone", "expected 'log VKEY'"),
    ],
)
def test_a_bad_policy_names_its_fault(text, reason):
    with pytest.raises(UnreadableError, match=reason):
        Policy.parse(text.encode(), "policy")


@pytest.mark.parametrize(("count", "met"), [("any", True), ("2", True), ("3", False), ("all", False)])
def test_a_quorum_of_real_cosignatures(count, met):
    note = Note.parse(shared("vectors/signed-notes/ct-ed25519-cosigned.note").read_bytes())
    signed = [
        "remora.n621.de+da77ade7+BOvN63jn/bLvkieywe8R6UYAtVtNbZpXh34x7onlmtw2",
        "witness.stagemole.eu+67f7aea0+BEqSG3yu9YrmcM3BHvQYTxwFj3uSWakQepafafpUqklv",
    ]
    lines = [f"witness {name} {key}" for name, key in zip("abc", [*signed, Key("absent", 4, KEY.public)])]
    policy = Policy.parse("\n".join([*lines, f"group some {count} a b c", "quorum some"]).encode(), "policy")
    assert policy.quorum_met_by(filter(note.signature_by, policy.witnesses.values())) is met
