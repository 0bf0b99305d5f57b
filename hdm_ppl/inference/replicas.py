"""Draws made after the fact: from a method's posterior, from a program's prior, and of new data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hdm_ppl.inference.linearization import linearized
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import compiled, parallel_map
from hdm_ppl.inference.sampling import Draws, stack_draws
from hdm_ppl.inference.task import Task
from hdm_ppl.system.checks import AnyArray, check_count
from hdm_ppl.system.drawing import draw_hidden, draw_observed
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

_MOST_NUMBERS = 2**24


def affordable(count: int, numbers_each: int) -> int:
    """At most `count` draws, and fewer of long data."""
    return max(min(count, _MOST_NUMBERS // max(numbers_each, 1)), min(count, 4))


def keys_of(seed: int, stream: int, count: int) -> list[PRNGKeyArray]:
    return list(jax.random.split(jax.random.fold_in(jax.random.key(seed), stream), count))


def stacked(draws: list[Any]) -> Any:
    return jax.tree.map(lambda *each: np.stack(each), *jax.device_get(draws))


def draw_posterior(posterior: Posterior, count: int, seed: int) -> dict[str, np.ndarray]:
    check_count("count", count)
    with jax.enable_x64(True):
        task = linearized(Task(posterior.system, posterior.sequence))
        sampler = posterior.smoother.sampler(task)
        return stack_draws(task, [stacked([sampler(key) for key in keys_of(seed, 0, count)])])


@compiled
def _hidden(system: System, data: Padded, key: PRNGKeyArray) -> Draws:
    paths, blocks = [], []
    for number, (alone, own) in enumerate(system.process.split(data)):
        modes, stack = draw_hidden(alone.problem(own), jax.random.fold_in(key, number))
        paths.append(jnp.asarray(alone.table(own).states)[modes])
        blocks.append(stack[:, alone.layout.latent])
    return Draws(jnp.ravel_multi_index(paths, system.process.stream_sizes, mode="clip"), jnp.hstack(blocks))


@compiled
def _observed(system: System, data: Padded, hidden: Draws, key: PRNGKeyArray) -> Float[Array, "T m"]:
    earlier = jnp.nan_to_num(data.y[: system.emission.lags][::-1]).ravel()
    y = draw_observed(system, data, *hidden, jax.random.fold_in(key, 1000), earlier)
    return jnp.where(jnp.isfinite(y), y, jnp.nan)  # a system from the prior may overflow


def prior_paths(systems: list[System], sequence: Sequence, keys: list[PRNGKeyArray]) -> dict[str, np.ndarray]:
    """One draw of states and x from each system, under whatever else the sequence knows."""
    task = Task(systems[0], sequence)
    with jax.enable_x64(True):
        data = jax.device_put(task.data)
        states, x = stacked([_hidden(system, data, key) for system, key in zip(systems, keys, strict=True)])
    return {"states": task.trim(states, 1).astype(np.int64), "latent_path": task.trim(x, 1)}


def frames_given(
    systems: list[System],
    sequence: Sequence,
    states: Int[np.ndarray, "draws T"],
    latent_path: Float[np.ndarray, "draws T n"],
    keys: list[PRNGKeyArray],
) -> Float[AnyArray, "draws T m"]:
    """New data, missing where the sequence is."""
    task = Task(systems[0], sequence)
    spare = len(task.data.y) - len(sequence)
    hidden = np.pad(states, ((0, 0), (0, spare))), np.pad(latent_path, ((0, 0), (0, spare), (0, 0)))
    with jax.enable_x64(True):
        data = jax.device_put(task.data)
        y = stacked(
            [
                _observed(system, data, Draws(s, x), key)
                for system, s, x, key in zip(systems, *hidden, keys, strict=True)
            ]
        )
    return np.where(np.isnan(sequence.y), np.nan, task.trim(y, 1))


def replicate(
    systems: list[System], sequences: list[Sequence], seed: int
) -> list[Float[AnyArray, "draws T m"]]:
    """For each sequence, one like it from each system, with new states and a new x."""

    def one(number: int) -> AnyArray:
        keys, sequence = keys_of(seed, number, len(systems)), sequences[number]
        return frames_given(systems, sequence, **prior_paths(systems, sequence, keys), keys=keys)

    return parallel_map(one, range(len(sequences)))
