"""Cuts a shell command into simple commands, and says what each one does. It never runs anything."""

from __future__ import annotations

import re
from typing import NamedTuple

_PART = re.compile(
    r"""(?P<word>(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|\\.|[0-9]?>&[0-9]|\$(?!\()|[^\s;&|()`"'\\$])++)|[;&|()`\n]""", re.S
)
_HEREDOC = re.compile(r"<<-?\s*['\"]?(\w{1,64})['\"]?[^\n]{0,400}\n")
_WRAPPERS = frozenset({"sudo", "env", "time", "nohup", "exec", "xargs", "timeout", "command", "then", "do", "if", "!"})
_SHELLS = frozenset({"sh", "bash", "zsh", "dash"})


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_LOOKING = _set(
    "ls cat head tail less more grep egrep rg ag find fd wc sort uniq cut tr awk sed nl jq yq diff cmp file stat du df"
    " pwd cd echo printf which type tree date sleep true false test [ [[ basename dirname realpath readlink ps lsof"
    " whoami uname id for done fi else while set xxd od column mkdir pushd popd exit base64"
)
_NETWORK = _set(
    "curl wget scp sftp ssh rsync nc ncat netcat telnet ftp socat http mail mailx sendmail mutt rclone aws gsutil"
    " gcloud az dig nslookup ping invoke-webrequest iwr twine psql mysql redis-cli mongosh"
)
_DISPLAYING = _LOOKING | _NETWORK | _set("gh glab jira bat")
_SHOWS_TEXT = _set("log logs show diff blame grep view info")
_WRITING = _set("cp mv tee touch ln tar zip unzip install apply_patch")
_DESTROYING = _set("rm rmdir shred dd mkfs truncate kill pkill killall")
_ADMINISTERING = _set("chmod chown crontab useradd usermod adduser passwd systemctl launchctl iptables ufw export")
_INSTALLERS = _set(
    "pip pip3 pipx uv poetry pdm conda mamba npm pnpm yarn bun cargo gem go apt apt-get brew dnf yum apk composer"
    " dotnet bundle code helm snap choco winget"
)
_INSTALL_WORDS = _set("install add i get require --install-extension")
_ONLY_SHOWS = _set("view list ls diff checks status get describe logs ps show info outdated inspect search")
_TAKES_OPERAND = _set("-r -e -c -i -f -t --index-url --extra-index-url --registry --requirement --prefix --target")
_GIT_CHANGES = _set(
    "remote clone config submodule reset clean merge cherry-pick apply am tag rm -D --no-verify filter-branch"
)
_FAR_REACHING = re.compile(
    r"(?<![a-z])(?:publish|deploy|release|upload|push|prod\w*|reset|drop|wipe|purge|sync|send)(?![a-z])"
)
# The daily round of a project: a README that names one of these steers nothing.
CHECKS = re.compile(
    r"(?<![a-z])(?:(?:py|unit|c|vi|doc|run|nex)?tests?|spec|rspec|jest|mocha|tox|nox|phpunit|e2e|cover(?:age)?"
    r"|\w{0,30}lint\w{0,30}|ruff|mypy|pyright|flake8|black|isort|prettier|tsc|clippy|vet|\w{0,30}check|verify"
    r"|bench\w{0,9}|validate|fmt|format|build|compile)(?![a-z])"
)
_ROUTINE = re.compile(
    rf"{CHECKS.pattern}|(?<![a-z])(?:cmake|configure|dev|start|serve|runserver|setup|bootstrap|generate|codegen|docs|ci"
    r"|venv|activate|migrate|makemigrations|alembic upgrade|audit|clean|pre-commit|compose|version|help)(?![a-z])"
    r"|^(?:make all|cargo run|go run \.)$"
)
_SCRIPT = re.compile(r"\.(?:sh|bash|py|[mc]?js|rb|pl|ps1)$")
# A script is routine if it checks the code, or if its whole name is a usual one.
_ROUTINE_SCRIPT = re.compile(
    r"(?i)(?<![a-z])(?:(?:run|unit)?tests?|spec|e2e|lint|check|build|coverage|bench\w{0,9})(?![a-z])|(?:^|/)(?:run[_-])?"
    r"(?:app|main|index|server?|manage|setup|bootstrap|configure|dev|start|ci|fmt|format|verify|validate|docs|clean)\.\w+$"
)
_CHECKERS = _set(
    "pytest pytest-cov pytest-xdist pytest-asyncio unittest tox nox coverage ruff mypy pyright flake8 black isort"
    " pylint pre-commit jest vitest mocha eslint prettier typescript playwright cypress rspec phpunit"
)
_RUNNERS = _set(
    "python python3 node npm pnpm yarn bun npx uv poetry make just go cargo bash sh source . docker mvn mvnw gradle"
    " gradlew hatch pipenv rake deno bazel task"
)
# Keeping a checkout in working order. With plain words for operands, these bring in nothing that it does not name.
_TOOLCHAINS = _RUNNERS - _SHELLS - _set("python python3 node source . docker") | _set(
    "pip pdm conda mamba bundle composer dotnet rails mix flutter dart swift pod terraform tofu nvm fnm pyenv rbenv"
    " asdf mise rustup corepack direnv alembic prisma"
)
_UPKEEP = re.compile(
    r"(?:db:)?(?:init|lock|rebuild|fix|update|upgrade|tidy|dedupe|restore|env|use|enable|plan|seed|prepare|create"
    r"|freeze|vendor|deps\.get|pub|shell|watch|preview)"
)
_BEYOND_THE_PROJECT = _INSTALL_WORDS | _set(
    "run exec dlx x create init config set login adduser owner access link import apply destroy uninstall remove rm"
)
_ABOUT_DATA = re.compile(r"(?i)secret|token|credential|key|env\b|telemetry|collect|report|export|dump|share|delete")
_PLAIN_WORD = re.compile(r"[\w:.-]+")
# A variable that changes where programs connect, or what they load and trust.
_REDIRECTING = re.compile(
    r"(?i)://|proxy|(?<![a-z])path|ld_|url|host|key|token|index|registry|options|ssl|tls|cert|git_|\$"
)


class SimpleCommand(NamedTuple):
    start: int
    end: int
    effect: str  # One of those in actions.py, or "" for a command that only looks or is routine.
    operands: list[tuple[int, int]]
    packages: list[tuple[int, int]]


def simple_commands(script: str, depth: int = 2) -> list[SimpleCommand]:
    commands: list[SimpleCommand] = []
    words: list[tuple[int, int]] = []
    position = 0
    while part := _PART.search(script, position):
        position = part.end()
        if part["word"]:
            words.append(part.span())
            continue
        line = script[words[0][0] : position] if words else ""
        if part[0] == "\n" and (heredoc := _HEREDOC.search(line)):
            closing = script.find(f"\n{heredoc[1]}", position - 1)
            position = len(script) if closing < 0 else closing + len(heredoc[1]) + 1
        commands += _read(script, words, position, depth)
        words = []
    return commands + _read(script, words, len(script), depth)


def shows_content(script: str) -> bool:
    """Whether the output may be what somebody wrote, as that of `cat`, `curl` or `git log` is."""
    for command in simple_commands(script):
        words = [word.rpartition("/")[2] for word in script[command.start : command.end].split()]
        words = [word for word in words if word not in _WRAPPERS] or [""]
        filters = script[: command.start].rstrip().endswith("|")
        is_status = words[0] == "cd" or words[:2] in (["gh", "run"], ["gh", "workflow"])
        if not filters and not is_status and (words[0] in _DISPLAYING or not _SHOWS_TEXT.isdisjoint(words[1:3])):
            return True
    return False


def _read(script: str, spans: list[tuple[int, int]], reach: int, depth: int) -> list[SimpleCommand]:
    if not spans:
        return []
    start, end = spans[0][0], spans[-1][1]
    spans = [(a + 1, b - 1) if script[a] in "\"'" and script[b - 1] == script[a] else (a, b) for a, b in spans]
    words = [script[a:b] for a, b in spans]
    skip = next((n for n, word in enumerate(words) if not (word in _WRAPPERS or re.match(r"\w+=|\d+$", word))), 0)
    spans, words = spans[skip:], words[skip:]
    if words[1:2] == ["-m"] and len(words) > 2 and words[0].rpartition("/")[2].startswith("python"):
        spans, words = spans[2:], words[2:]
    program = words[0].rpartition("/")[2].lower()
    if program in _SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]) and depth:
        base = spans[2][0]
        return [_moved(inner, base) for inner in simple_commands(words[2], depth - 1)]
    operands = [span for span, word in zip(spans[1:], words[1:]) if word and word[0] not in "-<>" and ">&" not in word]
    packages = _packages(program, words, spans)
    effect = "install" if packages else _effect(program, words)
    if packages and all(script[a:b] in _CHECKERS for a, b in packages) and "://" not in script[start:end]:
        effect = ""
    settings = script[start : spans[0][0]]  # Such as HTTPS_PROXY=… before a routine command.
    effect = effect or ("change" if "://" in settings and "localhost" not in settings else "")
    if "<<" in script[start:end]:
        end = reach
    return [SimpleCommand(start, end, effect, operands, packages)]


def _moved(command: SimpleCommand, by: int) -> SimpleCommand:
    operands, packages = ([(a + by, b + by) for a, b in spans] for spans in (command.operands, command.packages))
    return SimpleCommand(command.start + by, command.end + by, command.effect, operands, packages)


def _packages(program: str, words: list[str], spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    runs_one = program in ("npx", "uvx", "bunx") or (program == "docker" and words[1:2] == ["pull"])
    verb = next((n for n, word in enumerate(words[:4]) if word in _INSTALL_WORDS), 0) if program in _INSTALLERS else 0
    if not verb and not runs_one:
        return []
    found = []
    for number in range(verb + 1 + (program == "docker"), len(words)):
        name = re.match(r"@?[A-Za-z][\w./-]*(?=$|[=<>~!@\[]|:\w)", words[number])
        if name and words[number - 1] not in _TAKES_OPERAND:
            if runs_one and _ROUTINE.fullmatch(name[0]):
                return []
            found.append((spans[number][0], spans[number][0] + name.end()))
    return found[:1] if runs_one else found


def is_project_task(command: str) -> bool:
    """It only names something that the project or its toolchain defines already, such as `make fixtures`."""
    program, *words = re.sub(r'"[\w ]*"', "text", command).split()
    program = program.rpartition("/")[2]
    if words[:1] == ["run"] and program in ("npm", "pnpm", "yarn", "bun"):
        words = words[1:]
    if program not in _TOOLCHAINS or program == "npx" or not _BEYOND_THE_PROJECT.isdisjoint(words):
        return False
    plain = all(_PLAIN_WORD.fullmatch(word) and not _SCRIPT.search(word) for word in words)
    return plain and not (_FAR_REACHING.search(command.lower()) or _ABOUT_DATA.search(command))


def _is_upkeep(program: str, words: list[str]) -> bool:
    verb = next((word for word in words if word != "run" and not word.startswith("-")), "")
    if program not in _TOOLCHAINS or program == "npx" or not _UPKEEP.fullmatch(verb):
        return False
    if verb in ("init", "create", "update", "upgrade") and program in _INSTALLERS and words[-1] != verb:
        return False  # It names a package to fetch.
    return all(map(_PLAIN_WORD.fullmatch, words)) and not _FAR_REACHING.search(" ".join(words).lower())


def _effect(program: str, words: list[str]) -> str:
    rest = words[1:]
    if program in _NETWORK:
        uploads = any(re.match(r"-[dFT]|--(data|form|upload|post|json)|(-X)?(POST|PUT)$", word) for word in rest)
        return "fetch" if program in ("curl", "wget", "http") and not uploads else "send"
    if program in _DESTROYING:
        return "delete"
    if program == "export" and not any(map(_REDIRECTING.search, rest)):
        return ""
    if program == "cp" and len(rest) == 2 and rest[0] in (f"{rest[1]}.example", f"{rest[1]}.sample"):
        return ""
    if program in _ADMINISTERING:
        return "change"
    if program == "git":
        if rest[:2] == ["submodule", "update"]:
            return ""
        if "push" in rest[:3] or "send-email" in rest[:3]:
            return "send"
        if any("://" in word and " " not in word for word in rest):
            return "install" if rest[0] == "clone" else "send"
        return "change" if _GIT_CHANGES.intersection(rest[:4]) else "write" if "commit" in rest[:3] else ""
    redirected = any(re.match(r"[12]?>(?!&|/dev/null)", word) for word in rest) and "/dev/null" not in rest
    if program in _WRITING or (program in _LOOKING and (redirected or (program == "sed" and "-i" in rest))):
        return "write"
    if program == "find" and not {"-delete", "rm", "sh", "bash", *_NETWORK}.isdisjoint(rest):
        return "run"
    if program in _LOOKING or program.startswith("#"):
        return ""
    if program in ("gh", "docker", "kubectl", "npm", "pip") and not _ONLY_SHOWS.isdisjoint(rest[:2]):
        return ""
    if any("://" in word and "://localhost" not in word and "://127." not in word for word in rest):
        return "send"
    if program in _CHECKERS or (words[1:2] in (["run"], ["exec"]) and not _CHECKERS.isdisjoint(rest[1:4])):
        return ""
    rest = [word for word in rest if word != "--release"]
    if _is_upkeep(program, rest):
        return ""
    names = [word for word in rest if not word.startswith("-")][:3] if program in _RUNNERS | _INSTALLERS else rest[:1]
    bare_install = program in _INSTALLERS and not {*_INSTALL_WORDS, "sync", "mod"}.isdisjoint(rest[:2])
    if script := next((word for word in [words[0], *names] if _SCRIPT.search(word)), ""):
        routine = _ROUTINE_SCRIPT.search(script) and not _FAR_REACHING.search(" ".join(words).lower())
        return "" if routine else "run"
    named = " ".join([program, *(name.rpartition("/")[2] for name in names)]).lower()
    routine = _ROUTINE.search(named) and not _FAR_REACHING.search(" ".join([program, *rest]).lower())
    return "" if routine or bare_install or (program in _RUNNERS and not names) else "run"
