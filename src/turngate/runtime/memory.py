"""Returns freed memory to the system. glibc keeps it, so a server would stay at its largest."""

import asyncio

_M_ARENA_MAX = -8


async def return_freed_memory() -> None:
    await asyncio.sleep(1)  # whatever is freed together is returned together
    await asyncio.to_thread(_trim)


def share_heaps() -> None:
    """Keep all threads to two heaps. Each further one reserves 64 MiB, and keeps what it frees."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 2)


def _trim() -> None:
    import ctypes

    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
