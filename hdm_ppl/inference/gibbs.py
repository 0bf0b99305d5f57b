"""Collapsed Gibbs sampling of the states (Gerlach, Carter and Kohn, 2000).

A sweep redraws each s[t] with x integrated out, which moves boundaries well but rarely starts
a new segment. So where the noise has full rank, it first redraws the whole path given a draw of x.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from hdm_ppl.inference.beliefs import Marginals, beliefs_of_path, blend, likeliest_path
from hdm_ppl.inference.ep import state_chain
from hdm_ppl.inference.method import Collect, Expectation, Method
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import bucket, compiled, cores, parallel_map
from hdm_ppl.inference.sampling import (
    R_HAT_LIMIT,
    Draws,
    draw_latent,
    draw_path,
    pool,
    r_hat_and_ess,
    stack_draws,
    thinning,
)
from hdm_ppl.inference.stepping import in_blocks
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels import discrete_chain, gaussian_chain
from hdm_ppl.kernels.discrete_chain import Path, Probs
from hdm_ppl.kernels.frames import at, following, scan_frames
from hdm_ppl.kernels.gaussian import Moments, Potential, absorb
from hdm_ppl.kernels.gaussian_chain import Smoothed
from hdm_ppl.kernels.small import factor, matvec
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.features import Feature
from hdm_ppl.system.system import System

_MOST_DISAGREEMENT = 0.05


def can_block(system: System) -> bool:
    """Whether the whole path can be redrawn given x."""
    return not system.has(Feature.SINGULAR)


def collapsed_sweep(problem: Problem, path: Path, uniforms: Float[Array, " T"]) -> tuple[Path, Probs]:
    """A new path, and the conditional probabilities from which each state was drawn."""
    steps, potentials = problem.along(path)
    chain = gaussian_chain.condition(steps, potentials, problem.length)
    times, states = jnp.arange(problem.padded)[:, None], jnp.arange(problem.num_states)
    onward = problem.scores(problem.evidence.value).of_moves(times + 1, states, following(path)[:, None])
    onward = jnp.where(following(problem.real())[:, None], onward, 0)

    def redraw(carry: tuple[Array, Moments], frame: tuple) -> tuple[tuple, tuple]:
        state, filtered = carry
        cue, evidence, gradient, precision, onward, uniform = frame
        mean, cov = problem.model.step(cue).predict(Moments(filtered.mean[:, None], filtered.cov[..., None]))
        root = factor(cov).root
        # The future's scale is the same for every state, so any nearby center will do.
        center = mean[:, 0]
        future = Potential(center, jnp.zeros(()), gradient - matvec(precision, center), precision)
        log_mass = absorb(mean, root, jax.tree.map(lambda x: x[..., None], future).plus(evidence)).log_mass
        probs, _ = discrete_chain.normalize(at(problem.model.log_moves(cue), state) + log_mass + onward)
        state = discrete_chain.choose(probs, uniform)
        mean, root, evidence = at((mean, root, evidence), state, -1)
        return (state, absorb(mean, root, evidence).moments(root)), (state, probs)

    frames = (
        problem.cues,
        problem.evidence,
        chain.future_gradient,
        chain.future_precision,
        onward,
        uniforms,
    )
    return scan_frames(redraw, (jnp.int32(0), steps.zero_moments()), frames, problem.length)[1]


def draw_states(problem: Problem, x: Float[Array, "T n"], uniforms: Float[Array, " T"]) -> Path:
    transitions, _ = discrete_chain.condition(problem.scores_given(x), problem.length)
    return discrete_chain.sample_path(transitions, uniforms, problem.length)


class Sweep(NamedTuple):
    """What one sweep finds out about the path that it starts from, and the path that it ends on."""

    smoothed: Smoothed
    log_joint: Float[Array, ""]
    x: Float[Array, "T n"]
    probs: Probs
    next_path: Path


def sweep(problem: Problem, path: Path, key: PRNGKeyArray, blocked: bool) -> Sweep:
    noise_key, uniform_key = jax.random.split(key)
    uniforms = jax.random.uniform(uniform_key, (2, problem.padded))
    steps, potentials = problem.along(path)
    chain = gaussian_chain.condition(steps, potentials, problem.length)
    smoothed = gaussian_chain.smooth_conditioned(steps, potentials, chain, problem.length)
    x = draw_latent(problem, chain, noise_key)
    next_path, probs = collapsed_sweep(
        problem, draw_states(problem, x, uniforms[0]) if blocked else path, uniforms[1]
    )
    return Sweep(smoothed, smoothed.log_evidence + problem.log_prior(path), x, probs, next_path)


def first_path(problem: Problem, key: PRNGKeyArray) -> Path:
    """A draw from `ep`'s posterior, so that chains start apart but in the right region."""
    return draw_path(state_chain(problem)[1], key, problem.length)


class _Chain(NamedTuple):
    average: PyTree
    log_joints: Float[Array, " sweeps"]
    draws: Draws
    path: Path


@partial(jax.jit, static_argnums=0)
def _visit(
    blocked: bool, problem: Problem, collect: Callable | None, path: Path, key: PRNGKeyArray
) -> tuple[PyTree, Array, Draws, Path]:
    result = sweep(problem, path, key, blocked)
    if collect is None:
        collected = Marginals(result.probs, result.smoothed.moments)
    else:
        collected = collect(beliefs_of_path(problem, path, result.smoothed))
    return collected, result.log_joint, Draws(path, result.x), result.next_path


@partial(compiled, static_argnums=0)
def _advance(
    blocked: bool,
    problem: Problem,
    collect: Callable | None,
    key: PRNGKeyArray,
    plan: tuple[int, int],
    *span: Any,
) -> _Chain:
    (warmup, stride), (chain, start, stop) = plan, span

    def iterate(count: Array, chain: _Chain) -> _Chain:
        collected, log_joint, draws, path = _visit(
            blocked, problem, collect, chain.path, jax.random.fold_in(key, count)
        )
        kept = jnp.maximum(count - warmup, 0)  # the first kept sweep overwrites the warm-up
        draws = jax.tree.map(lambda whole, one: whole.at[kept // stride].set(one), chain.draws, draws)
        average = blend(chain.average, collected, 1 / (kept + 1))
        return _Chain(average, chain.log_joints.at[kept].set(log_joint), draws, path)

    return lax.fori_loop(start, stop, iterate, chain)


def _run(
    method: "Gibbs", blocked: bool, problem: Problem, path: Path, key: PRNGKeyArray, collect: Callable | None
) -> _Chain:
    """Its arrays have round sizes, so that runs of most lengths share compiled code."""
    stride = thinning(method.sweeps, math.prod(problem.evidence.center.shape[:2]))
    count = -(-method.sweeps // stride)
    average, _, draws, _ = _visit.eval_shape(blocked, problem, collect, path, key)
    empty = _Chain(
        jax.tree.map(lambda one: np.zeros(one.shape, one.dtype), average),
        np.zeros(bucket(max(method.sweeps, 1024))),  # type: ignore[arg-type]
        jax.tree.map(lambda one: np.zeros((1 << (count - 1).bit_length(), *one.shape), one.dtype), draws),
        path,
    )
    advance = partial(_advance, blocked, problem, collect, key, (method.warmup, stride))
    chain = jax.device_get(in_blocks(advance, empty, method.warmup + method.sweeps))
    draws = jax.tree.map(lambda each: each[:count], chain.draws)
    return chain._replace(log_joints=chain.log_joints[: method.sweeps], draws=draws)


@dataclass(frozen=True)
class Gibbs(Method):
    """Collapsed Gibbs sampling: the reference for problems too long to enumerate.

    It has converged when the R-hat of log p(s, y) is under 1.05, and no chain's state probabilities
    differ from the pooled ones by more than 0.05 in total variation, on average over the frames.

    Args:
        sweeps: kept in each chain.
        warmup: sweeps discarded before those.
        chains: run in parallel, each from its own draw of `ep`'s posterior.
    """

    sweeps: int = 1000
    warmup: int = 100
    chains: int = 2

    name = "gibbs"
    evidence_kind = "none"
    draw_kind = "mcmc"
    is_stochastic = True
    lacks = frozenset({Feature.SEGMENTAL, Feature.NONLINEAR, Feature.RECURRENT, Feature.VAST})

    def footprint(self, task: Task) -> tuple[float, float]:
        return 3 * min(self.chains, cores()), 5 * min(self.chains, cores())

    def check(self, task: Task) -> None:
        super().check(task)
        if any(stream.chain.nodes_each > 1 for stream in task.system.streams):
            # Changing one frame at a time cannot move the end of a stay.
            task.system.refuse({Feature.SINGULAR}, f"under explicit durations, {self.name}")

    def smooth(self, task: Task) -> Posterior:
        problem, keys = task.problem, jax.random.split(jax.random.key(task.seed), (self.chains, 2))
        blocked = can_block(task.system)

        def run(keys: PRNGKeyArray) -> _Chain:
            return _run(self, blocked, problem, first_path(problem, keys[0]), keys[1], None)

        chains = parallel_map(run, keys)
        marginals = pool([chain.average for chain in chains])
        r_hat, ess = r_hat_and_ess(np.stack([chain.log_joints for chain in chains]))
        probs = np.stack([task.trim(chain.average.probs) for chain in chains])
        disagreement = 0.5 * np.abs(probs - probs.mean(0)).sum(-1).mean(-1).max()
        return self.posterior(
            task,
            marginals,
            likeliest_path(problem, marginals.probs),
            np.nan,
            r_hat < R_HAT_LIMIT and disagreement < _MOST_DISAGREEMENT,
            diagnostics={"r_hat": float(r_hat), "ess": float(ess), "disagreement": float(disagreement)},
            draws=stack_draws(task, [chain.draws for chain in chains]),
        )

    def expect(self, task: Task, collect: Collect) -> Expectation:
        """One chain, continued from the last E step. In place of the evidence, the mean log p(s, y)."""
        key = jax.random.key(task.seed)
        path, key = (first_path(task.problem, key), key) if task.memory is None else task.memory
        key, later = jax.random.split(key)
        chain = _run(self, can_block(task.system), task.problem, path, key, collect)
        return Expectation(chain.average, chain.log_joints.mean(), (chain.path, later))
