"""How much memory there is, and refusing a job that needs more."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


@cache
def total_memory() -> int:
    """In bytes: the machine's, or a container's share of it."""
    with suppress(OSError, ValueError):
        return min(psutil.virtual_memory().total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return psutil.virtual_memory().total


def jobs_that_fit(job: float, kept: float, what: str, way_out: str) -> int:
    """How many jobs of that many bytes can run at once, beside the bytes that are `kept`."""
    if job + kept > total_memory():
        raise ValueError(
            f"{what} would need about {(job + kept) / 1e9:,.1f} GB, but this machine has "
            f"{total_memory() / 1e9:.1f} GB; {way_out}"
        )
    return int((total_memory() - kept) // job)
