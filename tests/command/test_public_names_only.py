"""The command is a host like any other: what it does, a user's own program can."""

import ast
import importlib
from importlib.util import resolve_name

from tests.support.manual import ROOT

PACKAGE = "agentvera_core.command"
SOURCES = {
    path.name: ast.parse(path.read_text("utf-8"))
    for path in ROOT.glob("agentvera_core/command/*.py")
}
PUBLIC_SUBMODULES = {"agentvera_core.adapters.agents"}


def is_public(module, name):
    is_a_public_module = (
        module.count(".") <= 1 and "._" not in module
    ) or module in PUBLIC_SUBMODULES
    return is_a_public_module and name in importlib.import_module(module).__all__


def test_it_imports_only_public_names():
    taken = set()
    for node in (node for tree in SOURCES.values() for node in ast.walk(tree)):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), PACKAGE)
            taken |= {(module, each.name) for each in node.names}
        elif isinstance(node, ast.Import):
            taken |= {(each.name, "") for each in node.names}
    ours = {
        each for each in taken if each[0].startswith("agentvera_core") and PACKAGE not in each[0]
    }
    assert ("agentvera_core", "Orchestrator") in ours
    assert [each for each in ours if not is_public(*each)] == []


def test_it_touches_no_private_attribute_but_its_own():
    private = [
        f"{name}: {ast.unparse(node)}"
        for name, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and ast.unparse(node.value) != "self"
    ]
    assert private == []
