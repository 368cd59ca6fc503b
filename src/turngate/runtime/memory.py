"""Returns freed memory to the system. glibc keeps it, so a server would stay at its largest."""

import asyncio


async def return_freed_memory() -> None:
    await asyncio.sleep(1)  # whatever is freed together is returned together
    await asyncio.to_thread(_trim)


def _trim() -> None:
    import ctypes

    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
