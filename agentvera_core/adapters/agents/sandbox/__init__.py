"""The library's own sandbox, which agents, set-up commands and checks share.

One table, `PathRules`, says what a job may do at each path. `Sandbox` draws it up. Bubblewrap or
srt enforces it, the CLIs' own sandboxes are given it as well, and requests are answered from it.
"""

from .bubblewrap import Bubblewrap, is_root
from .cli_sandbox import CliSandbox, masked_paths
from .hints import network_hint, path_hint
from .probe import SandboxProbe, find_program
from .repository import Repository
from .rules import Mode, PathRules
from .sandbox import PROJECT_SETTINGS, Sandbox, has_content
from .srt import file_settings

__all__ = [
    "PROJECT_SETTINGS",
    "Bubblewrap",
    "CliSandbox",
    "Mode",
    "PathRules",
    "Repository",
    "Sandbox",
    "SandboxProbe",
    "file_settings",
    "find_program",
    "has_content",
    "is_root",
    "masked_paths",
    "network_hint",
    "path_hint",
]
