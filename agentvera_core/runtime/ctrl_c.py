"""Keeping Ctrl-C out of the runtime's own steps.

Trio raises Ctrl-C in whichever code is running, unless a function on the stack is marked; it then
comes at the main task's next wait. asyncio turns the first into a cancellation of the main task,
but raises the second anywhere, its own loop included. That can lose the news that a process has
exited, and whoever waits for it then waits for ever.
"""

import inspect
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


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


@contextmanager
def deferring_second_ctrl_c() -> Iterator[None]:
    """Have `asyncio.run` handle Ctrl-C between two of its loop's callbacks."""
    usual: Any = signal.getsignal(signal.SIGINT)
    if not _is_of_asyncio_run(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return
    loop, is_inside = sys.modules["asyncio"].get_running_loop(), True

    def defer(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, usual)  # so that pressing again gets out of a blocked loop
        loop.call_soon_threadsafe(handle)

    def handle() -> None:
        usual(signal.SIGINT, None)  # raises, unless this is the first
        if is_inside:
            signal.signal(signal.SIGINT, defer)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        is_inside = False
        if signal.getsignal(signal.SIGINT) is defer:
            signal.signal(signal.SIGINT, usual)


def _is_of_asyncio_run(handler: object) -> bool:
    """A handler of the host's own is left alone."""
    return getattr(getattr(handler, "func", None), "__module__", "") == "asyncio.runners"
