"""A process for each core, since threads on short files mostly wait for the interpreter."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from itertools import batched
from typing import Any

from jax._src.xla_bridge import backends_are_initialized
from threadpoolctl import threadpool_limits

from hdm_ppl.inference.memory import total_memory
from hdm_ppl.inference.runtime import cores

_FEWEST_ITEMS_EACH, _ITEMS_A_TASK, _BYTES_EACH = 16, 4, 2**30
_inherited: dict[str, Callable] = {}


def processes_for(items: int) -> int:
    """A fork is quick to start, but safe only on Linux, and before JAX has started its threads."""
    if sys.platform != "linux" or backends_are_initialized() or os.path.exists("/dev/nvidiactl"):
        return 1
    return max(1, min(cores(), items // _FEWEST_ITEMS_EACH, total_memory() // _BYTES_EACH))


def _start(work: Callable, shares: Any) -> None:
    def outlive_nobody() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    _inherited["work"] = work
    os.sched_setaffinity(0, shares.get())  # by which XLA sizes its pool
    threadpool_limits(1, "blas")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=outlive_nobody, daemon=True).start()


def _run(items: tuple) -> list[tuple]:
    return [(item, _inherited["work"](item)) for item in items]


def in_processes[Item, Result](
    work: Callable[[Item], Result], items: list[Item], count: int
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, as they finish."""
    context, every = multiprocessing.get_context("fork"), sorted(os.sched_getaffinity(0))
    shares = context.SimpleQueue()
    for number in range(count):
        shares.put(every[number::count])
    pool = ProcessPoolExecutor(count, context, _start, (work, shares))
    try:
        for future in as_completed([pool.submit(_run, group) for group in batched(items, _ITEMS_A_TASK)]):
            yield from future.result()
    except BrokenProcessPool:
        raise OSError("a process was killed, perhaps for lack of memory; the same command resumes") from None
    finally:
        pool.shutdown(cancel_futures=True)
