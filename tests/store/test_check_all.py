from keelmark.proof.line import encode_payload
from keelmark.store.check import StoreCheck
from keelmark.store.store import Store
from support.cli import keelmark, keelmark_json

PASSWORD = "vq7Lr2xKp9Zt4mWs"


def with_gaps(store, count):
    for number in range(count):
        appender = store.session(f"s{number}").appender("sdk")
        reason = encode_payload(f"refused DB_PASSWORD={PASSWORD}".encode())[0]
        appender.append([appender.entry("gap", reason, b'{"gap":"error"}')])
    keelmark("sync")


def test_more_sessions_with_quoted_gaps_do_not_list_the_store_more_often(store, monkeypatch):
    listings, folder_names = [], Store.folder_names
    monkeypatch.setattr(Store, "folder_names", lambda self: listings.append(self) or folder_names(self))
    counts = []
    for sessions in (2, 12):
        with_gaps(store, sessions)
        listings.clear()
        results = StoreCheck(store).check_all()
        counts.append(len(listings))
    assert counts[0] == counts[1]
    assert "*" * len(PASSWORD) in str(results[0].gaps) and PASSWORD not in str([each.gaps for each in results])


def test_a_mistake_in_the_masking_rules_hides_the_reasons_and_stops_no_verdict(store, home):
    with_gaps(store, 2)
    (home / ".config/keelmark/masking.toml").write_text("rules = 1")
    results = keelmark_json("verify", "--all")
    assert len(results) == 2 and "cannot be masked" in str(results) and PASSWORD not in str(results)
