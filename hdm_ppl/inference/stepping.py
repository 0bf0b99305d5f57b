"""Long compiled loops, run a block at a time so that an interrupt or a time budget can end them."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from hdm_ppl.inference.runtime import TIME_CHECK

_BLOCK_SECONDS = 0.2
# NumPyro's handler stack is global, so only one thread at a time may trace a program.
TRACING = threading.RLock()


def in_blocks[State](advance: Callable[[State, int, int], State], state: State, steps: int) -> State:
    """`advance(state, start, stop)` must give the same result however the steps are divided."""
    done, size = 0, 1
    while done < steps:
        TIME_CHECK.get()()
        began, stop = time.perf_counter(), min(done + size, steps)
        state, done = jax.block_until_ready(advance(state, done, stop)), stop
        size = max(1, int(size * min(8, _BLOCK_SECONDS / (time.perf_counter() - began + 1e-9))))
    return state


class Loop(NamedTuple):
    state: PyTree
    kept: PyTree  # something of the state after each step


type Span = tuple[Loop | None, Any, Any]  # where a loop stands, None before it starts, and the steps to take


def _block(first: PyTree, step: Callable, keep: Callable, warmup: int, count: int, span: Span) -> Loop:
    loop, start, stop = span
    if loop is None:
        return Loop(first, jax.tree.map(lambda one: jnp.zeros((count, *one.shape), one.dtype), keep(first)))

    def advance(number: Array, loop: Loop) -> Loop:
        state, row = step(loop.state), jnp.maximum(number - warmup, 0)
        return Loop(state, jax.tree.map(lambda whole, one: whole.at[row].set(one), loop.kept, keep(state)))

    return lax.fori_loop(start, stop, advance, loop)


def nuts_block(
    kernel: Any,
    key: PRNGKeyArray,
    start: PyTree,
    warmup: int,
    draws: int,
    span: Span,
    *arguments: Any,
    keep: Any = None,
) -> Loop:
    """It keeps the unconstrained draws, of all sites or those in `keep`, and which diverged."""
    first = kernel.init(key, warmup, start, arguments, {})

    def kept(state: Any) -> tuple:
        return state.z if keep is None else {name: state.z[name] for name in keep}, state.diverging

    return _block(first, lambda state: kernel.sample(state, arguments, {}), kept, warmup, draws, span)


def svi_block(update: Callable, first: PyTree, steps: int, span: Span, *arguments: Any) -> Loop:
    """Its state is SVI's with the last loss, and it keeps the losses."""
    return _block(
        (first, jnp.zeros(())), lambda at: update(at[0], *arguments), lambda at: at[1], 0, steps, span
    )


def run_loop(block: Callable[[Span], Loop], steps: int) -> Loop:
    """`block` is a compiled function around `nuts_block` or `svi_block`."""
    with TRACING:
        # Weak types would change after the first block, and have the loop traced again.
        loop = jax.tree.map(
            lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf, block((None, 0, 0))
        )
        block((loop, 0, 0))
    return in_blocks(lambda *span: block(span), loop, steps)
