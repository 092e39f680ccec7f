"""Where programs and their packages lie in a home, so that a sandbox can show just those."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..footprint import CACHE_HOME, CONFIG_HOME, DATA_HOME
from .rules import resolve

TOOLCHAINS = (
    *("${PYENV_ROOT:-~/.pyenv}", "~/.local/lib", "~/.local/pipx", "${CONDA_PREFIX}", "~/.rye"),
    *("${UV_PYTHON_INSTALL_DIR}", f"{DATA_HOME}/uv/python", f"{DATA_HOME}/uv/tools"),
    *("${NVM_DIR:-~/.nvm}", "${VOLTA_HOME:-~/.volta}", "~/.bun", "~/.deno", "~/.yarn/berry"),
    *(f"${{CARGO_HOME:-~/.cargo}}/{name}" for name in ("bin", "env", "registry", "git")),
    *("${RUSTUP_HOME:-~/.rustup}", "${GOPATH:-~/go}/pkg", "${GOROOT}"),
    *("${JAVA_HOME}", "~/.sdkman", "~/.m2/repository", "~/.m2/wrapper", "~/.gradle/caches"),
    *("~/.gradle/wrapper", "${ANDROID_HOME}", "~/.dotnet/sdk", "~/.nuget/packages", "~/.rbenv"),
    *("~/.rvm", "~/.gem/ruby", "${ASDF_DATA_DIR:-~/.asdf}", "~/.tool-versions", "~/.ghcup"),
    *("~/.opam", "~/.nix-profile", "/run/current-system", f"{CONFIG_HOME}/mise/config.toml"),
    *(f"{DATA_HOME}/{name}" for name in ("fnm", "mise", "pipx", "pnpm", "virtualenvs")),
    *(f"{CACHE_HOME}/{name}" for name in ("ms-playwright", "node/corepack", "pypoetry")),
    *("${SSL_CERT_FILE}", "${SSL_CERT_DIR}", "${NODE_EXTRA_CA_CERTS}", "${REQUESTS_CA_BUNDLE}"),
    *("${CURL_CA_BUNDLE}", "${GIT_SSL_CAINFO}", "/etc/resolv.conf"),
)
# Tools fail if they cannot write here. A job reads what is there, and its writes are its own.
CACHES = (
    *("${UV_CACHE_DIR}", "${npm_config_cache:-~/.npm}/_cacache", "${GOCACHE}"),
    *(f"{CACHE_HOME}/{name}" for name in ("uv", "pip", "yarn", "go-build", "pre-commit")),
    *("${CARGO_HOME:-~/.cargo}/registry", "${CARGO_HOME:-~/.cargo}/git", "${GOPATH:-~/go}/pkg"),
    *("~/.m2/repository", "~/.gradle/caches", "~/.gradle/wrapper", f"{DATA_HOME}/pnpm/store"),
)
CACHE_FOLDERS = (
    *(CACHE_HOME, "${npm_config_cache:-~/.npm}", "${UV_CACHE_DIR}", "${GOCACHE}"),
    *("~/go", "~/.m2", "~/.gradle"),
)
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "conda-meta")


def needed_by_folder(programs: Path) -> Iterator[Path]:
    """What the programs in one entry of PATH need."""
    yield from _installed_with(programs)
    with suppress(OSError), os.scandir(programs) as entries:
        for link in [Path(entry) for entry in entries if entry.is_symlink()]:
            yield from needed_by_program(link)


def needed_by_program(program: Path) -> Iterator[Path]:
    real, links = resolve(program)
    if os.path.isfile(real):  # noqa: PTH113 - never raises
        yield program
        for folder in {path.parent for path in (real, *links)}:
            if folder.name == "bin" or "node_modules" in folder.parts:
                yield from _installed_with(folder)


def _installed_with(programs: Path) -> Iterator[Path]:
    """Never the whole parent, which for ~/.docker/bin or ~/work/bin holds much else."""
    yield programs
    if "node_modules" in programs.parts:
        yield Path(*programs.parts[: programs.parts.index("node_modules") + 1])
    elif programs.name == "shims":
        yield programs.parent / "versions"
    elif programs.name == "bin" and programs.parent.name != ".local":
        prefix = programs.parent
        personal = "share" if prefix == Path.home() else None
        yield from (prefix / name for name in _BESIDE_PROGRAMS if name != personal)
