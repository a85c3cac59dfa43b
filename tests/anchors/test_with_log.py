"""`seal --with-log` excludes another version of the session, or more of it, up to the log's checkpoint."""

import pytest

from keelmark import Recorder, verify
from keelmark.capture.example_agent import record_example
from keelmark.proof.head import HEAD_BYTES
from keelmark.store.heads import add_head
from keelmark.store.log import StoreLog, rotate_key
from support.anchoring import anchor, member, reseal, sealed, signer_of
from support.bundles import members_of
from support.cli import keelmark
from support.ledgers import append


def log_finding(result):
    return next(check.reason for check in result.checks if check.name == "log")


def with_present_log(store, bundle):
    origin = StoreLog(store).current
    present = {"log/1/checkpoint": origin.note.encode(), "log/1/0.heads": b"".join(origin.entries())}
    return verify(reseal(store, bundle, lambda members: members.update(present)))


def test_it_says_whose_word_the_log_rests_on_and_names_no_other_session(store, session, witness, tmp_path):
    other = record_example(store, tmp_path)
    assert "sealer's word alone" in log_finding(verify(sealed(session, with_log=True)))
    keelmark("anchor", "--witness", witness.url)
    keelmark("seal", session.id, "--with-log", "-o", "evidence.zip")
    result = verify("evidence.zip", key=[signer_of(store), str(witness.key)])
    assert result and "up to head 2, which a trusted anchor covers" in log_finding(result)
    assert not any(other.id.encode() in content for _, content in members_of("evidence.zip"))


def test_it_spans_a_change_of_key(store, session):
    rotate_key(store)
    bundle = sealed(session, with_log=True)
    assert "up to head 2" in log_finding(verify(bundle))
    without_first = reseal(
        store, bundle, lambda members: [members.pop(f"log/1/{it}") for it in ("checkpoint", "0.heads")]
    )
    assert "one log for each key" in verify(without_first).failure


def test_later_growth_is_exposed(store, session):
    bundle = sealed(session)
    append(session, "one more")
    add_head(session)
    assert f"the log signed {session.size()} records of this session" in with_present_log(store, bundle).failure


def test_another_version_is_exposed(store, session):
    bundle, log = sealed(session), StoreLog(store)
    log.current.append([log.last_head(session.hash).head._replace(root=bytes(32))], log.current.signer())
    assert "is not what was signed" in with_present_log(store, bundle).failure


@pytest.mark.parametrize(
    ("change", "reason"),
    [(lambda heads: heads[:-HEAD_BYTES], "as many heads"), (lambda heads: heads[::-1], "not the ones")],
)
def test_a_head_cannot_be_left_out_or_changed(change, reason, store, session):
    def edit(members):
        members[name] = change(members[name := member(members, ".heads")])

    assert reason in verify(reseal(store, sealed(session, with_log=True), edit)).failure


def test_a_log_that_drops_what_was_anchored_is_exposed(store, session, witness, tmp_path):
    before = dict(members_of(sealed(session, with_log=True)))
    record_example(store, tmp_path)
    anchor(store, "witness", witness.url)
    older = {name: content for name, content in before.items() if name.startswith("log/")}
    forged = reseal(store, sealed(session, with_log=True), lambda members: members.update(older))
    assert "does not extend a checkpoint of it that the bundle carries" in verify(forged).failure


def test_the_log_must_extend_the_checkpoint_that_proves_the_head(store, session):
    older = {name: content for name, content in members_of(sealed(session, with_log=True)) if name.startswith("log/")}
    with Recorder().session("another"):
        pass
    forged = reseal(store, sealed(session, with_log=True), lambda members: members.update(older))
    assert "does not extend a checkpoint of it that the bundle carries" in verify(forged).failure
