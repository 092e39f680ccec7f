"""Public names that are imported only when they are first used.

The ``agentvera-agents`` command runs with only the standard library, so the packages on its way
may import nothing else. And a name that needs an extra must not keep the others from a host.
"""

import sys
from collections.abc import Callable
from importlib import import_module


def lazy_names(
    package_name: str, modules: list[str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's ``__getattr__`` and ``__dir__``.

    A name in its ``__all__`` is sought in these relative modules, in order. So one that needs an
    extra comes last.
    """
    package = sys.modules[package_name]

    def find(name: str) -> object:
        if name in package.__all__:
            for module in (import_module(each, package_name) for each in modules):
                if hasattr(module, name):
                    setattr(package, name, getattr(module, name))
                    return getattr(module, name)
        raise AttributeError(f"module {package_name!r} has no attribute {name!r}")

    def names() -> list[str]:
        return sorted({*vars(package), *package.__all__})

    return find, names
