"""Structured mean field, q = q(x) q(s): Ghahramani and Hinton (2000), and Deng 4.3."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from hdm_ppl.inference.beliefs import Beliefs, beliefs_of_chain
from hdm_ppl.inference.ep import state_chain
from hdm_ppl.inference.method import AnalyticMethod, Collect, Expectation, Inference
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.sampling import Draws, Sampler, draw_latent, draw_path
from hdm_ppl.inference.task import Task
from hdm_ppl.inference.variational import MEAN_FIELD_LACKS, ascend, averaged_chain, quadratics
from hdm_ppl.kernels import discrete_chain, gaussian_chain
from hdm_ppl.kernels.discrete_chain import Probs, Transitions
from hdm_ppl.kernels.frames import at, scan_frames
from hdm_ppl.kernels.gaussian import LOG_2PI, Moments, Potential, Step
from hdm_ppl.kernels.gaussian_chain import Smoothed
from hdm_ppl.kernels.small import dot, inner
from hdm_ppl.kernels.switching import Cue, Problem
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.system import System


class _State(NamedTuple):
    probs: Probs
    unary: Float[Array, "T K"]
    smoothed: Smoothed
    moves: Float[Array, "K K"]

    def beliefs(self) -> Beliefs:
        return beliefs_of_chain(self.probs, self.moves, self.smoothed)


def _expected_log_densities(problem: Problem, smoothed: Smoothed) -> Float[Array, "T K"]:
    """E[log p(x[t], y[t] | x[t-1], s[t])] under q(x)."""
    table, log_peaks = quadratics(problem), jax.vmap(Step.log_peak)(problem.model.steps)

    def expect(before: Moments, frame: tuple[Cue, Potential, Moments, Array]) -> tuple[Moments, Array]:
        cue, evidence, after, cross = frame
        terms = at(table, cue.row)
        noise = problem.model.step(cue).noise(before.mean[:, None], after.mean[:, None])
        spread = (
            inner(terms.after + evidence.precision, after.cov[..., None])
            - 2 * inner(terms.cross, cross[..., None])
            + inner(terms.before, before.cov[..., None])
        )
        return after, at(log_peaks, cue.row) + evidence.about(after.mean[:, None]).value - 0.5 * (
            dot(noise, noise) + spread
        )

    frames = problem.cues, problem.evidence, smoothed.moments, smoothed.cross
    return scan_frames(expect, at(smoothed.moments, 0), frames, problem.length)[1]


def _update(problem: Problem, probs: Probs) -> tuple[_State, Float[Array, ""]]:
    steps, potentials = averaged_chain(problem, probs)
    chain = gaussian_chain.condition(steps, potentials, problem.length)
    smoothed = gaussian_chain.smooth_conditioned(steps, potentials, chain, problem.length)
    entropy = 0.5 * (problem.real().sum() * smoothed.cross.shape[-1] * (1 + LOG_2PI) - chain.log_det.sum())
    unary = _expected_log_densities(problem, smoothed)
    probs, moves, log_total = discrete_chain.summarize(problem.scores(unary), problem.length)
    return _State(probs, unary, smoothed, moves), log_total + entropy


@dataclass(frozen=True)
class Structured(AnalyticMethod):
    """Structured mean field. `path` is the mode of q(s).

    Args:
        max_iterations: the most updates of both factors.
        tolerance: stop when an iteration raises the bound by less than this a frame.
        start: "ep" takes q(s) from that method; from "uniform", mean field often sticks.
    """

    max_iterations: int = 100
    tolerance: float = 1e-3
    start: Literal["ep", "uniform"] = "ep"

    name = "structured"
    evidence_kind = "lower bound"
    lacks = MEAN_FIELD_LACKS

    def footprint(self, task: Task) -> tuple[float, float]:
        return 3, 3

    def infer(self, problem: Problem, memory: PyTree) -> Inference:
        probs = memory
        update = jax.jit(lambda probs: _update(problem, probs))
        start = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, probs)[0])._replace(probs=probs)
        least_gain = self.tolerance * problem.real().sum()
        state, bound, converged, history = ascend(
            lambda state: update(state.probs), start, self.max_iterations, least_gain
        )
        path = discrete_chain.viterbi(problem.scores(state.unary), problem.length)
        return Inference(state.beliefs(), path, bound, converged, history, state.probs)

    def begin(self, problem: Problem) -> Probs:
        if self.start == "ep":
            return state_chain(problem)[0]
        return discrete_chain.normalize(jnp.where(problem.evidence.value > -jnp.inf, 0.0, -jnp.inf))[0]

    def sampler(self, task: Task) -> Sampler:
        problem = task.problem
        transitions, chain = _factors(problem, self.run(problem).memory)
        return lambda key: Draws(draw_path(transitions, key, problem.length), _draw_x(problem, chain, key))

    def expect(self, task: Task, collect: Collect) -> Expectation:
        """Each factor is updated once: EM is itself the loop that ascends the bound."""
        probs = self.begin(task.problem) if task.memory is None else task.memory
        return _expect(task.system, task.data, task.expanded_at, probs, collect)


@compiled
def _factors(problem: Problem, probs: Probs) -> tuple[Transitions, gaussian_chain.Conditioned]:
    transitions, _ = discrete_chain.condition(
        problem.scores(_update(problem, probs)[0].unary), problem.length
    )
    return transitions, gaussian_chain.condition(*averaged_chain(problem, probs), problem.length)


@compiled
def _draw_x(problem: Problem, chain: gaussian_chain.Conditioned, key: PRNGKeyArray) -> Float[Array, "T n"]:
    return draw_latent(problem, chain, jax.random.fold_in(key, 1))


@compiled
def _expect(
    system: System, data: Padded, around: Moments | None, probs: Probs, collect: Callable
) -> Expectation:
    state, bound = _update(system.problem(data, around), probs)
    return Expectation(collect(state.beliefs()), bound, state.probs)
