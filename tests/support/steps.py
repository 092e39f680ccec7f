"""Work counted in function calls, which unlike time is the same on any machine."""

import gc
import sys
from contextlib import contextmanager


class Steps:
    count = 0

    def __call__(self, frame, event, argument):
        self.count += event in ("call", "c_call")


@contextmanager
def counting_steps():
    """Those of this thread."""
    steps, before = Steps(), sys.getprofile()
    gc.disable()  # or the finalisers of other tests' objects would count
    sys.setprofile(steps)
    try:
        yield steps
    finally:
        sys.setprofile(before)
        gc.enable()
