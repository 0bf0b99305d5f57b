"""How inference runs: in float64, on padded lengths, and on every core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

# The kernels are loops of tiny operations. A library call for each sum is slower than XLA's own
# code, and LLVM's higher optimisation levels only lengthen compiling.
_XLA_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_backend_optimization_level": 1}


# Long jobs call this between their steps. Under a time budget, it raises TimeoutError once that is spent.
TIME_CHECK: ContextVar[Callable[[], None]] = ContextVar("time_check", default=lambda: None)


def compiled[Function: Callable](function: Function, **options: Any) -> Function:
    """`jax.jit` for outermost calls, which alone may set compiler options."""
    return jax.jit(function, compiler_options=_XLA_OPTIONS, **options)  # type: ignore[return-value]


def bucket(frames: int) -> int:
    """The padded length. Loops skip the padding, so few, coarse sizes save compiling at little cost."""
    return next((size for size in (256, 1024, 4096) if frames <= size), power_of_two(frames))


def power_of_two(frames: int) -> int:
    return max(16, 1 << (frames - 1).bit_length())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], float64: bool = True, spare_threads: int = 0
) -> list[Result]:
    """Map on threads; JAX releases the interpreter while it computes."""

    def call(item: Item) -> Result:
        check_time()
        with jax.enable_x64(float64):  # per thread
            return context.copy().run(function, item)

    items, context, check_time = list(items), copy_context(), TIME_CHECK.get()
    if len(items) == 1:
        return [call(items[0])]
    pool = ThreadPoolExecutor(cores() + spare_threads)
    try:
        with _libraries().limit(limits=1, user_api="blas"):  # its threads would fight ours
            return list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)  # so that an interrupt does not wait for the queue
