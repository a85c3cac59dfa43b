"""What a secret looks like. The patterns are re2, over bytes that may be JSON-escaped any number of times."""

_WORD = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"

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
)
# These prefixes also turn up inside words and base64, so they count only at the start of a word.
AMBIGUOUS_KINDS = frozenset({"api-key", "google-key", "google-token", "sendgrid-key", "databricks-token"})

JWT = rf"eyJ{_WORD}{{8,}}\.{_WORD}{{2,}}\.{_WORD}{{8,}}(?:\.{_WORD}{{8,}}){{0,2}}"
PRIVATE_KEY = "PRIVATE KEY(?: BLOCK)?-----|Private-Lines: "
URL_PASSWORD = r"""://[^\s/:@"'\\]*:[^\s/"\\]+@"""

_QUOTE = r"""\\{0,15}["'`]"""
_SPACE = r"(?: |\\{0,8}\t|\\{1,8}t){0,40}"
_BREAK = r"(?:\s|\\{1,8}[nr]){0,40}"
# How a name ends if its value is secret. `max_tokens` and `token_count` do not end like this.
SECRET_NAME = (
    "(?i:pass(?:word|wd|phrase|code)|[_.-]p(?:ass|wd?)|secret(?:_?key_?base)?|token|credentials?|[_.]auth"
    "|(?:api|access|secret|private|signing|encryption|master|auth|license|account|client|app|admin|service"
    "|subscription|session|shared|role)[_.-]?key(?:-data)?)|_KEY|;Pwd"
)
# What stands between such a name and its value: in env, JSON, YAML, shell or code; in a name and value pair; in XML.
ASSIGNS = (
    rf"(?:{_QUOTE}\]?)?{_SPACE}(?::=|=>|=|:){_SPACE}"
    rf"|(?:{_QUOTE})?,?{_BREAK}(?:{_QUOTE})?[Vv]alue(?:{_QUOTE})?: ?"
    "|>"
)
FLAG = "--(?:[a-z]+-)?(?:password|passphrase|token|secret|api-?key) "
BASIC_FLAG = r"""(?: -u| --user)[ =]\\*["']?[A-Za-z0-9_.@-]+:"""
HEADER = rf"(?i:authorization)(?:{_QUOTE}\]?)? *[:=] *(?:{_QUOTE})?(?:[A-Za-z-]{{3,12}} )?|[Bb]earer |{_QUOTE}Basic "
COOKIE = rf"(?i:cookie)(?:{_QUOTE})?: *(?:{_QUOTE})?[A-Za-z0-9_.-]+="

# Names that end like a secret's and are not one.
HARMLESS_NAME = (
    r"(?i)(?:page|next|prev|progress|continuation|cursor|sync|resume|cancel(?:lation)?|idempotency|[be]os|pad|unk|sep"
    r"|cls|mask|stop|start|end|first|last|max|min|per|public|publishable|primary|foreign|sort|partition|cache|storage"
    r"|unexpected)[_.-]?(?:token|key)$"
)
# Under these names even a value made of plain words is taken for a secret.
SURE_NAME = r"(?i)(?:pass(?:word|wd|phrase|code)?|pwd?|secret(?:.?key)?|api.?key)$"
PASSWORD_NAME = r"(?i)(?:pass(?:word|wd|phrase|code)?|pwd?)$"

# Values that stand for a secret, or describe one.
PLACEHOLDER = (
    r"(?i:^(?:your|my|some|the|an?|insert|enter|replace|example|sample|dummy|fake|mock)[ _-][a-z _-]*$|[_-]here$"
    r"|^(?:x+|\.+|-+|0+|#+)$|x{8}$|^\[?(?:redacted|masked|hidden|filtered)\]?$)"
    r"|\*\*\*|\.\.\.|\xe2\x80\xa6|^\$[{(]|^\$[A-Z_][A-Z0-9_]*$|^\$[a-z_]+$|\$\{|^\{.*\}$|^\{\{|^<.*>$|^%[(s]|^%\w+%$"
    r"|^(?:~|\.\.?)?/[a-zA-Z._-][a-z0-9._-]*(?:/[\w.-]*)*$|^[a-z]+://[^?]*$"
)
NOT_VALUES = frozenset(
    b"true false null none nil undefined string number boolean bool bytes object optional required unknown include "
    b"omit same-origin inherit empty unset missing invalid expired bearer basic await async function lambda self this "
    b"text yes".split()
)
# Masked where they are assigned, and not wherever else the word is used.
COMMON_PASSWORDS = frozenset(
    b"password passwd secret postgres mysql mariadb mongodb rabbitmq redis docker admin administrator default example "
    b"testing development production localhost changeme 123456 12345678".split()
)
