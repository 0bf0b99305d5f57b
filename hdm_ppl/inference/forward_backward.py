"""The discrete chain on its own, for log likelihoods from any model."""

import math
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.batching import map_batches
from hdm_ppl.inference.blocks import resized
from hdm_ppl.inference.runtime import bucket, compiled, parallel_map
from hdm_ppl.kernels.discrete_chain import Scores, summarize_quickly
from hdm_ppl.kernels.frames import accelerated
from hdm_ppl.system.chains import MarkovChain

# Small tables go several to a call, or the threads would mostly wait for the interpreter.
_GROUP, _SMALL_TABLE = 8, 2**14


class StatePosterior(NamedTuple):
    state_probs: Float[np.ndarray, "T K"]
    transition_counts: Float[np.ndarray, "K K"]
    log_likelihood: float


def _summary(
    scaled: bool, probs: Float[Array, "K+1 K"], unary: Float[Array, "T K"], length: Int[Array, ""]
) -> Array:
    """In one array, as each costs more to fetch than to copy. A result that is not exact has a NaN total."""
    (marginals, moves, total), exact = summarize_quickly(
        Scores(jnp.log(probs[0]), jnp.log(probs[1:]), unary), length, scaled
    )
    return jnp.vstack([marginals, moves, jnp.full(len(moves), jnp.where(exact, total, jnp.nan))])


@partial(compiled, wide=True, static_argnums=0)
def _summaries(scaled: bool, probs: Any, unaries: Float[Array, "S T K"], lengths: Int[Array, " S"]) -> Array:
    if len(lengths) == 1:
        return _summary(scaled, probs, unaries[0], lengths[0])[None]
    return lax.map(lambda one: _summary(scaled, probs, *one), (unaries, lengths))


def _unpacked(rows: np.ndarray, table: np.ndarray) -> StatePosterior:
    if not math.isfinite(rows[-1, 0]):
        raise ValueError("log_likelihoods has NaN or +inf, or leaves no path that the chain allows")
    return StatePosterior(rows[: len(table)], rows[-1 - table.shape[1] : -1], float(rows[-1, 0]))


def _of_group(probs: np.ndarray, tables: list[np.ndarray], scaled: bool = True) -> list[StatePosterior]:
    count: int = 1 if len(tables) == 1 else _GROUP
    unaries: Any = np.zeros((count, bucket(max(map(len, tables))), probs.shape[1]))
    lengths: Any = np.ones(count, np.int32)
    for number, table in enumerate(tables):
        unaries[number, : len(table)], lengths[number] = table, len(table)
    return [
        _unpacked(rows, table)
        if math.isfinite(rows[-1, 0]) or not scaled
        else _of_group(probs, [table], False)[0]
        for rows, table in zip(np.asarray(_summaries(scaled, probs, unaries, lengths)), tables, strict=False)
    ]


def forward_backward(chain: MarkovChain, log_likelihoods: Any) -> Any:
    """A `StatePosterior` from a (frames, states) table of log p(y[t] | s[t]); a list for several tables."""
    if not isinstance(chain, MarkovChain) or chain.has_gate:
        raise TypeError("forward_backward takes a MarkovChain without weights")
    many = np.ndim(log_likelihoods[0] if len(log_likelihoods) else 0) == 2
    tables = [np.asarray(one, float) for one in (log_likelihoods if many else [log_likelihoods])]
    if wrong := [one.shape for one in tables if one.shape[1:] != (chain.num_states,) or not len(one)]:
        raise ValueError(f"log_likelihoods has the shape {wrong[0]}; it must be (frames, {chain.num_states})")
    probs = np.concatenate([chain.initial_probs[None], chain.transition_probs], dtype=float)
    with jax.enable_x64(True):
        if not many:
            return _of_group(probs, tables)[0]
        if accelerated():
            calls = [(probs, resized(one, bucket(len(one))), np.int32(len(one))) for one in tables]
            return list(map(_unpacked, map_batches(_summary, (False,), calls), tables))
    size = _GROUP if max(one.size for one in tables) <= _SMALL_TABLE else 1
    return [
        one
        for group in parallel_map(partial(_of_group, probs), map(list, batched(tables, size)))
        for one in group
    ]
