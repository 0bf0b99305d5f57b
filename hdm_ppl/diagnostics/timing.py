"""Timing a call, with compiling told apart from running."""

import time
from collections.abc import Callable

import jax

# A run this short is repeated, since a first call has costs besides those that JAX reports.
_QUICK_SECONDS = 1.0


def timed[Result](call: Callable[[], Result]) -> tuple[Result, float, float]:
    """The result, the seconds of running, and the seconds of tracing and compiling."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        start = time.perf_counter()
        result = call()
        total = time.perf_counter() - start
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    compiling, reached = 0.0, 0.0
    for begin, end in sorted(spans):  # spans nest and overlap
        compiling, reached = compiling + max(0, end - max(begin, reached)), max(reached, end)
    if spans and total - compiling < _QUICK_SECONDS:
        start = time.perf_counter()
        call()
        compiling = max(0.0, total - (running := time.perf_counter() - start))
        return result, running, compiling
    return result, total - compiling, compiling
