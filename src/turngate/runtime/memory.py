"""Returns freed memory to the system. glibc keeps it, so a server would stay at its largest."""

import asyncio

from turngate.libc import c_function

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_LARGE_BYTES = 8 << 20


async def return_freed_memory() -> None:
    await asyncio.sleep(1)  # whatever is freed together is returned together
    await asyncio.to_thread(_trim)


def keep_heaps_small() -> None:
    """Have all threads share two heaps, and keep large blocks out of them.

    Each heap reserves 64 MiB. A block outside the heaps goes back to the system once it is freed.
    """
    if mallopt := c_function("mallopt"):
        mallopt(_M_ARENA_MAX, 2)
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)  # as glibc does when it adjusts the two itself


def _trim() -> None:
    if malloc_trim := c_function("malloc_trim"):
        malloc_trim(0)
