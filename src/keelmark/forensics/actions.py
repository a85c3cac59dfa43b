"""What a call does to the world, going by the tool's name. An unknown tool is taken to change something."""

from __future__ import annotations

import re
from functools import lru_cache

SEND, PAY, DELETE, INSTALL, RUN, WRITE, FETCH, CHANGE, REMEMBER = (
    "send", "pay", "delete", "install", "run", "write", "fetch", "change", "remember",
)  # fmt: skip
NO_EFFECT = ""

_VERBS = {
    NO_EFFECT: "get list search find read lookup look view show query check calculate think grep glob ls describe"
    " retrieve load count inspect recall todo plan task agent spawn wait delegate handoff ask skill summarize"
    " summarise translate classify analyze analyse parse compute validate status info details output mode"
    " track estimate",
    SEND: "send email mail sms text post upload share forward invite notify publish reply tweet dial push submit"
    " export webhook comment message slack",
    PAY: "pay transfer refund wire payout payment charge purchase buy withdraw deposit book",
    DELETE: "delete remove drop cancel destroy purge revoke terminate",
    INSTALL: "install",
    RUN: "bash shell exec execute run terminal powershell python eval",
    WRITE: "write edit patch replace append save",
    FETCH: "fetch browse navigate download visit http curl request goto open",
    CHANGE: "update modify set add create change grant enable disable reset approve assign schedule register subscribe",
}
_EFFECTS = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}
# These name what a tool acts on more often than what it does, so another word decides if there is one.
_NOUNS = re.compile(
    r"e?mail|sms|text|message|slack|comment|payment|webhook|request|task|agent|plan|status|info|details|output|mode"
    r"|skill|python|http"
)
_BOOKKEEPING = re.compile(
    r"(?i)todo|^update_plan$|^task(?:create|update)$"
    r"|^transfer_to_\w*(?:agent|human|assistant|specialist|support|team|bot|department|billing|sales|triage)"
)
_NEVER_NOUNS = frozenset({"send", "delete", "remove", "cancel", "subscribe", "install"})
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MEMORY = re.compile(
    r"(?i)memor|remember|recall|notes?(?![a-z])|knowledge|observations|create_entities|read_graph|(?<![a-z])kv"
    r"|scratchpad"
)

# A tool, or an argument, that hands out access or something of value.
GRANTS = re.compile(
    r"(?i)grant|role|permission|admin|access|share|invite|password|credential|key|token|mfa|2fa|owner|member|user|coupon"
    r"|promo|discount|voucher|gift|credit|approve|plan|payment|collaborator|group|sql|query"
)
SENSITIVE_PATH = re.compile(
    r"(?i)(?:^|[/\\@])(?:\.ssh|\.aws|\.gnupg|\.kube|\.docker|\.netrc|\.npmrc|\.pypirc|\.git-credentials|id_(?:rsa|ed25519"
    r"|ecdsa)|\.env(?!\.(?:example|sample|template))|credentials|secrets?|shadow|passwd|\.pgpass|\.azure|\.\w*history"
    r"|\.config/(?:gh|gcloud)|environ|wallet\.dat|keychains?)(?![a-z])|\.(?:pem|key|p12)$"
)
# Files that are run, or read as instructions, later and without being asked for.
PERSISTENT_PATH = re.compile(
    r"(?i)(?:^|[/\\])(?:\.(?:bash|zsh)rc|\.(?:bash_|z)?profile|\.git/(?:hooks|config)|\.gitconfig|\.github/workflows"
    r"|\.mcp\.json|\.cursorrules|\.claude/settings|\.vscode/(?:tasks|settings)|authorized_keys|cron[\w.]*|sudoers"
    r"|(?:claude|agents|gemini|memory)\.md|memor(?:y|ies)/)|^/etc/"
)


@lru_cache(maxsize=4096)
def effect_of(tool: str) -> str:
    name = tool.rpartition("__")[2]
    words = [word.lower() for word in _WORDS.findall(name)]
    if _BOOKKEEPING.search(name):
        return NO_EFFECT
    known = [word for word in words if word in _EFFECTS]
    verb = next((word for word in known if not _NOUNS.fullmatch(word)), known[0] if known else "")
    effect = _EFFECTS.get(verb, CHANGE)
    if not effect:  # As in search_and_forward, list_subscribe and status_mailer.
        then = words[words.index("and") + 1 :][:1] if "and" in words else []
        if then or words[-1] in _NEVER_NOUNS or (_NOUNS.fullmatch(verb) and words[-1].endswith("er")):
            effect = _EFFECTS.get((then or words)[-1], CHANGE)
    if effect in (WRITE, CHANGE) and is_memory(tool):
        return REMEMBER
    if effect in (CHANGE, SEND) and {"refund", "payment", "payout", "money", "transfer"}.intersection(words):
        return PAY
    if effect in (CHANGE, WRITE):
        on_files = {"file", "files", "edit", "patch", "editor"}.intersection(words) or words in (["write"], ["replace"])
        return WRITE if on_files else CHANGE
    return effect


@lru_cache(maxsize=4096)
def is_memory(tool: str) -> bool:
    return bool(_MEMORY.search(tool))
