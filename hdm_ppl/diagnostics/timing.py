"""Timing a call, with compiling told apart from running."""

import time
from collections.abc import Callable

import jax

from hdm_ppl.inference.runtime import TIME_CHECK

# A run this short is repeated, since a first call has costs besides those that JAX reports.
_QUICK_SECONDS = 1.0


def _length(spans: list[tuple[float, float]]) -> float:
    total, reached = 0.0, 0.0
    for begin, end in sorted(spans):  # spans nest and overlap
        total, reached = total + max(0, end - max(begin, reached)), max(reached, end)
    return total


def timed[Result](
    call: Callable[[], Result], budget: float | None = None, repeat: bool = True
) -> tuple[Result, float, float]:
    """The result, the seconds of running, and the seconds of tracing and compiling.

    Raises TimeoutError at the call's first pause after it has run for `budget` seconds.
    """
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **_: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    def check() -> None:
        if budget and (spent := time.perf_counter() - start) > budget and spent - _length(spans) > budget:
            raise TimeoutError(f"it ran out of its budget of {budget:g} s")

    jax.monitoring.register_event_time_span_listener(listen)
    token, start = TIME_CHECK.set(check), time.perf_counter()
    try:
        result = call()
        total = time.perf_counter() - start
    finally:
        TIME_CHECK.reset(token)
        jax.monitoring.unregister_event_time_span_listener(listen)
    compiling = _length(spans)
    if repeat and spans and total - compiling < _QUICK_SECONDS:
        start = time.perf_counter()
        call()
        compiling = max(0.0, total - (running := time.perf_counter() - start))
        return result, running, compiling
    return result, total - compiling, compiling
