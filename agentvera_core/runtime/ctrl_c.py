"""Keeping Ctrl-C out of the runtime's own steps.

asyncio turns Ctrl-C into a cancellation of the main task. Trio raises it in whichever code is
running, unless a function on the stack is marked; it then comes at the main task's next wait.
"""

import inspect
import sys


def defer_ctrl_c() -> None:
    """Mark every function and method of this package, and so all that they call."""
    if (trio := sys.modules.get("trio")) is None:
        return
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}."):
            classes = [each for each in vars(module).values() if inspect.isclass(each)]
            for owner in (module, *classes):
                for member in vars(owner).values():
                    if inspect.isfunction(member) and member.__module__ == name:
                        trio.lowlevel.enable_ki_protection(inspect.unwrap(member))
