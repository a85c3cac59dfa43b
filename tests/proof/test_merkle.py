import json
from base64 import b64decode

import pytest

from keelmark.proof.errors import TamperedError
from keelmark.proof.merkle import Prover, Tree, check_consistency, check_inclusion, leaf_hash
from support.outside import shared


def vectors(name):
    return json.loads(shared(f"vectors/rfc6962/{name}.json").read_text())


def accepts(check, *arguments):
    try:
        check(*arguments)
    except TamperedError:
        return False
    return True


def root_of(leaves):
    tree = Tree()
    for leaf in leaves:
        tree.append(leaf)
    return tree.root()


LEAVES = [leaf_hash(bytes([n])) for n in range(34)]
PROVER = Prover(lambda level, index: root_of(LEAVES[index << level : (index + 1) << level]))


def test_the_reference_roots():
    tree = vectors("tree")
    leaves = [leaf_hash(bytes.fromhex(leaf)) for leaf in tree["leaves_hex"]]
    assert [root_of(leaves[:size]).hex() for size in range(9)] == tree["roots_hex_by_size"]


def test_the_reference_inclusion_proofs():
    for case in vectors("inclusion"):
        leaf, root, *proof = map(b64decode, [case["leafHash"], case["root"], *(case["proof"] or [])])
        accepted = accepts(check_inclusion, case["leafIdx"], case["treeSize"], leaf, proof, root)
        assert accepted != case["wantErr"], case["name"]


def test_the_reference_consistency_proofs():
    for case in vectors("consistency"):
        old, new, *proof = map(b64decode, [case["root1"], case["root2"], *(case["proof"] or [])])
        accepted = accepts(check_consistency, case["size1"], case["size2"], old, new, proof)
        assert accepted != case["wantErr"], case["name"]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 13, 33])
def test_every_proof_we_make_holds_and_has_one_length(size):
    root = root_of(LEAVES[:size])
    for index in range(size):
        path = PROVER.inclusion(index, size)
        check_inclusion(index, size, LEAVES[index], path, root)
        with pytest.raises(TamperedError, match="does not lead to the root"):
            check_inclusion(index, size, LEAVES[index + 1], path, root)
        with pytest.raises(TamperedError, match="too long"):
            check_inclusion(index, size, LEAVES[index], [*path, root], root)
        if path:
            with pytest.raises(TamperedError, match="too short"):
                check_inclusion(index, size, LEAVES[index], path[:-1], root)
    for old in range(1, size):
        proof, old_root = PROVER.consistency(old, size), root_of(LEAVES[:old])
        check_consistency(old, size, old_root, root, proof)
        with pytest.raises(TamperedError, match="both roots"):
            check_consistency(old, size, root_of(LEAVES[1 : old + 1]), root, proof)
        with pytest.raises(TamperedError, match="too long"):
            check_consistency(old, size, old_root, root, [*proof, root])
        with pytest.raises(TamperedError, match="too short"):
            check_consistency(old, size, old_root, root, proof[:-1])
