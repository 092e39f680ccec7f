"""A name is public if, and only if, the manual or an example shows it, or did when released."""

import ast
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

import agentvera_core
from tests.support.manual import PAGES, ROOT, blocks

# These pages speak of the inside, or of the past.
_NOT_FOR_HOSTS = {"measurements.md", "CHANGELOG.md", "CONTRIBUTING.md"}
MANUAL = [page for page in PAGES if page.name not in _NOT_FOR_HOSTS]
PROGRAMS = [
    *("\n".join(blocks(page, "python")) for page in MANUAL),
    *(path.read_text() for path in ROOT.glob("examples/**/*.py")),
]
TOP_LEVEL = [each.name for each in pkgutil.iter_modules(agentvera_core.__path__)]
MODULES = {
    name: importlib.import_module(name)
    for name in (
        "agentvera_core",
        *(f"agentvera_core.{name}" for name in TOP_LEVEL if not name.startswith("_")),
        "agentvera_core.adapters.agents",
        "agentvera_core.command.view",
        "agentvera_core.testing.strategies",
    )
}
# The manual points at these modules, and so shows all their classes.
SHOWN_WHOLE = [f"agentvera_core.{name}" for name in ("effects", "errors", "events", "updates")]

each_module = pytest.mark.parametrize("module", MODULES)


def public_paths():
    names = (f"{path}.{name}" for path, module in MODULES.items() for name in module.__all__)
    return {*MODULES, *names}


def paths_used_by(program):
    """The dotted path of each name that a program takes from the package."""
    nodes = list(ast.walk(ast.parse(program)))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {each.asname or each.name: prefix + each.name for each in node.names}
    through_a_module = {
        f"{imported[node.value.id]}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Name)
        and imported.get(node.value.id) in MODULES
    }
    paths = {*imported.values(), *through_a_module}
    return {path for path in paths if path.partition(".")[0] == "agentvera_core"}


def paths_shown():
    in_prose = (re.findall(r"`(agentvera_core(?:\.\w+)+)`", page.read_text()) for page in MANUAL)
    return set().union(*in_prose, *map(paths_used_by, PROGRAMS))


def words_set_as_code():
    prose = (re.sub(r"(?ms)^```.*?^```$", "", page.read_text()) for page in MANUAL)
    spans = (span for text in prose for span in re.findall(r"`([^`]+)`", text))
    return {word for span in spans for word in re.findall(r"\w+", span)}


def classes_defined_in(module):
    members = vars(MODULES[module]).items()
    classes = (name for name, it in members if inspect.isclass(it) and it.__module__ == module)
    return {name for name in classes if not name.startswith("_")}


def test_the_manual_and_the_examples_use_only_public_paths():
    assert paths_shown() - public_paths() == set()


@each_module
def test_a_class_that_the_manual_shows_is_public(module):
    shown = classes_defined_in(module)
    if module not in SHOWN_WHOLE:
        shown &= words_set_as_code()
    assert shown - set(MODULES[module].__all__) == set()


@each_module
def test_every_public_name_is_shown(module):
    released = paths_used_by("\n".join(blocks(ROOT / "tests/released/imports.md", "python")))
    shown = words_set_as_code() | {path.rpartition(".")[2] for path in paths_shown() | released}
    if module in SHOWN_WHOLE:
        shown |= classes_defined_in(module)
    assert set(MODULES[module].__all__) - shown == set()


@each_module
def test_a_module_with_no_underscore_has_public_names_and_they_exist(module):
    names = MODULES[module].__all__
    assert names
    assert [name for name in names if not hasattr(MODULES[module], name)] == []


def test_dir_lists_the_names_that_are_not_yet_imported():
    program = """
import agentvera_core, agentvera_core.server, agentvera_core.adapters, agentvera_core.testing
for it in agentvera_core, agentvera_core.server, agentvera_core.adapters, agentvera_core.testing:
    assert set(it.__all__) - set(vars(it)) and set(it.__all__) <= set(dir(it)), it
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_private_name_is_not_found_through_a_lazy_package():
    with pytest.raises(AttributeError, match="'agentvera_core' has no attribute 'check_prompt'"):
        _ = agentvera_core.check_prompt
