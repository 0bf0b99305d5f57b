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
# code, and LLVM's higher optimisation levels only lengthen compiling. Waking XLA's threads costs more
# than they save, and sequences, chains and files have threads of their own.
_XLA_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 1,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


# Long jobs call this between their steps. Under a time budget, it raises TimeoutError once that is spent.
TIME_CHECK: ContextVar[Callable[[], None]] = ContextVar("time_check", default=lambda: None)


def compiled[Function: Callable](function: Function, wide: bool = False, **options: Any) -> Function:
    """`jax.jit` for outermost calls, which alone may set options. `wide` vectors suit long rows."""
    xla = _XLA_OPTIONS | ({"xla_cpu_prefer_vector_width": 512} if wide else {})
    return jax.jit(function, compiler_options=xla, **options)  # type: ignore[return-value]


def bucket(frames: int) -> int:
    """The padded length. Loops skip the padding, so few, coarse sizes save compiling at little cost."""
    power = power_of_two(frames)
    return next(size for size in (256, 1024, 4096, 12288, 3 * power // 4, power) if frames <= size)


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
    """Map on threads; JAX releases the interpreter while it computes. `spare_threads` may be negative."""

    def call(item: Item) -> Result:
        check_time()
        with jax.enable_x64(float64):  # per thread
            return context.copy().run(function, item)

    items, context, check_time = list(items), copy_context(), TIME_CHECK.get()
    if len(items) == 1 or cores() + spare_threads <= 1:
        return list(map(call, items))
    pool = ThreadPoolExecutor(cores() + spare_threads)
    try:
        with _libraries().limit(limits=1, user_api="blas"):  # its threads would fight ours
            return list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)  # so that an interrupt does not wait for the queue
