"""The five helper tools, as an MCP server on loopback and as the ``agentvera-agents`` command."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names

if TYPE_CHECKING:
    from .grants import Grant
    from .helper_server import HelperServer
    from .tools import INSTRUCTIONS, SERVER_NAME, TOOL_NAMES
    from .wire import TOKEN_VARIABLE, URL_VARIABLE
else:
    # The agentvera-agents command passes through here, with only the standard library.
    __getattr__, __dir__ = lazy_names(__name__, [".tools", ".wire", ".grants", ".helper_server"])

__all__ = [
    "INSTRUCTIONS",
    "SERVER_NAME",
    "TOKEN_VARIABLE",
    "TOOL_NAMES",
    "URL_VARIABLE",
    "Grant",
    "HelperServer",
]
