import base64
import json
import random
import subprocess
import threading
import zipfile
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import pytest

import keelmark as api
from keelmark.catalogue.search import Filters, search
from keelmark.export import bundle
from keelmark.export.bundle import seal
from keelmark.export.withholding import Withholding
from keelmark.masking.decoding import strings_in
from keelmark.masking.settings import settings_path
from keelmark.proof.line import build_stamp, encode_payload
from keelmark.proof.record import withhold
from keelmark.session import InBundle, InStore, read
from keelmark.store.heads import add_head
from keelmark.store.secrets.copies import CopyCoverage, MaskedCopies
from keelmark.store.store import now
from support.cli import keelmark, keelmark_json
from support.ledgers import append, check, records
from support.outside import tool
from support.planted import ALNUM, Agent, bundle_bytes, noise, private_key, private_key_lines, token

OUT = Path("out.zip")
PASSWORD = noise(18) + "/+&é"


@pytest.fixture
def session(store):
    agent = Agent(store).prompt("Deploy the shop for jo@example.test")
    agent.call("cat .env", f"DEBUG=1\nGITHUB_TOKEN={token()}\nDB_PASSWORD={PASSWORD}\n").end_turn()
    agent.call("cat id_rsa", private_key()).call(f"curl https://x.test/?q={quote(PASSWORD, safe='')}", "ok")
    return agent.call("ls", "cart.py").finish()


def test_a_session_that_read_secrets_is_sealed_without_them_and_keeps_d2(session):
    printed = keelmark("seal", session.id, "-o", OUT).stdout
    assert "1 github-token" in printed and "1 password" in printed and "later statement" not in printed
    verdict = keelmark("verify", OUT).stdout
    assert "D2 complete" in verdict and "signed together with the originals" in verdict
    everything = printed + verdict + bundle_bytes(OUT).decode()
    for target in (session.id, OUT):
        shown = keelmark("show", target, "--full").stdout + keelmark("show", target, "--json").stdout
        assert f"GITHUB_TOKEN={'*' * 40}" in shown and "cart.py" in shown
        everything += shown
    assert not any(secret in everything for secret in (token(), PASSWORD[:18], *private_key_lines()))
    assert token() in keelmark("show", session.id, "--include-secrets", "--full").stdout


def test_the_one_file_verifier_reads_masked_copies_on_python_3_9(session):
    sealed = seal(session, OUT)
    zipfile.ZipFile(OUT).extract("verify.py")
    command = [tool("python3.9/env/bin/python"), "-I", "-S", "verify.py", OUT, "--json", "--key", str(sealed.signer)]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["grade"] == "D2" and len(result["masked"]) == sealed.masked_records > 0


def test_secrets_are_included_on_request_and_still_masked_on_screen(session):
    keelmark("seal", session.id, "-o", OUT, "--include-secrets")
    result = api.verify(OUT)
    assert token().encode() in bundle_bytes(OUT) and (result.grade, result.withheld) == ("D2", {})
    assert token() not in keelmark("show", OUT, "--json").stdout


def test_a_chosen_value_is_a_later_statement_and_leaves_later_bundles_alone(session):
    printed = keelmark(
        "seal", session.id, "-o", OUT, "--mask", "jo@example.test", "--mask", "DEBUG", "--mask", "absent"
    )
    assert "2 chosen" in printed.stdout and "1 value given with --mask did not occur" in printed.stdout
    assert b"jo@example" not in bundle_bytes(OUT) and token().encode() not in bundle_bytes(OUT)
    result = api.verify(OUT)
    assert (result.verdict, result.grade, result.gaps, len(result.statements)) == ("verified", "D1", [], 4)
    assert "only the owner's later statement" in keelmark("verify", OUT).stdout
    assert "[the owner's later statement] Deploy the shop for ****" in keelmark("show", OUT).stdout
    size = session.size()
    seal(session, OUT, mask=["jo@example.test", "DEBUG"])
    assert session.size() == size
    seal(session, OUT)
    assert api.verify(OUT).grade == "D2" and b"jo@example.test" in bundle_bytes(OUT)


def test_an_excerpt_shows_only_its_records_and_masks_them(session):
    event = next(each for each in read(InStore(session)).events if "DEBUG" in str(each.data))
    report = keelmark_json("seal", session.id, "-o", OUT, "--only", ",".join(map(str, event.records)))
    content, result = bundle_bytes(OUT), api.verify(OUT)
    assert b"DEBUG=1" in content and not any(text in content for text in (b"cart.py", b"Deploy", token().encode()))
    assert (result.verdict, result.grade, result.gaps) == ("verified", "D1", [])
    assert sorted(result.masked) == sorted(event.records) and "excerpt" in report["withheld"]
    assert "must name records from 0 to" in keelmark("seal", session.id, "--only", "900", status=2).stderr
    assert "neither a record number" in keelmark("seal", session.id, "--only", "7-3", status=2).stderr


def test_withholding_both_sides_of_a_call_loses_d2(session):
    hidden = {each.seq for each in records(session) if b'"call_4"' in each.line}
    seal(session, OUT, only=set(range(session.size())) - hidden)
    result = api.verify(OUT)
    assert (result.grade, set(result.unreadable)) == ("D1", hidden) and "cannot be read" in result.caps[0].reason


def add_copy(session, original):
    appender = session.appender("keelmark")
    stamp = build_stamp(now(), "keelmark", "masked") + b',"copy_of":%d' % original
    return appender.append([appender.entry_of(stamp, records(session)[original].body)]) - 1


@pytest.mark.parametrize(("case", "counts"), [("timely", True), ("late", False), ("second", False)])
def test_only_the_first_copy_under_the_originals_first_head_counts(store, monkeypatch, case, counts):
    agent = Agent(store).call("ls", "cart.py")
    if case == "late":
        add_head(agent.session)
    copy = [add_copy(agent.session, 2) for _ in range(1 + (case == "second"))][-1]
    session = agent.finish()
    monkeypatch.setattr(bundle, "_already_signed", lambda *_: None)
    monkeypatch.setattr(
        bundle, "cover_session", lambda *_, **__: CopyCoverage(session.size(), {2: copy}, set(), {}, None)
    )
    # A sealer who wants the copy to count offers every head.
    monkeypatch.setattr(Withholding, "first_heads", lambda _, heads: (list(heads), 0))
    seal(session, OUT)
    result = api.verify(OUT)
    assert (result.grade, result.masked, result.statements) == (("D2", [2], []) if counts else ("D1", [], [2]))


def test_a_copy_does_not_count_without_the_head_that_first_signed_its_original(session, monkeypatch):
    monkeypatch.setattr(Withholding, "first_heads", lambda *_: ([], 0))
    seal(session, OUT)
    assert api.verify(OUT).grade == "D1" and api.verify(OUT).statements


def test_copies_still_count_after_the_key_has_changed(session):
    keelmark("keys", "rotate", stdin="y\n")
    seal(session, OUT)
    assert api.verify(OUT).grade == "D2"


@pytest.mark.parametrize("stated", [{}, "too much"])
def test_withholding_that_the_manifest_does_not_state_is_tampering(session, monkeypatch, stated):
    true = Withholding.by_reason
    extra = {"excerpt": bundle.Seqs([(0, 10**14)])}
    monkeypatch.setattr(Withholding, "by_reason", lambda self: true(self) | extra if stated else {})
    seal(session, OUT)
    result = api.verify(OUT)
    assert result.verdict == "tampered" and "not what the signed manifest states" in result.failure


@pytest.mark.parametrize("erasure", [None, "unsigned", "other record", "other reason"])
def test_withholding_in_a_store_needs_a_signed_erasure_of_that_record(store, erasure):
    session = store.session("s")
    append(session, "a", "b", "c")
    if erasure:
        fields = {"reason": "expired" if erasure == "other reason" else "erased"}
        append(
            session, fields | {"records": "0" if erasure == "other record" else "1"}, source="keelmark", kind="erasure"
        )
    if erasure != "unsigned":
        add_head(session)
    lines = list(session.lines())
    lines[1] = withhold(lines[1], "erased")
    (session.folder / "ledger.jsonl").write_bytes(b"".join(lines))
    result = check(session)
    assert (result.verdict, result.bad_record) == ("tampered", 1) and "no signed erasure" in result.failure
    assert "no signed erasure" in keelmark("show", "s", status=1).stderr
    if erasure != "unsigned":
        assert "no signed erasure" in keelmark("seal", "s", status=1).stderr


def in_base64(secret, chance, encode=base64.b64encode):
    return encode(chance.randbytes(chance.randrange(90)) + secret.encode() + chance.randbytes(9)).decode()


ENCODINGS = [
    lambda secret, _: secret,
    lambda secret, _: json.dumps({"a": secret}),
    lambda secret, _: json.dumps(json.dumps([secret], ensure_ascii=False)),
    lambda secret, _: quote(secret, safe=""),
    lambda secret, _: secret.encode().hex(),
    in_base64,
    lambda secret, chance: in_base64(secret, chance, base64.urlsafe_b64encode),
    lambda secret, chance: in_base64(secret, chance, base64.encodebytes),
]


def traces_of(secret):
    """Every stretch of 10 characters, as it is and in hex and base64."""
    data = secret.encode()
    forms = [secret] + [base64.b64encode(bytes(n) + data).decode()[4:-4] for n in range(3)]
    stretches = {form[at : at + 10] for form in forms for at in range(len(form) - 9)}
    return stretches | {data[at : at + 10].hex() for at in range(len(data) - 9)}


def all_output(session):
    sealed = seal(session, OUT)
    assert api.verify(OUT).verdict == "verified" and sealed.masked
    output = bundle_bytes(OUT).decode() + repr(search(session.store, "", Filters()))
    for reading in (read(InStore(session)), read(InBundle(str(OUT)))):
        output += json.dumps([event.to_json() for event in reading.events])
        output += "".join(record.line.decode() for record in reading.records())
    return output


@pytest.mark.parametrize("seed", range(12))
def test_a_planted_secret_is_in_no_output_wherever_and_however_it_recurs(store, monkeypatch, seed):
    monkeypatch.setattr("keelmark.store.secrets.copies.MIN_REMEMBERED_BYTES", seed % 2 * 10**9)
    chance = random.Random(seed)
    secret = "k9" + noise(14, seed) + noise(12, seed, ALNUM + '/+=&%é"\\ ') + "7z"
    texts = [noise(chance.randrange(30), n) + each(secret, chance) + " end" for n, each in enumerate(ENCODINGS)]
    texts.append(json.dumps({"password": secret}))
    chance.shuffle(texts)
    agent = Agent(store)
    for text in texts:
        chance.choice([agent.prompt, agent.end_turn, lambda x: agent.call(x, "ok"), lambda x: agent.call("ls", x)])(
            text
        )
    output = all_output(agent.finish())
    assert [trace for trace in traces_of(secret) if trace in output] == []
    assert api.verify(OUT).gaps == []


CHUNKS = {
    "chat": lambda piece: {"choices": [{"index": 0, "delta": {"content": piece}}]},
    "arguments": lambda piece: {
        "choices": [{"delta": {"tool_calls": [{"index": 1, "function": {"arguments": piece}}]}}]
    },
    "responses": lambda piece: {"type": "response.output_text.delta", "output_index": 0, "delta": piece},
    "anthropic": lambda piece: {"index": 0, "delta": {"type": "input_json_delta", "partial_json": piece}},
}


@pytest.mark.parametrize("shape", CHUNKS)
def test_a_secret_is_masked_across_stream_chunks_wherever_they_are_cut(store, shape):
    session, chance, secret = store.session("s"), random.Random(shape), token(5).replace("ghp", "ghs")
    text = f'{{"note": "use\\n{secret} now"}}'
    for cuts in [[cut] for cut in range(1, len(text))] + [chance.sample(range(len(text)), 25) for _ in range(20)]:
        edges = [0, *sorted(cuts), len(text)]
        pieces = [text[start:end] for start, end in pairwise(edges)]
        append(session, "".join(f"data: {json.dumps(CHUNKS[shape](piece))}\n\n" for piece in pieces).encode())
    seal(session, OUT)
    for record in InBundle(str(OUT)).open().records(include_secrets=True):
        record.parse_body()
        chunks = [json.loads(chunk[6:]) for chunk in record.payload().decode().split("\n\n")[:-1]]
        joined = "".join([*strings_in(chunk)][-1] for chunk in chunks)
        assert joined == text.replace(secret, "*" * 40)


def test_a_secret_is_masked_in_binary_content_and_across_the_chunks_of_a_file(store):
    session, data = store.session("s"), b"\xff\xfe log " + token().encode() + b" end"
    appender = session.appender("test")
    for cut in range(1, len(data)):
        for offset, piece in ((0, data[:cut]), (cut, data[cut:])):
            meta = json.dumps({"file": f"f{cut}", "offset": offset}).encode()
            appender.append([appender.entry("file", encode_payload(piece)[0], meta)], durable=False)
    seal(session, OUT)
    pieces = []
    for record in InBundle(str(OUT)).open().records(include_secrets=True):
        record.parse_body()
        pieces += [record.payload()] * (record.copy_of is None)
    assert b"".join(pieces) == data.replace(token().encode(), b"*" * 40) * (len(data) - 1)


def test_every_copy_is_timely_beside_a_writer_that_never_stops_writing_secrets(store):
    session, stop = store.session("s"), threading.Event()
    append(session, "first")

    def write():
        for number in range(3000):
            append(session, {"token": token(number % 5)})
            if stop.is_set():
                return

    writer = threading.Thread(target=write)
    writer.start()
    for _ in range(5):
        add_head(session)
    stop.set()
    writer.join()
    seal(session, OUT)
    result = api.verify(OUT)
    assert result.masked and not result.statements and b"ghp_" not in bundle_bytes(OUT)


def test_ending_a_turn_reads_only_the_turn_and_remembers_earlier_secrets(store, monkeypatch):
    agent = Agent(store).call("cat .env", f"DB_PASSWORD={PASSWORD}").call("cat big", "words " * 50_000).end_turn()
    signed, starts, lines = agent.session.size(), [], type(agent.session).lines
    agent.call(f"echo {PASSWORD}", "ok")
    with monkeypatch.context() as patch:
        patch.setattr("keelmark.store.secrets.copies._lines", lambda s, n, _: starts.append(n) or lines(s, n))
        agent.end_turn()
    assert set(starts) == {signed}
    seal(agent.finish(), OUT)
    assert api.verify(OUT).grade == "D2" and PASSWORD[:18].encode() not in bundle_bytes(OUT)


@pytest.mark.parametrize("mask", [[], ["words"]])
@pytest.mark.parametrize("moment", ["before the survey", "among the copies"])
def test_a_secret_that_is_given_away_during_sealing_is_masked_in_earlier_records(store, monkeypatch, mask, moment):
    session, late = store.session("s"), [f"DB_PASSWORD={PASSWORD}"]
    append(session, f"try {PASSWORD}", "words " * 10_000)
    add_head(session)

    def write_first(work, text):
        def run(*arguments, **options):
            if text:
                append(session, text.pop())
            return work(*arguments, **options)

        return run

    monkeypatch.setattr(bundle, "add_head", lambda _: None)
    if moment == "before the survey":
        monkeypatch.setattr(bundle, "cover_session", write_first(bundle.cover_session, late))
        monkeypatch.setattr(bundle, "cover_if_complete", write_first(bundle.cover_if_complete, late))
    else:
        append(session, token())
        monkeypatch.setattr(MaskedCopies, "append_missing", write_first(MaskedCopies.append_missing, late))
    seal(session, OUT, mask=mask)
    assert b"DB_PASSWORD" in bundle_bytes(OUT) and PASSWORD[:18].encode() not in bundle_bytes(OUT)
    assert api.verify(OUT).intact


def test_a_rule_added_later_applies_and_a_broken_one_does_not_stop_the_signing(store):
    settings_path().parent.mkdir(parents=True)
    settings_path().write_text("[rules]\nbadge = '('")
    session = Agent(store).call("cat big", f"B-123456 {token()} " + "words " * 50_000).finish()
    assert check(session).grade == "D2" and "the rule `badge`" in keelmark("seal", session.id, status=2).stderr
    settings_path().write_text("[rules]\nbadge = 'B-[0-9]{6}'")
    assert seal(session, OUT).masked == {"badge": 1, "github-token": 1} and b"B-123456" not in bundle_bytes(OUT)


def test_a_gap_that_quotes_a_secret_is_masked_in_the_verdict(store):
    appender = store.session("s").appender("sdk")
    appender.append([appender.entry("gap", encode_payload(f"refused {token()}".encode())[0], b'{"gap":"error"}')])
    keelmark("sync")
    for printed in (keelmark("verify", "s").stdout, keelmark("verify", "--all", "--json").stdout):
        assert f"refused {'*' * 40}" in printed
