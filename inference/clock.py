"""Warm timings for the benchmarks."""

import timeit
from collections.abc import Callable

import numpy as np


def milliseconds(call: Callable[[], object], repeats: int = 5) -> float:
    """The median, after a first call that does not count."""
    call()
    return 1e3 * float(np.median(timeit.repeat(call, number=1, repeat=repeats)))
