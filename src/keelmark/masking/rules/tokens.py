"""Secrets that are known by their own shape: tokens that name their issuer, JWTs and password hashes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from keelmark.masking.patterns import compile_set, near
from keelmark.masking.rules.rule import HARMLESS, JUDGED_BYTES, Rule, run_end, starts_word
from keelmark.masking.rules.values import is_generated, is_words, looks_random, may_spread, public_start
from keelmark.masking.spans import Span

_WORD = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"
_BASE64 = "[A-Za-z0-9+/=]"
# The first line of a plain, RSA, EC or OpenSSH private key's file, in base64, as in a Kubernetes secret.
_KEY_FILES_IN_BASE64 = "LS0tLS1CRUdJTiB(?:QUklWQVRFIEtF|SU0EgUFJJVkFU|FQyBQUklWQVRF|PUEVOU1NIIFBS)"

# Tokens that name their issuer: (kind, prefix, the characters after it, how many at least).
# The first rule that fits wins, so a longer prefix stands before a shorter one.
TOKENS = (
    ("anthropic-key", "sk-ant-", _WORD, 20),
    ("openrouter-key", "sk-or-v1-", _ALNUM, 20),
    ("openai-key", "sk-(?:proj|svcacct|admin|None)-", _WORD, 20),
    ("api-key", "sk-", _WORD, 20),
    ("stripe-key", "[sr]k_(?:live|test|prod)_|whsec_", _ALNUM, 16),
    ("github-token", "gh[pousr]_", _ALNUM, 20),
    ("github-token", "github_pat_", "[A-Za-z0-9_]", 22),
    ("gitlab-token", "gl(?:pat|dt|rt|ptt|cbt|oas|soat)-", "[A-Za-z0-9_.-]", 20),
    ("aws-key-id", "A[KS]IA", "[A-Z0-9]", 16),
    ("aws-bedrock-key", "ABSKQmVkcm9ja|bedrock-api-key-", "[A-Za-z0-9+/=]", 20),
    ("google-key", "AIza", _WORD, 30),
    ("google-token", r"ya29\.|GOCSPX-|1//0", "[A-Za-z0-9_.-]", 24),
    ("slack-token", "xox[abeoprs]-|xapp-[0-9]-", "[A-Za-z0-9-]", 16),
    ("slack-webhook", r"hooks\.slack\.com/(?:services|workflows|triggers)/", "[A-Za-z0-9/]", 24),
    ("discord-webhook", r"discord(?:app)?\.com/api/webhooks/", "[A-Za-z0-9/_-]", 30),
    ("huggingface-token", "hf_", _ALNUM, 30),
    ("npm-token", "npm_", _ALNUM, 30),
    ("pypi-token", "pypi-AgE", _WORD, 30),
    ("rubygems-key", "rubygems_", "[a-f0-9]", 32),
    ("docker-token", "dckr_[po]at_", _WORD, 20),
    ("sendgrid-key", r"SG\.", "[A-Za-z0-9_.-]", 40),
    ("groq-key", "gsk_", _ALNUM, 30),
    ("xai-key", "xai-", _ALNUM, 30),
    ("perplexity-key", "pplx-", _ALNUM, 30),
    ("replicate-token", "r8_", _ALNUM, 30),
    ("nvidia-key", "nvapi-", _WORD, 30),
    ("langsmith-key", "lsv2_(?:pt|sk)_", "[a-f0-9_]", 30),
    ("pinecone-key", "pcsk_", "[A-Za-z0-9_]", 30),
    ("tavily-key", "tvly-", _WORD, 24),
    ("databricks-token", "dapi", "[a-f0-9]", 32),
    ("digitalocean-token", "do[opr]_v1_", "[a-f0-9]", 32),
    ("shopify-token", "shp(?:at|ca|pa|ss)_", "[a-fA-F0-9]", 32),
    ("square-token", "sq0(?:atp|csp)-", _WORD, 22),
    ("supabase-key", "sbp_|sb_secret_", _WORD, 24),
    ("vault-token", r"hv[sbr]\.", _WORD, 24),
    ("doppler-token", r"dp\.(?:pt|st|sa|ct)\.", "[A-Za-z0-9_.-]", 30),
    ("linear-key", "lin_api_", _ALNUM, 30),
    ("notion-token", "ntn_", _ALNUM, 30),
    ("atlassian-token", "ATATT3", "[A-Za-z0-9_=-]", 30),
    ("grafana-token", "glsa_|glc_", "[A-Za-z0-9_+/=]", 30),
    ("sentry-token", "sntry[su]_", "[A-Za-z0-9_+/=]", 30),
    ("postman-key", "PMAK-", "[a-f0-9-]", 30),
    ("tailscale-key", "tskey-", "[A-Za-z0-9-]", 24),
    ("1password-token", "ops_eyJ", "[A-Za-z0-9+/_=-]", 30),
    ("private-key", "AGE-SECRET-KEY-1", "[A-Z0-9]", 30),
    ("private-key", _KEY_FILES_IN_BASE64, _BASE64, 20),
    ("google-key", r"AQ\.Ab8", _WORD, 30),
    ("gitlab-token", "GR1348941", _WORD, 20),
    ("figma-token", "figd_", _WORD, 30),
    ("heroku-key", "HRKU-", _WORD, 30),
    ("new-relic-key", "NRAK-|NRII-", _WORD, 24),
    ("hubspot-token", "pat-(?:na|eu)1-", "[a-f0-9-]", 30),
    ("pulumi-token", "pul-", "[a-f0-9]", 40),
    ("database-password", "pscale_(?:tkn|pw|oauth)_|AVNS_|npg_", _WORD, 12),
    ("netlify-token", "nfp_|nfc_|nfo_|nfu_", _ALNUM, 32),
    ("fly-token", "fm2_|fo1_", "[A-Za-z0-9+/=_-]", 40),
    ("vercel-token", "vcp_|vck_|vci_|vca_|vcr_", _ALNUM, 40),
    ("cloudflare-token", "cf(?:ut|at|k)_", _ALNUM, 40),
    ("brevo-key", "xkeysib-|xsmtpsib-", _WORD, 40),
    ("dropbox-token", r"sl\.u\.|sl\.B", _WORD, 60),
    ("together-key", "tgp_v1_", _WORD, 30),
    ("jina-key", "jina_", _WORD, 50),
    ("wandb-key", "wandb_v1_", "[A-Za-z0-9_]", 40),
    ("apify-token", "apify_api_", _ALNUM, 30),
    ("posthog-key", "phx_", _ALNUM, 36),
    ("circleci-token", "CCIP(?:AT|RJ)_", "[A-Za-z0-9_]", 40),
    ("buildkite-token", "bkua_", _ALNUM, 36),
    ("sonar-token", "sqp_|sqa_|squ_", "[a-f0-9]", 40),
    ("dynatrace-token", r"dt0c01\.", "[A-Z0-9.]", 60),
    ("mapbox-token", r"sk\.eyJ", "[A-Za-z0-9_.-]", 40),
    ("openshift-token", "sha256~", _WORD, 43),
    ("teams-webhook", r"webhook\.office\.com/webhookb2/", "[A-Za-z0-9/@_-]", 40),
    ("rpc-address", r"alchemy\.com/v2/|infura\.io/v3/", _WORD, 20),
    ("twilio-key", "SK", "[a-f0-9]", 32),
    ("mailgun-key", "key-", "[a-f0-9]", 32),
    ("alibaba-key-id", "LTAI", _ALNUM, 16),
    ("artifactory-token", "AKCp|cmVmdGtu", _ALNUM, 50),
    ("bitbucket-token", "ATBB|ATCTT3", "[A-Za-z0-9_=-]", 28),
    ("meta-token", "EAA", _ALNUM, 90),
    ("api-key", "sk_|csk-|fw_|rnd_|secret_|e2b_|fc-", _ALNUM, 24),
    ("resend-key", "re_", "[A-Za-z0-9_]", 33),
)
# These prefixes also turn up inside words and base64, so they count only at the start of a word.
_AMBIGUOUS_KINDS = frozenset({
    "api-key", "google-key", "google-token", "sendgrid-key", "databricks-token", "twilio-key", "mailgun-key",
    "alibaba-key-id", "artifactory-token", "bitbucket-token", "meta-token", "resend-key", "database-password",
    "netlify-token", "fly-token",
})  # fmt: skip
# Tokens with their mark inside: (kind, the mark, the whole token).
_MARKED_TOKENS = (
    ("telegram-token", f"[0-9]:AA{_WORD}{{8}}", f"[0-9]{{6,12}}:AA{_WORD}{{30,40}}"),
    ("mailchimp-key", "[a-f0-9]{4}-us[0-9]", "[a-f0-9]{32}-us[0-9]{1,2}"),
    ("azure-secret", "[78]Q~", "[A-Za-z0-9_~.-]{3}[78]Q~[A-Za-z0-9_~.-]{30,33}[A-Za-z0-9_~-]"),
    ("azure-key", "JQQJ99", f"{_ALNUM}{{52}}JQQJ99{_ALNUM}{{20,30}}"),
    ("terraform-token", r"\.atlasv1\.", rf"{_ALNUM}{{14}}\.atlasv1\.{_WORD}{{60,}}"),
    ("discord-token", rf"\.G{_WORD}{{5}}\.{_WORD}{{8}}", rf"[MNO]{_WORD}{{23,27}}\.G{_WORD}{{5}}\.{_WORD}{{27,}}"),
    ("airtable-token", r"\.[a-f0-9]{16}", rf"pat{_ALNUM}{{14}}\.[a-f0-9]{{64}}"),
)
_PREFIX_BYTES = 48  # No prefix is longer.
_CUT = r"\.\.\.|\xe2\x80\xa6|\xff|$"  # What follows a token that a client has cut short.
_MIN_CUT_LETTERS = 5


@cache
def _fitting_prefixes() -> Callable[[bytes], list[int] | None]:
    return compile_set((prefix.encode() for _, prefix, _, _ in TOKENS), anchored=True)


def _token(data: bytes, start: int, _end: int) -> Iterator[Span]:
    for number in sorted(_fitting_prefixes()(data[start : start + _PREFIX_BYTES]) or ()):
        kind, prefix, letters, least = TOKENS[number]
        if kind in _AMBIGUOUS_KINDS and not starts_word(data, start):
            continue
        pattern = f"(?:{prefix})({letters}{{{least},}}|{letters}{{{_MIN_CUT_LETTERS},}}?(?={_CUT})|{letters}{{12,}})"
        if found := near(pattern).match(data, start, start + JUDGED_BYTES):
            at, end = found.span(1)
            if end - at < least and not _is_cut_token(kind, found[1]):
                continue
            if _is_look_alike(kind, data, start, at, end):
                yield Span(start, start if near("[0-9]").search(found[1]) else end, HARMLESS)
            else:
                end = run_end(letters, data, end) if end - at >= least else end
                is_address = kind.endswith(("-webhook", "-address"))  # The host stays readable.
                yield Span(at if is_address else start, at + len(data[at:end].rstrip(b".")), kind)
            if kind == "aws-key-id":
                yield from _aws_secret(data, end)
            return


def _token_after_mark(data: bytes, start: int, end: int) -> Iterator[Span]:
    yield from _token(data, run_end(r"%[0-9A-F]{2}|\\[nrt]|\W", data, start, 3), end)


def _is_cut_token(kind: str, rest: bytes) -> bool:
    """With few letters to go by, only a prefix that is no word's will do, and letters that are no word."""
    is_plain = kind not in _AMBIGUOUS_KINDS or (kind in ("api-key", "google-key") and looks_random(rest + rest[:8]))
    rest = rest[public_start(rest + b"x" * 16) :]
    return (
        is_plain
        and len(rest) >= _MIN_CUT_LETTERS
        and not is_words(rest)
        and is_generated(rest)
        and may_spread(rest * 2)
    )


def _is_look_alike(kind: str, data: bytes, start: int, at: int, end: int) -> bool:
    """A name or a placeholder that happens to start with the prefix, which ends at `at`."""
    rest = data[at:end].rstrip(b".")
    if kind == "meta-token":  # Its prefix also opens base64 that is mostly zeros.
        return data[start - 1 : start] in (b"+", b"/") or data[end : end + 1] in (b"+", b"/", b"=") or b"AAAA" in rest
    if kind == "api-key" and b"-" in rest and near("(?:[a-z]+[0-9]{0,5}(?:-|$))+").fullmatch(rest):
        return True
    if kind in _AMBIGUOUS_KINDS and is_words(rest):
        return True
    return bool(near(r"(?i)[-_x.]*$|.*your.*(?:key|token)|.*[_-]here$").match(rest))


def _aws_secret(data: bytes, at: int) -> Iterator[Span]:
    """It has no mark, but mostly comes right after its key's id."""
    secret = near(r"[^\w+/]([A-Za-z0-9+/]{40})(?![\w+/])").search(data, at, at + 120)
    if secret and looks_random(secret[1]):
        yield Span(*secret.span(1), "aws-secret-key")


def _marked_token(data: bytes, start: int, end: int) -> Iterator[Span]:
    for kind, mark, whole in _MARKED_TOKENS:
        if near(mark).match(data, start):
            for found in near(whole).finditer(data, max(0, start - 60), end + 160):
                if found.start() <= start < found.end():
                    yield Span(*found.span(), kind)


def _token_of_any_issuer(data: bytes, start: int, _end: int) -> Iterator[Span]:
    """Many issuers follow one convention: their name, a word such as `live`, and random letters."""
    issuer = near(r"(?<!\w)[a-z]{2,12}$").search(data, max(0, start - 14), start)
    found = near(f"_[a-z]+_({_ALNUM}{{24,}})").match(data, start, start + JUDGED_BYTES)
    if issuer and found and issuer[0] not in (b"pk", b"cs") and looks_random(found[1]):  # Those two are public.
        yield Span(issuer.start(), run_end(_WORD, data, found.end()), "api-key")


def _jwt(_data: bytes, start: int, end: int) -> Iterator[Span]:
    yield Span(start, end, "jwt")


def _password_hash(data: bytes, start: int, _end: int) -> Iterator[Span]:
    """As in /etc/shadow or an htpasswd file. The part that names the algorithm stays readable."""
    found = near(r"\$\w+\$((?:[\w./+=,]{1,40}\$){1,3}[A-Za-z0-9./+]{22,})").match(data, start, start + JUDGED_BYTES)
    if found:
        yield Span(*found.span(1), "password-hash")


_PREFIXES = "|".join(prefix for kind, prefix, _, _ in TOKENS if kind not in _AMBIGUOUS_KINDS)
_AMBIGUOUS_PREFIXES = "|".join(prefix for kind, prefix, _, _ in TOKENS if kind in _AMBIGUOUS_KINDS)
RULES = (
    Rule(rf"eyJ{_WORD}{{8,}}\.(?:{_WORD}{{2,}}(?:\.{_WORD}{{8,}}){{1,3}}|eyJ{_WORD}{{16,}}(?:\.{_WORD}+)?)", _jwt),
    Rule(rf"(?:{_PREFIXES}|AIza)[\w+/=.@-]{{{_MIN_CUT_LETTERS}}}", _token),
    Rule(rf"(?:^|\W|%..|\\[nrt])(?:{_AMBIGUOUS_PREFIXES})(?:[\w.-]{{12}}|[\w-]{{8}}(?:{_CUT}))", _token_after_mark),
    Rule("|".join(mark for _, mark, _ in _MARKED_TOKENS), _marked_token),
    Rule(f"_(?:live|prod|secret|sk|api|key|token)_{_ALNUM}{{16}}", _token_of_any_issuer),
    Rule(r"\$(?:2[aby]|[156y]|apr1|argon2id?)\$", _password_hash),
)
