"""OpenID Connect: the authorization code flow, with PKCE."""

from __future__ import annotations

import hmac
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import OAuth2Client
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from keelmark.index.search import storable
from keelmark.proof.errors import KeelmarkError
from keelmark.team.archive.settings import Settings
from keelmark.team.push.destination import is_unprotected
from keelmark.team.roles import ROLES
from keelmark.team.upload import digest_of
from keelmark.web.backend import Refusal

CALLBACK_PATH = "/auth/callback"
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA", "Ed25519"]
_TIMEOUT = 15  # Seconds.
_CLOCK_LEEWAY = 120
_MAX_NAME_CHARS = 255


class Identity(NamedTuple):
    subject: str
    name: str  # Their e-mail address, which is what a token's owner is matched with.
    role: str  # Empty if none of their groups has one.


def _derive(seed: str, purpose: str) -> str:
    """The state, the nonce and the verifier all follow from one secret in a cookie, so any process can finish."""
    return digest_of(f"{purpose} {seed}".encode(errors="replace"))


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except (AuthlibBaseError, JoseError) as error:
        raise Refusal(401, f"the sign-in was not accepted: {str(error)[:200]}") from None
    except (
        httpx2.HTTPError,
        httpx2.InvalidURL,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise Refusal(502, f"the identity provider gave no proper answer: {error!r:.200}") from None


class Provider:
    def __init__(self, settings: Settings, url: str, transport: httpx2.BaseTransport | None = None) -> None:
        if not settings.oidc_client_id or not settings.roles:
            raise KeelmarkError("sign-in with OIDC needs --oidc-client-id, and at least one --group NAME=ROLE")
        if is_unprotected(settings.oidc_issuer):
            raise KeelmarkError("the OIDC issuer must be an https:// address")
        for role in settings.roles.values():
            if type(role) is not str or role not in ROLES:
                raise KeelmarkError(f"there is no role {role!r}; use one of {', '.join(ROLES)}")
        self._settings, self._callback = settings, url + CALLBACK_PATH
        self._options: dict[str, Any] = {
            "timeout": _TIMEOUT,
            "transport": transport,
            "verify": httpx2.create_ssl_context(),
        }

    def _get(self, url: str) -> Any:
        with httpx2.Client(**self._options) as client:
            return client.get(url).raise_for_status().json()

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        issuer = self._settings.oidc_issuer.rstrip("/")
        metadata: dict[str, Any] = self._get(f"{issuer}/.well-known/openid-configuration")
        if str(metadata["issuer"]).rstrip("/") != issuer:
            raise Refusal(502, f"the identity provider calls itself {metadata['issuer']}, and not {issuer}")
        for name in ("authorization_endpoint", "token_endpoint", "jwks_uri", "userinfo_endpoint"):
            if name in metadata and is_unprotected(metadata[name]):
                raise Refusal(502, f"the identity provider's {name} is not an https:// address")
        return metadata

    def _client(self) -> Any:
        settings = self._settings
        return OAuth2Client(
            settings.oidc_client_id,
            settings.oidc_client_secret or None,
            scope=settings.oidc_scopes,
            redirect_uri=self._callback,
            code_challenge_method="S256",
            **self._options,
        )

    def start(self, seed: str) -> str:
        """Where to send the browser."""
        secrets = {name: _derive(seed, name) for name in ("state", "nonce", "code_verifier")}
        with _asking(), self._client() as client:
            return str(client.create_authorization_url(self._metadata["authorization_endpoint"], **secrets)[0])

    def finish(self, seed: str, query: Mapping[str, str]) -> Identity:
        if not seed or not hmac.compare_digest(query.get("state", "").encode(), _derive(seed, "state").encode()):
            raise Refusal(401, "this sign-in was not started in this browser, or took too long")
        if "code" not in query:
            raise Refusal(401, f"the identity provider refused: {query.get('error', 'it sent no code')[:100]}")
        with _asking(), self._client() as client:
            exchange = {"code": query["code"], "code_verifier": _derive(seed, "code_verifier")}
            tokens = client.fetch_token(self._metadata["token_endpoint"], grant_type="authorization_code", **exchange)
            claims = self._check(tokens["id_token"], _derive(seed, "nonce"))
            if {"email", self._settings.oidc_groups_claim} - claims.keys() and "userinfo_endpoint" in self._metadata:
                more = client.get(self._metadata["userinfo_endpoint"]).raise_for_status().json()
                if more["sub"] == claims["sub"]:
                    # Either may be the one that says the address is unverified.
                    claims = more | claims | {"email_verified": _is_verified(more) and _is_verified(claims)}
        return self._identify(claims)

    def _check(self, id_token: str, nonce: str) -> dict[str, Any]:
        """The keys are fetched each time, so that the provider can change them."""
        keys = KeySet.import_key_set(self._get(self._metadata["jwks_uri"]))
        claims = jwt.decode(id_token, keys, _ALGORITHMS).claims
        jwt.JWTClaimsRegistry(
            leeway=_CLOCK_LEEWAY,
            iss={"essential": True, "value": self._metadata["issuer"]},
            aud={"essential": True, "value": self._settings.oidc_client_id},
            azp={"value": self._settings.oidc_client_id},
            nonce={"essential": True, "value": nonce},
            sub={"essential": True},
            exp={"essential": True},
        ).validate(claims)
        return claims

    def _identify(self, claims: dict[str, Any]) -> Identity:
        groups = claims.get(self._settings.oidc_groups_claim)
        groups = groups if isinstance(groups, list) else [groups]
        given = {self._settings.roles.get(str(group)) for group in groups if type(group) in (str, int)}
        role = next((role for role in reversed(ROLES) if role in given), "")
        subject, email = claims["sub"], claims.get("email")
        if not _is_name(subject):
            raise Refusal(401, "the sign-in was not accepted: its subject is not plain text")
        # An address that nobody checked must not open someone else's sessions.
        is_theirs = _is_name(email) and _is_verified(claims)
        return Identity(subject, str(email).lower() if is_theirs else f"subject {subject}", role)


def _is_verified(claims: dict[str, Any]) -> bool:
    """Some providers have only addresses that an admin gave out, and never send this claim."""
    return claims.get("email_verified", True) in (True, "true")


def _is_name(claim: Any) -> bool:
    """It must be stored as it is. Otherwise one that is spelt with the Kelvin sign would become someone else's."""
    return type(claim) is str and 0 < len(claim) <= _MAX_NAME_CHARS and storable(claim) == claim
