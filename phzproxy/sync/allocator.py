"""Handing back the memory that a sync used only in passing."""

import ctypes
import gc
import platform

from phzproxy.zones.catalog import ZoneImage

_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
# What a smaller zone leaves is little, and the next one uses it again.
_LARGE_ZONE_SETS = 5000


def limit_heap_growth() -> None:
    if _has_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        # Left to itself the threshold rises to a zone's size, and freed zones stay in the heap.
        mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        # Each of the sync's threads would keep a heap of its own.
        mallopt(_M_ARENA_MAX, 1)


def release_leftovers(built: ZoneImage | None) -> None:
    """Call this once an image is built. A large one leaves twice its size unused but held."""
    if built and built.record_sets >= _LARGE_ZONE_SETS:
        # Also empties Python's lists of spare tuples and dicts, each of which can pin an arena.
        gc.collect()
        if _has_glibc():
            ctypes.CDLL(None).malloc_trim(0)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
