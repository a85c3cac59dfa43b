"""Runs Node programs that import `keelmark`, installed from `npm pack`, and the real model clients."""

import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from keelmark.store.lock import FileLock
from support.outside import PROJECT, tool

_NOT_SOURCE = ("node_modules", "dist")


@cache
def node_project():
    """A folder with the packed SDK installed, and a built copy of js/ in `package`. Made again when js/ changes."""
    tools, source = tool("js/node_modules").parent, PROJECT / "js"
    paths = sorted(path for pattern in ("*.js*", "src/*", "test/*") for path in source.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
    project = tools / f"project-{digest}"
    with FileLock(str(tools / "build.lock"), 600):
        if not (project / "node_modules/keelmark/package.json").exists():
            shutil.rmtree(project, ignore_errors=True)
            shutil.copytree(source, project / "package", ignore=shutil.ignore_patterns(*_NOT_SOURCE))
            (project / "package.json").write_text('{"type": "module", "private": true}')
            npm("pack", "--pack-destination", "..", cwd=project / "package")
            npm("install", "--offline", "--no-audit", "--no-fund", *project.glob("*.tgz"), cwd=project)
    return project


def npm(*arguments, cwd, **environment):
    environment |= {"npm_config_update_notifier": "false"}
    done = subprocess.run(["npm", *arguments], cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def node_script(source, *arguments, signing=True, **options):
    """Start an ES module, with pipes for its text. With `signing`, it finds the `keelmark` command on its PATH."""
    folders = [str(Path(sys.executable).parent)] if signing else []
    environment = os.environ | {"PATH": os.pathsep.join([*folders, "/usr/bin", "/bin"])}
    command = [shutil.which("node"), "--input-type=module", "-e", source, "--", *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=node_project(), env=environment, text=True, **pipes | options)


def run_node(source, *arguments, given=None, **options):
    """Run one to its end. Returns what it printed on its two outputs."""
    process = node_script(source, *arguments, **options)
    printed = process.communicate(given, timeout=300)
    assert process.returncode == 0, printed
    return printed
