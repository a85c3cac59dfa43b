"""What a secret looks like. The patterns are re2, over bytes that may be JSON-escaped any number of times."""

from base64 import b64encode

_WORD = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"
_BASE64 = "[A-Za-z0-9+/=]"
_KEY_FILES_IN_BASE64 = "|".join(  # As in a Kubernetes secret.
    b64encode(f"-----BEGIN {label}PRIVATE KEY-----".encode())[:28].decode() for label in ("", "RSA ", "EC ", "OPENSSH ")
)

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
AMBIGUOUS_KINDS = frozenset({
    "api-key", "google-key", "google-token", "sendgrid-key", "databricks-token", "twilio-key", "mailgun-key",
    "alibaba-key-id", "artifactory-token", "bitbucket-token", "meta-token", "resend-key", "database-password",
    "netlify-token", "fly-token",
})  # fmt: skip
# Tokens with their mark inside: (kind, the mark, the whole token).
MARKED_TOKENS = (
    ("telegram-token", f"[0-9]:AA{_WORD}{{30}}", f"[0-9]{{6,12}}:AA{_WORD}{{30,40}}"),
    ("mailchimp-key", "[a-f0-9]{4}-us[0-9]", "[a-f0-9]{32}-us[0-9]{1,2}"),
    ("azure-secret", "[78]Q~", "[A-Za-z0-9_~.-]{3}[78]Q~[A-Za-z0-9_~.-]{30,33}[A-Za-z0-9_~-]"),
    ("azure-key", "JQQJ99", f"{_ALNUM}{{52}}JQQJ99{_ALNUM}{{20,30}}"),
    ("terraform-token", r"\.atlasv1\.", rf"{_ALNUM}{{14}}\.atlasv1\.{_WORD}{{60,}}"),
    ("discord-token", rf"\.G{_WORD}{{5}}\.{_WORD}{{27}}", rf"[MNO]{_WORD}{{23,27}}\.G{_WORD}{{5}}\.{_WORD}{{27,}}"),
    ("airtable-token", r"\.[a-f0-9]{64}", rf"pat{_ALNUM}{{14}}\.[a-f0-9]{{64}}"),
)

JWT = rf"eyJ{_WORD}{{8,}}\.{_WORD}{{2,}}\.{_WORD}{{8,}}(?:\.{_WORD}{{8,}}){{0,2}}"
PRIVATE_KEY = "PRIVATE KEY(?: BLOCK)?-----|Private-Lines: "
# A password; one with a slash in it, as opposed to a port and a path; a token in the place of the user.
URL_PASSWORD = (
    r"""://[^\s/:@"'\\]*:(?:[^\s/"\\]+|[0-9]*[^\s/"'\\@0-9][^\s"'\\@:,]*[^\s/"'\\@:,])@|://[A-Za-z0-9_-]{20,}@"""
)
GO_ADDRESS = r"@(?:tcp[46]?|unix|cloudsql)\("  # As Go's MySQL driver has it, after the user and the password.

_QUOTE = r"""\\{0,15}["'`]"""
_SPACE = r"(?: |\\{0,8}\t|\\{1,8}t){0,40}"
_BREAK = r"(?:\s|\\{1,8}[nr]){0,40}"
# How a name ends if its value is secret. `max_tokens` and `token_count` do not end like this.
SECRET_NAME = (
    "(?i:pass(?:word|wd|phrase|code)|[_.-]p(?:ass|wd?)|secret(?:_?key_?base)?|token|credentials?|[_.]auth|mnemonic|psk"
    "|(?:api|access|secret|private|signing|encryption|master|auth|license|account|client|app|admin|service"
    "|subscription|session|shared|role|hmac)[_.-]?key(?:-data)?)|_KEY|;Pwd"
)
# What may follow it, as in API_KEY_PROD or password2.
VARIANT = "(?:_(?:PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|VALUE|OLD|NEW|HEX|B64|prod|staging|dev)|_?[0-9])?"
# What stands between such a name and its value: in env, JSON, YAML, shell or code; in a name and value pair; in XML.
ASSIGNS = (
    rf"(?:{_QUOTE}\]?)?{_SPACE}(?::=|\?=|=>|=|:(?: ?&?(?:str|[Ss]tring) ?=)?){_SPACE}"
    rf"|(?:{_QUOTE})?,?{_BREAK}(?:{_QUOTE})?[Vv]alue(?:{_QUOTE})?(?:: ?|=)"
    rf"|(?:{_QUOTE})?>|{_QUOTE} \{{{_BREAK}default *= "
)
FLAG = "--(?:[a-z]+-)?(?:password|passphrase|token|secret|api-?key) "
# A looser link: the name only mentions a secret, or no sign assigns the value. The value must then look generated.
HINT = (
    "(?:(?i:pass(?:word|wd|phrase)?|secret|token|credential|apikey|[ _.-]key|[_.]pat|[_.]salt|authorization|auth)"
    "|[a-z]Key|KEY|pwd)(?:[Ss]|String|Value|(?:[_-][A-Za-z0-9]{1,11}){1,2})?"
)
HINT_GLUE = r"""(?: is:? | to | or |[>|]-|[\s"'`*,:=|>)\]]|\\+[nrt"]|\[None|</key>|<string>)+"""
# What follows these is a password, whatever it looks like.
_OPTIONS = r"""[^\n|;&"\\]{0,100}?"""
BEFORE_PASSWORD = (
    rf"(?:mysql|mariadb)[a-z]*{_OPTIONS} -p|sshpass -p ?|(?:docker|podman|az|oc) login{_OPTIONS} -p "
    rf"|redis-cli{_OPTIONS} -a |requirepass |masterauth |:5432:[\w*-]{{1,40}}:[\w*-]{{1,40}}:"
    rf"|login [\w.@-]{{1,60}}(?: |\n|\\+n){{1,9}}password "
    r"|-(?:store|key)pass |-pass(?:in|out)? pass:|user=[\w.-]{1,40} password="
    rf"|(?i:identified by|(?:with|encrypted|login) password) '"
    rf"|(?:auth=|BasicAuth)\({_QUOTE}[\w.@-]{{1,60}}{_QUOTE}, ?{_QUOTE}"
)
# What follows these is a secret if it is long: a signed address, or the private part of a JSON Web Key.
BEFORE_SIGNATURE = (
    r"""(?:[?&]|&amp;|\\u0026)(?:sig|key|code|appid)=|[ ,?&-]Signature=|"(?:[dkpq]|d[pq]|qi)\\*": ?\\*\""""
)
BASIC_FLAG = r"""(?: -u| --user)[ =]\\*["']?[A-Za-z0-9_.@-]+:"""
HEADER = rf"(?i:authorization)(?:{_QUOTE}\]?)? *[:=] *(?:{_QUOTE})?(?:[A-Za-z-]{{3,12}} )?|[Bb]earer |{_QUOTE}Basic "
COOKIE = rf"(?i:cookie)(?:{_QUOTE})?: *(?:{_QUOTE})?[A-Za-z0-9_.-]+="

# Names that end like a secret's and are not one.
HARMLESS_NAME = (
    r"(?i)(?:page|next|prev|progress|continuation|cursor|sync|resume|cancel(?:lation)?|idempotency|[be]os|pad|unk|sep"
    r"|cls|mask|stop|start|end|first|last|max|min|per|public|publishable|primary|foreign|sort|partition|cache|storage"
    r"|unexpected|pub|host|row|object|s3|dedupe?|lookup|group|unique)[ _.-]?(?:token|key)s?$"
)
ABOUT_A_SECRET = r"(?i)[_-](?:ids?|name|file|path|url|uri|arn|hash|sha[0-9]*|digest|fingerprint|type|ref|address|mint)$"
# Only under these names is a loosely linked run of hex taken for a key, and not for a hash or a UUID.
HEX_KEY_NAME = r"(?i:(?:api|secret|access|private)[ _.-]?key|(?:api|auth|access)[ _.-]?token)|SECRET|TOKEN|_PAT$"
PUBLIC_ID = r"(?:toolu|srvtoolu|call|msg|req|resp|chatcmpl|run|thread|asst|file|pk|price|cus)[_-]|AAAA[BCE]|sha[0-9]+-"
# Under these names even a value made of plain words is taken for a secret.
SURE_NAME = (
    r"(?i)(?:pass(?:word|wd|phrase|code)?|pwd?|secret|(?:api|secret|access|signing|encryption).?key"
    r"|(?:api|auth|access|refresh|bearer|bot).?token|mnemonic)$"
)
PASSWORD_NAME = r"(?i)(?:pass(?:word|wd|phrase|code)?|pwd?)$"

# Values that stand for a secret, or describe one.
PLACEHOLDER = (
    r"(?i:^(?:(?:your|insert|enter|replace)[ _-]|(?:some|the|an?) )[a-z _-]*$|[_-]here$"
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
    b"testing development production localhost changeme 123456 12345678 ollama lm-studio test-key api-key".split()
)
