"""What the frames before predict of each frame, by the forward pass."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.blocks import joined
from hdm_ppl.inference.ep import EP, filter_in_blocks
from hdm_ppl.inference.filtering import Filtered, ForwardFrame, Past, filter_frame
from hdm_ppl.inference.linearization import linearized
from hdm_ppl.inference.prediction import frame_moments
from hdm_ppl.inference.runtime import compiled, parallel_map
from hdm_ppl.inference.smooth import check_all
from hdm_ppl.inference.task import Task
from hdm_ppl.inference.views import Weighted, fold
from hdm_ppl.kernels.frames import following, map_frames, real_frames
from hdm_ppl.kernels.gaussian import Moments, Potential, collapse
from hdm_ppl.kernels.small import matmul, transpose
from hdm_ppl.kernels.switching import Cue, Problem
from hdm_ppl.system.features import Feature
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.sequence import Data, Sequence, as_sequences, is_many
from hdm_ppl.system.system import System

_MOST_ROUNDS, _SETTLED = 40, 1e-4  # in deviations of x


def _forward(problem: Problem) -> tuple[Filtered, ForwardFrame]:
    lasts, frames = zip(*filter_in_blocks(problem), strict=True)
    return lasts[-1], joined(frames, problem.padded)


def _filtered(past: Past) -> Filtered:
    return Filtered(
        past.log_probs, Moments(past.mean, matmul(past.factors.root, transpose(past.factors.root)))
    )


@compiled
def _towards_filtered(
    system: System, around: Moments, last: Filtered, forward: ForwardFrame, length: Array
) -> Moments:
    is_last = jnp.arange(len(around.mean)) == length - 1
    log_probs, moments = jax.tree.map(
        lambda each, end: jnp.where(is_last.reshape(-1, *[1] * end.ndim), end, each),
        following(jax.vmap(_filtered)(forward.past)),
        last,
    )
    x = system.process.layout.latent_moments(jax.vmap(collapse)(jnp.exp(log_probs), moments))
    return jax.tree.map(lambda old, new: old + 0.7 * (new - old), around, real_frames(x, length))


def causal(task: Task) -> Task:
    """With a nonlinear emission expanded around each frame's filtered x, which no later frame moves."""
    task = linearized(task)
    for _ in range(0 if task.around is None else _MOST_ROUNDS):
        assert task.around is not None
        old = task.around.moments
        new = _towards_filtered(task.system, old, *_forward(task.problem), task.data.length)
        task = replace(task, around=task.around._replace(moments=new))
        if np.abs(task.trim(new.mean - old.mean)).max() <= _SETTLED * np.sqrt(np.max(new.cov)):
            break
    return task


def log_densities(task: Task) -> Float[np.ndarray, " T"]:
    return joined((one.log_density for _, one in filter_in_blocks(task.problem)), len(task.sequence))


@compiled
def _predicted(system: System, data: Padded, problem: Problem, past: Past) -> Moments:
    def advance(past: Past, cue: Cue, evidence: Potential) -> Weighted:
        known = jax.tree.map(jnp.zeros_like, evidence)._replace(
            value=jnp.where(evidence.value > -jnp.inf, 0, -jnp.inf)
        )
        elimination = problem.model.step(cue).eliminate(known.precision)
        (log_probs, moments), _ = filter_frame(problem, _filtered(past), cue, known, elimination)
        return Weighted(jnp.exp(log_probs), moments)

    probs, moments = map_frames(advance, problem.length, past, problem.cues, problem.evidence)
    beliefs = Weighted(probs, system.process.layout.latent_moments(moments))
    frames = system.frames(data)
    by_entry = fold(beliefs, system.entries(data), system.emission.num_entries(system.num_states))
    mean, cov = frame_moments(system, frames._replace(seen=jnp.zeros_like(frames.seen)), by_entry)
    return Moments(mean, jnp.diagonal(cov, axis1=1, axis2=2))


class OneStep(NamedTuple):
    """Of each frame, given those before. The log densities add up to the log likelihood."""

    log_density: Float[np.ndarray, " T"]  # zero where nothing was seen
    mean: Float[np.ndarray, "T m"]
    sd: Float[np.ndarray, "T m"]
    innovations: Float[np.ndarray, "T m"]  # (y - mean) / sd; NaN where y is missing


def one_step_ahead(system: System, y: Data) -> Any:
    """Predict each frame from those before it. A list gives a list of `OneStep`s."""
    sequences = as_sequences(y)
    if isinstance(system, System):
        system.refuse({Feature.VAST}, "the forward pass", "use log_likelihood")
    check_all(system, sequences, EP())

    def one(task: Task) -> OneStep:
        past, log_density = _forward((task := causal(task)).problem)[1]
        mean, variance = map(task.trim, _predicted(system, task.data, task.problem, past))
        mean[: system.emission.lags] = np.nan
        sd = np.sqrt(variance)
        return OneStep(task.trim(log_density), mean, sd, (task.sequence.y - mean) / sd)

    results = parallel_map(one, [Task(system, sequence) for sequence in sequences])
    return results if is_many(y) else results[0]


def sequence_log_likelihood(task: Task) -> float:
    """By `auto`'s evidence, which for `ep` needs only the forward pass."""
    task = linearized(task)
    chosen = Auto().choose(task)
    return float(log_densities(task).sum()) if isinstance(chosen, EP) else chosen.smooth(task).log_evidence


def log_likelihoods(
    systems: list[System], sequences: list[Sequence]
) -> Float[np.ndarray, "systems sequences"]:
    padded = [Task(systems[0], one).data for one in sequences]

    def one(system: System) -> list[float]:
        pairs = zip(sequences, padded, strict=True)
        return [sequence_log_likelihood(Task(system, sequence, padded=data)) for sequence, data in pairs]

    return np.array(parallel_map(one, systems))
