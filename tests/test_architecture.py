"""The import order of docs/architecture.md, and the rules that let modules become one verifier file."""

import ast
import sys
from collections import Counter

import pytest

from keelmark.export.verifier import verifier_modules
from support.outside import PROJECT

ORDER = [
    "proof",
    "events",
    "agents",
    "verify",
    "formats",
    "masking",
    "store",
    "session",
    "capture",
    "forensics",
    "catalogue",
    "anchor",
    "export",
    "witness",
    "web",
    "team",
    "cli",
]
PACKAGE = PROJECT / "src" / "keelmark"
PACKAGES = sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py"))


def imports_of(package):
    for path in (PACKAGE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_only_those_above_it(package):
    below = tuple(f"keelmark.{name}." for name in ORDER[ORDER.index(package) + 1 :])
    assert [found for found in imports_of(package) if f"{found[1]}.".startswith(below)] == []


@pytest.mark.parametrize("package", ORDER[:4])
def test_the_verifiers_packages_need_no_library(package):
    allowed = {*sys.stdlib_module_names, "keelmark"}
    assert [found for found in imports_of(package) if found[1].split(".")[0] not in allowed] == []


def test_the_verifiers_modules_can_share_one_namespace():
    defined, imported = Counter(), {}
    for module, source in verifier_modules().items():
        assert "from keelmark" not in source, f"{module} imports keelmark in a way that cannot be taken out"
        for node in ast.parse(source).body:
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                defined[node.name] += 1
            elif isinstance(node, (ast.Assign, ast.AnnAssign)):
                names = [
                    each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
                ]
                defined.update({each.id for each in names if not each.col_offset or each.id.isupper()})
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                for alias in node.names:
                    origin = getattr(node, "module", None), alias.name.split(".")[0]
                    assert imported.setdefault(alias.asname or origin[1], origin) == origin
    assert [name for name, count in defined.items() if count > 1 or name in imported] == []
