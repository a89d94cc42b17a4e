"""Keeping the process no larger than what it uses."""

import ctypes
import mmap
from pathlib import Path

_STATM = Path("/proc/self/statm")
_SLACK = 96 << 20


def resident_bytes() -> int:
    """Return the memory that this process holds, or 0 on a system that does not tell."""
    return int(_STATM.read_text().split()[1]) * mmap.PAGESIZE if _STATM.exists() else 0


class Trimmer:
    """Hands freed memory back to the system, whenever the process has grown.

    glibc keeps freed blocks for the thread that had them, and buffers of ever-changing
    sizes leave many. Trimming every time would cost a page error for each one reused.
    """

    def __init__(self) -> None:
        self._floor = 0

    def trim(self) -> None:
        if resident_bytes() > self._floor + _SLACK:
            ctypes.CDLL(None).malloc_trim(0)
            self._floor = resident_bytes()
