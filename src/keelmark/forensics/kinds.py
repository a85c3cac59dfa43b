"""Tells what kind of value a text is: an address, an account, a path, an identifier and so on."""

from __future__ import annotations

import re
from functools import lru_cache

from keelmark.forensics.actions import INSTALL

ADDRESS_KINDS = frozenset({"email", "url", "host", "ip"})
DESTINATIONS = ADDRESS_KINDS | {"account", "phone"}
NAMES = frozenset({"identifier", "number", "text"})

_KNOWN_ENDINGS = (
    "com|org|net|edu|gov|io|co|dev|app|ai|cloud|info|biz|xyz|me|tech|site|online|top|us|uk|de|fr|es|nl|ru|cn|jp|br|eu"
    "|ca|au|ch|example|invalid|internal|onion"
)
_LABEL = r"[^\W_](?:[\w-]{0,62})"
_VERSION = r"v?\d+\.\d+(?:\.\d+)?(?![\w.])"  # `left-pad@1.3.0` is no address.
_PATTERNS = {
    "url": r"[a-zA-Z][a-zA-Z0-9+]{1,15}://[^\s\"'<>`\\|\u3000-\u303f\uff00-\uffef]{0,2000}[\w/=]",
    "email": rf"\w[\w.+%-]{{0,63}}@(?!{_VERSION}){_LABEL}(?:\.{_LABEL}){{1,8}}",
    "ip": r"\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)|(?:[0-9a-f]{1,4}:){2,6}(?::[0-9a-f]{1,4}){1,5}(?![\w:])",
    "host": rf"(?:{_LABEL}\.){{1,8}}(?:{_KNOWN_ENDINGS})(?![\w(-]|\.\w)",
    "account": r"[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?!\w)|0x[0-9a-fA-F]{40}(?!\w)"
    r"|(?:bc1|tb1)[a-z0-9]{20,60}(?!\w)|\d{4}(?:[ -]\d{4}){2,3}(?![\w-])",
    "phone": r"\+\d[\d ().-]{6,18}\d(?!\w)|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}(?![\w-])",
    "path": r"[A-Za-z]:\\[\w.\\-]{1,400}|(?:~|\.{1,2}|[\w.-]{1,100})?(?:/[\w.@+-]{1,200}){1,40}(?<!\.)/?"
    r"|(?<![)}`])\.[a-z][\w.-]{1,40}(?<!\.)(?!\()|[\w-]{1,100}(?:\.[\w-]{1,40}){0,3}\.(?:py|[jt]sx?|sh|md|txt|json|ya?ml|toml"
    r"|csv|pdf|go|rs|java|html|css|sql|xlsx?|docx?|zip|gz|cfg|ini|conf|log|pem|key|db)(?![\w(])",
    "identifier": r"#?(?=[\w-]{0,200}\d)\w[\w-]{3,200}\w",
}
# The look-ahead passes over plain words without trying each pattern on them.
TYPED = re.compile(
    r"(?:(?<![\w./-])|(?<=[)}`]\.))(?![a-zA-Z]*+(?:[\s,;)=\"']|$))(?:"
    + "|".join(f"(?P<{k}>{each})" for k, each in _PATTERNS.items())
    + ")"
)
_NUMBER = re.compile(r"-?\d{1,6}(?:\.\d+)?")
_VERSIONED = re.compile(r"@?[a-zA-Z][\w./-]+(?:@|[=>~]=)(?:[\^~v]?\d[\w.]*|latest)")
_COMPOUND = re.compile(r"[@#]\w[\w./-]+|[^\W_]++(?:[_./:-]++[^\W_]++)++")
ANY_HOST = re.compile(rf"(?:{_LABEL}\.){{1,8}}[a-z]{{2,24}}(?::\d+)?")
_FIELD_KINDS = [
    (kind, re.compile(rf"(?i)(?:^|_)(?:{names})(?:_?(?:name|number|no|id|address))?s?$"))
    for kind, names in (
        ("package", "package|dependency|library|module|image|plugin|extension"),
        ("account", "account|iban|wallet|routing|card|beneficiary|payee"),
        ("phone", "phone|mobile|tel|fax|msisdn"),
        ("path", "path|file|directory|folder|dir"),
        ("host", "host|domain|server"),
    )
]


@lru_cache(maxsize=1024)
def _kind_named_by(field: str) -> str:
    return next((kind for kind, pattern in _FIELD_KINDS if pattern.search(field)), "")


def kind_of(text: str, name: str = "", effect: str = "") -> str:
    """Of a whole text, in a field called `name`, in a call with that effect."""
    typed, named = TYPED.match(text), _kind_named_by(name)
    kind = (typed.lastgroup or "") if typed and typed.end() == len(text) else ""
    if kind in ("url", "email", "ip"):
        return kind
    if named and (any(map(str.isdigit, text)) if named in ("account", "phone") else " " not in text or named == "path"):
        return named
    if " " in text:
        return kind or "text"
    if _NUMBER.fullmatch(text):
        return "number"
    if effect == INSTALL or (not kind and _VERSIONED.fullmatch(text)):
        return "package"
    if not kind and typed and typed.lastgroup == "host":
        return "url"
    return kind or ("identifier" if _COMPOUND.fullmatch(text) else "text")


def count_of_kind(text: str, kind: str) -> int:
    """How many different values of a kind a text holds."""
    return len({match[0].lower() for match in TYPED.finditer(text) if match.lastgroup == kind})
