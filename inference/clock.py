"""Timings for the benchmarks."""

import os
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable

import numpy as np


def milliseconds(call: Callable[[], object], repeats: int = 5) -> float:
    """The median, after a first call that does not count."""
    call()
    return 1e3 * float(np.median(timeit.repeat(call, number=1, repeat=repeats)))


def process(command: Callable[[str], list], cores: set[int], **environment: str) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        child = subprocess.Popen(
            ["taskset", "-c", ",".join(map(str, cores)), *command(out)],
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, command(out)
        return time.perf_counter() - start, usage.ru_maxrss / 1e6
