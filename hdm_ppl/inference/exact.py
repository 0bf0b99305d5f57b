"""Exact inference: a Kalman smoother for one path, a sum over a few, or forward-backward without x."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from hdm_ppl.inference.batching import map_batches
from hdm_ppl.inference.beliefs import Beliefs, beliefs_of_chain, beliefs_of_path, blend
from hdm_ppl.inference.method import MARGINALS, Collect, Expectation, Method, collected
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import compiled, power_of_two
from hdm_ppl.inference.sampling import Draws, Sampler, chain_sampler, given_path
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels import discrete_chain
from hdm_ppl.kernels.discrete_chain import Path
from hdm_ppl.kernels.frames import at, scan_frames
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.gaussian_chain import Smoothed, smooth_chain
from hdm_ppl.kernels.switching import Cue, Problem
from hdm_ppl.system.checks import AnyArray, array_module
from hdm_ppl.system.features import Feature
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.system import System

_RANKS_AT_ONCE = 256


class _Average(NamedTuple):
    collected: PyTree
    log_evidence: Float[Array, ""]
    best_path: Path


@dataclass(frozen=True)
class Exact(Method):
    """Exact inference. `path` is the most probable path.

    Args:
        max_work: the most paths times frames to enumerate. Paths that the chain, the known
            states or a transcript rule out do not count.
    """

    max_work: int = 2**25

    name = "exact"
    evidence_kind = "exact"
    draw_kind = "exact"
    lacks = frozenset({Feature.NONLINEAR, Feature.RECURRENT, Feature.VAST})

    def footprint(self, task: Task) -> tuple[float, float]:
        moves_vary = task.sequence.landmarks or any(one.chain.has_gate for one in task.system.streams)
        return 3.0 * bool(moves_vary), 1.5

    def check(self, task: Task) -> None:
        super().check(task)
        if task.system.state_dim and not has_one_path(task):
            self._completions(task)

    def smooth(self, task: Task) -> Posterior:
        marginals, log_evidence, path = self._average(task, MARGINALS)
        return self.posterior(task, marginals, path, log_evidence, True)

    def smooth_together(self, tasks: list[Task]) -> list[Posterior]:
        if not tasks[0].system.state_dim:
            calls: list[tuple] = [(one.system, one.data, MARGINALS) for one in tasks]
            found = [one for one, _ in map_batches(_of_chain, (False,), calls)]
        elif all(map(has_one_path, tasks)):
            found = map_batches(
                _of_known_path, (), [(one.system, one.data, None, MARGINALS) for one in tasks]
            )
        else:
            return super().smooth_together(tasks)
        return [
            self.posterior(task, marginals, path, evidence, True)
            for task, (marginals, evidence, path) in zip(tasks, found, strict=True)
        ]

    def expect(self, task: Task, collect: Collect) -> Expectation:
        if task.system.state_dim and has_one_path(task):
            # In pieces, so that every `collect` shares one compiled smoother.
            beliefs, log_joint = _along_compiled(task.problem, _only_path(task.data))
            return Expectation(collected(collect, beliefs), log_joint, None)
        return Expectation(*self._average(task, collect)[:2], None)

    def sampler(self, task: Task) -> Sampler:
        problem = task.problem
        if not task.system.state_dim:
            return chain_sampler(problem, _state_chain(problem))
        if has_one_path(task):
            return partial(given_path, problem, _only_path(task.data))
        completions = self._completions(task)
        count = int(completions[0] @ np.isfinite(np.asarray(problem.model.log_initial)))
        blocks = (
            np.arange(first, first + _RANKS_AT_ONCE) % count for first in range(0, count, _RANKS_AT_ONCE)
        )
        log_joints = np.concatenate([_of_ranks(problem, completions, ranks)[1] for ranks in blocks])[:count]
        totals = np.exp(log_joints - log_joints.max()).cumsum()

        def draw(key: PRNGKeyArray) -> Draws:
            rank = np.searchsorted(totals, float(jax.random.uniform(key)) * totals[-1], "right")
            path = np.asarray(_of_ranks(problem, completions, np.array([rank]))[0])[0]
            return given_path(problem, np.resize(path, problem.padded), key)  # type: ignore[arg-type]

        return draw

    def _average(self, task: Task, collect: Collect) -> _Average:
        if not task.system.state_dim:
            found, is_exact = _forward_backward(True, task.system, task.data, collect)
            return (
                found
                if np.asarray(is_exact)
                else _forward_backward(False, task.system, task.data, collect)[0]
            )
        if has_one_path(task):
            return _along_known_path(task.system, task.data, task.expanded_at, collect)
        return _over_all_paths(task.problem, self._completions(task), collect)

    def _completions(self, task: Task) -> Int[np.ndarray, "T K"]:
        """The number of ways to finish from each frame and state."""
        frames = len(task.sequence)
        limit = self.max_work // frames
        lattice = task.system.process.lattice(task.sequence.padded(frames))
        starts, allowed = lattice.starts, lattice.allowed
        counts = np.zeros((power_of_two(frames), len(starts)), np.int64)
        later = np.ones(len(starts), np.int64)
        for frame in reversed(range(frames)):
            counts[frame] = allowed[frame] * np.minimum(later, limit + 1)
            later = lattice.moves_into(frame) @ counts[frame]
            if later.min() > limit and frame > 0:
                counts[0] = limit + 1
                break
        if starts @ counts[0] > limit:
            raise ValueError(
                f"exact would enumerate more than {limit:,} paths of {frames:,} frames, past its limit of "
                f"{self.max_work:,} paths times frames; use the method 'auto' or 'gibbs'"
            )
        return counts


def has_one_path(task: Task) -> bool:
    system, sequence = task.system, task.sequence
    return (
        sequence.transcript is None
        and (system.num_states == 1 or sequence.has_known_path)
        and system.process.modes_each == 1
    )


def _of_chain(quick: bool, system: System, data: Padded, collect: Callable) -> tuple[_Average, Any]:
    """The result, and whether it is exact; only a `quick` one may not be."""
    problem = system.problem(data)
    scores, length = problem.scores(problem.evidence.value), problem.length
    (probs, moves, log_evidence), is_exact = discrete_chain.summarize_quickly(scores, length, quick)
    mean = jnp.zeros(problem.evidence.center.shape[:2])
    cov = mean[..., None] + jnp.eye(mean.shape[1])
    beliefs = beliefs_of_chain(probs, moves, Smoothed(Moments(mean, cov), 0 * cov, log_evidence))
    return _Average(collect(beliefs), log_evidence, discrete_chain.viterbi(scores, length)), is_exact


_forward_backward = compiled(_of_chain, wide=True, static_argnums=0)


def _along(problem: Problem, path: Path) -> tuple[Beliefs, Float[Array, ""]]:
    smoothed = smooth_chain(*problem.along(path), problem.length)
    return beliefs_of_path(problem, path, smoothed), problem.log_prior(path) + smoothed.log_evidence


_along_compiled = compiled(_along)


def _only_path(data: Padded) -> Int[AnyArray, " T"]:
    states = np.zeros(len(data.y), np.int32) if data.states is None else data.states
    return array_module(states).maximum(states, 0)


def _of_known_path(system: System, data: Padded, around: Moments | None, collect: Callable) -> _Average:
    path = jnp.asarray(_only_path(data))
    beliefs, log_joint = _along(system.problem(data, around), path)
    return _Average(collect(beliefs), log_joint, path)


_along_known_path = compiled(_of_known_path)


def _nth_path(problem: Problem, completions: Int[Array, "T K"], rank: Int[Array, ""]) -> Path:
    """The possible paths in dictionary order, without listing them."""

    def advance(carry: tuple[Array, Array], frame: tuple[Cue, Array]) -> tuple[tuple, Array]:
        state, rank = carry
        counts = jnp.where(at(problem.model.log_moves(frame[0]), state) > -jnp.inf, frame[1], 0)
        passed = jnp.cumsum(counts) <= rank
        state = passed.sum(dtype=jnp.int32)
        return (state, rank - (counts * passed).sum()), state

    return scan_frames(advance, (jnp.int32(0), rank), (problem.cues, completions), problem.length)[1]


@compiled
def _state_chain(problem: Problem) -> discrete_chain.Transitions:
    return discrete_chain.condition(problem.scores(problem.evidence.value), problem.length)[0]


@compiled
def _of_ranks(
    problem: Problem, completions: Int[AnyArray, "T K"], ranks: Int[AnyArray, " count"]
) -> tuple[Int[Array, "count T"], Float[Array, " count"]]:
    """Those paths, and their log p(s, y)."""
    problem = problem.cut(len(completions))
    return lax.map(
        lambda rank: (path := _nth_path(problem, completions, rank), _along(problem, path)[1]), ranks
    )


@compiled
def _over_all_paths(problem: Problem, completions: Int[AnyArray, "T K"], collect: Callable) -> _Average:
    problem = problem.cut(len(completions))

    @jax.jit
    def visit(rank: Int[Array, ""]) -> _Average:
        path = _nth_path(problem, completions, rank)
        beliefs, log_joint = _along(problem, path)
        return _Average(collect(beliefs), log_joint, path)

    def include(rank: Int[Array, ""], carry: tuple[_Average, Array]) -> tuple[_Average, Array]:
        (average, best), new = carry, visit(rank)
        total = jnp.logaddexp(average.log_evidence, new.log_evidence)
        mixed = blend(average.collected, new.collected, jnp.exp(new.log_evidence - total))
        path = jnp.where(new.log_evidence > best, new.best_path, average.best_path)
        return _Average(mixed, total, path), jnp.maximum(best, new.log_evidence)

    never = jnp.array(-jnp.inf)
    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(visit, jnp.int64(0)))._replace(log_evidence=never)
    count = jnp.where(problem.model.log_initial > -jnp.inf, completions[0], 0).sum()
    return lax.fori_loop(0, count, include, (empty, never))[0]
