"""What this machine's processor can do. It imports nothing that reads those facts too early."""

from functools import cache
from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")
_AVX512 = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"})


@cache
def flags() -> frozenset[str]:
    """Return the instruction sets by Linux's names, or none on another system."""
    lines = _CPUINFO.read_text().splitlines() if _CPUINFO.exists() else []
    listed = next((line for line in lines if line.startswith("flags")), "")
    return frozenset(listed.partition(":")[2].split())


def has_avx512() -> bool:
    return flags() >= _AVX512


def runs_bfloat16() -> bool:
    """Tell whether oneDNN runs bfloat16 here at all. With AVX-512 alone, it emulates it."""
    return has_avx512()


def has_native_bfloat16() -> bool:
    """Every processor with AMX has these instructions too."""
    return "avx512_bf16" in flags()
