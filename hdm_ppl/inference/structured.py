"""Structured mean field, q = q(x) q(s): Ghahramani and Hinton (2000), and Deng 4.3."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from hdm_ppl.inference.beliefs import beliefs_of_chain
from hdm_ppl.inference.ep import state_chain
from hdm_ppl.inference.method import AnalyticMethod, Collect, Expectation, Inference, Task
from hdm_ppl.inference.variational import MEAN_FIELD_LACKS, ascend, averaged_chain, quadratics
from hdm_ppl.kernels import discrete_chain, gaussian_chain
from hdm_ppl.kernels.discrete_chain import Probs
from hdm_ppl.kernels.frames import at, scan_frames
from hdm_ppl.kernels.gaussian import LOG_2PI, Moments, Potential, Step
from hdm_ppl.kernels.gaussian_chain import Smoothed
from hdm_ppl.kernels.small import dot, inner
from hdm_ppl.kernels.switching import Cue, Problem


class _State(NamedTuple):
    probs: Probs
    unary: Float[Array, "T K"]
    smoothed: Smoothed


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
    transitions, log_total = discrete_chain.condition(problem.scores(unary), problem.length)
    return _State(discrete_chain.marginals(transitions, problem.length), unary, smoothed), log_total + entropy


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

    def infer(self, problem: Problem, memory: PyTree) -> Inference:
        probs, once = memory
        update = jax.jit(lambda probs: _update(problem, probs))
        start = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, probs)[0])._replace(probs=probs)
        least_gain = self.tolerance * problem.real().sum()
        state, bound, converged, history = ascend(
            lambda state: update(state.probs), start, self.max_iterations, least_gain, once
        )
        scores = problem.scores(state.unary)
        transitions, _ = discrete_chain.condition(scores, problem.length)
        moves = discrete_chain.pair_marginals(transitions, state.probs).sum(0)
        beliefs = beliefs_of_chain(state.probs, moves, state.smoothed)
        path = discrete_chain.viterbi(scores, problem.length)
        return Inference(beliefs, path, bound, converged, history, (state.probs, jnp.array(False)))

    def begin(self, problem: Problem) -> tuple[Probs, np.bool]:
        if self.start == "ep":
            return state_chain(problem)[0], np.False_
        return discrete_chain.normalize(jnp.where(problem.evidence.value > -jnp.inf, 0.0, -jnp.inf))[
            0
        ], np.False_

    def expect(self, task: Task, collect: Collect) -> Expectation:
        """A continued E step updates each factor once: EM is itself the loop that ascends the bound."""
        return super().expect(
            task if task.memory is None else replace(task, memory=(task.memory[0], np.True_)), collect
        )
