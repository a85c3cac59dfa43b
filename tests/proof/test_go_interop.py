import subprocess
from pathlib import Path

from keelmark.proof.spelling import to_base64
from keelmark.store.heads import add_head
from keelmark.store.log import StoreLog
from support.ledgers import append
from support.outside import tool


def test_go_accepts_our_checkpoints_and_proofs(store, tmp_path):
    checker = tmp_path / "checker"
    subprocess.run([tool("go/bin/go"), "build", "-o", checker, Path(__file__).parent / "go/main.go"], check=True)
    checkpoints = []
    for number in range(13):
        append(store.session(f"s{number}"), "hello")
        add_head(store.session(f"s{number}"))
        checkpoints.append(StoreLog(store).current.note.encode())

    def go_says(number, head_of):
        head, origin, position = StoreLog(store).last_head(store.session(f"s{number}").hash)
        with origin.prover() as prover:
            path = map(to_base64, prover.consistency(number + 1, 13))
        entry = StoreLog(store).last_head(store.session(f"s{head_of}").hash).head.encode()
        arguments = [str(origin.key), entry, origin.prove(position, head).encode(), checkpoints[number], *path]
        return subprocess.run([checker, *arguments], capture_output=True, text=True).stdout

    assert [go_says(number, number) for number in range(13)] == [f"ok {n} {n + 1} 13\n" for n in range(13)]
    assert go_says(3, 4) == "invalid transparency proof\n"
