"""Lets queries come before a sync when the two share a core."""

import os
import sys
import threading
from contextlib import suppress

# A worker then gets three quarters of a shared core. With half, it falls behind on new names.
NICER_BY = 5

_this_thread = threading.local()


def give_way() -> None:
    """Lower the calling thread's priority, once and for good."""
    if getattr(_this_thread, "gave_way", False):
        return
    _this_thread.gave_way = True
    # Workers inherit the main thread's priority, and only Linux has one for each thread.
    if sys.platform == "linux" and threading.current_thread() is not threading.main_thread():
        with suppress(OSError):  # A sandbox may forbid it.
            os.nice(NICER_BY)
