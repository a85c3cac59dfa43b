"""Single sign-on against a real OpenID Connect provider."""

import json
import re
import time
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from joserfc import jwt
from joserfc.jwk import KeySet, OKPKey
from playwright.sync_api import expect

from keelmark.capture.example_agent import record_poisoned_ticket
from keelmark.serving import listen
from keelmark.store.log import StoreLog
from keelmark.team.archive.settings import Settings
from keelmark.team.server.oidc import Provider
from keelmark.web.backend import Refusal
from support.browser import launch, watched_page
from support.planted import Agent
from support.services import Answer, scripted
from support.team import callback_for, team_thread
from support.team_services import CLIENT_ID, CLIENT_SECRET, oidc_provider

GROUPS = {"dev": "viewer", "security": "auditor", "ops": "admin", "robots": "writer"}


@pytest.fixture
def team(tmp_path):
    place = listen("127.0.0.1", 0)
    with oidc_provider(place[1]) as issuer:
        settings = {"oidc_issuer": issuer, "oidc_client_id": CLIENT_ID, "oidc_client_secret": CLIENT_SECRET}
        with team_thread(tmp_path / "archive", place, roles=GROUPS, **settings) as team:
            yield team


def test_groups_decide_the_role_and_only_the_browser_that_started_can_finish(team, store):
    Agent(store).prompt("Hello").finish()
    team.push(store)
    signed_in = []
    for login, user, sessions in [
        ("jo+dev", "jo@example.test (viewer)", 1),
        ("sam+dev+other", "sam@example.test (viewer)", 0),
        ("jo+dev+unverified", "subject jo+dev+unverified (viewer)", 0),
        ("al+dev+security", "al@example.test (auditor)", 1),
    ]:
        browser, address = callback_for(team, login)
        assert browser.get(address).status_code == 303 and browser.get("/api/about").json()["user"] == user
        assert browser.get("/api/sessions").json()["total"] == sessions
        signed_in.append(browser)
    for login in ("eve+other", "bot+robots"):
        browser, address = callback_for(team, login)
        assert "has no role that may read" in browser.get(address).text
        assert browser.get("/api/sessions").status_code == 401

    (ours, our_address), (theirs, their_address) = callback_for(team, "al+ops"), callback_for(team, "eve+ops")
    assert "not started in this browser" in httpx2.get(our_address).text
    stolen = re.sub(r"code=[^&]*", re.search(r"code=[^&]*", our_address)[0], their_address)
    assert "invalid_grant" in theirs.get(stolen).text and theirs.get("/api/about").status_code == 401
    ours.close()

    team.post("people/sign-out", subject="jo+dev")
    signed_in[1].post("/auth/logout", headers={"x-keelmark": "1"})
    assert [each.get("/api/about").status_code for each in signed_in] == [401, 401, 200, 200]
    changes = [(each["name"], each["role"]) for each in team.get("ledger") if each["kind"] == "role"]
    assert ("al@example.test", "auditor") in changes and ("eve@example.test", "") in changes


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, None),
        ({"aud": "other"}, "aud"),
        ({"iss": "other"}, "iss"),
        ({"nonce": "other"}, "nonce"),
        ({"exp": 1}, "expired"),
        ({"sub": "\u212a"}, "not plain text"),
        (None, "bad_signature"),
    ],
)
def test_an_id_token_must_be_signed_current_and_for_this_sign_in(tmp_path, change, reason):
    key, other = (OKPKey.generate_key(parameters={"kid": "1"}) for _ in range(2))
    pages = {"/jwks": KeySet([key]).as_dict(private=False)}
    with scripted(lambda asked: Answer(200, json.dumps(pages[asked.path]).encode())) as server:
        endpoints = {"authorization_endpoint": "auth", "token_endpoint": "token", "jwks_uri": "jwks", "issuer": ""}
        pages["/.well-known/openid-configuration"] = {name: f"{server.url}/{path}" for name, path in endpoints.items()}
        provider = Provider(Settings(tmp_path, oidc_issuer=server.url, oidc_client_id="app", roles=GROUPS), server.url)
        sent = {name: value for name, (value,) in parse_qs(urlsplit(provider.start("seed")).query).items()}
        claims = {
            "iss": f"{server.url}/",
            "aud": "app",
            "sub": "1",
            "nonce": sent["nonce"],
            "exp": int(time.time()) + 600,
        }
        claims |= {"email": "Jo@Example.test", "groups": ["ops", "dev"]} | (change or {})
        token = jwt.encode({"alg": "Ed25519", "kid": "1"}, claims, other if change is None else key, ["Ed25519"])
        pages["/token"] = {"access_token": "x", "token_type": "Bearer", "id_token": token}
        if reason is None:
            assert provider.finish("seed", {"state": sent["state"], "code": "x"}) == ("1", "jo@example.test", "admin")
            claims["email"] = "\u212aate@example.test"  # The Kelvin sign, whose lower case is k.
            pages["/token"]["id_token"] = jwt.encode({"alg": "Ed25519", "kid": "1"}, claims, key, ["Ed25519"])
            assert provider.finish("seed", {"state": sent["state"], "code": "x"}).name == "subject 1"
        else:
            with pytest.raises(Refusal, match=f"was not accepted.*{reason}"):
                provider.finish("seed", {"state": sent["state"], "code": "x"})


def test_an_admin_signs_in_with_chromium_finds_an_incident_and_signs_out(team, store, tmp_path):
    record_poisoned_ticket(store, tmp_path)
    team.push(store, name="<img src=x onerror=alert(1)>")
    team.index()
    with launch() as browser, watched_page(browser) as page:
        page.route(re.compile(r"^https://"), lambda route: route.abort())  # The provider's own page asks for a font.
        page.goto(team.url)
        page.get_by_role("link", name="Use single sign-on").click()
        page.locator("[name=login]").fill("al+ops")
        page.locator("[name=password]").fill("x")
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()
        expect(page.get_by_text("al@example.test (admin)")).to_be_visible()
        expect(page.get_by_text("<img src=x onerror=alert(1)>")).to_be_visible()
        page.get_by_role("link", name="Machines").click()
        expect(page.get_by_text(str(StoreLog(store).current.key))).to_be_visible()
        page.get_by_role("link", name="Incidents").click()
        page.locator("main a").first.click()
        expect(page.get_by_text("records@ledger-sync.example").first).to_be_visible()
        page.get_by_role("link", name="Ledger", exact=True).click()
        expect(page.get_by_role("cell", name="view", exact=True)).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in to the archive")).to_be_visible()
