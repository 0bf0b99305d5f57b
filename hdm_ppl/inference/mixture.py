"""Lee's variational smoother (chapter 9): a chain over states, with a Gaussian for each frame and state.

In Lee's symbols, `probs` is gamma, `forward` is eta, `backward` is eta-bar, the means are rho,
the covariances are the inverses of Gamma, and the scores are f.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from hdm_ppl.inference.beliefs import Beliefs, Pair
from hdm_ppl.inference.ep import state_chain
from hdm_ppl.inference.method import AnalyticMethod, Inference
from hdm_ppl.inference.mixture_gaussians import StateChain, update_gaussians
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.sampling import Draws, Sampler, draw_path
from hdm_ppl.inference.task import Task
from hdm_ppl.inference.variational import MEAN_FIELD_LACKS, ascend, quadratics
from hdm_ppl.kernels import discrete_chain
from hdm_ppl.kernels.discrete_chain import Path, Probs, Scores
from hdm_ppl.kernels.frames import at, following, map_frames, previous, real_frames, scan_frames
from hdm_ppl.kernels.gaussian import LOG_2PI, Moments, Potential, Step, collapse
from hdm_ppl.kernels.links import as_earlier, as_later
from hdm_ppl.kernels.small import (
    diagonal,
    dot,
    factor,
    identity_like,
    inner,
    invert,
    matmul,
    matvec,
    transpose,
    vecmat,
)
from hdm_ppl.kernels.switching import Cue, Problem


class _State(NamedTuple):
    chain: StateChain
    gaussians: Moments  # (T, n, n, K)
    scores: Scores


def _scores(problem: Problem, gaussians: Moments, log_dets: Float[Array, "T K"]) -> Scores:
    """Lee 9.68, split into the terms in s[t] and those in both states."""
    table, log_peaks = quadratics(problem), jax.vmap(Step.log_peak)(problem.model.steps)

    def score(before: Moments, frame: tuple[Cue, Potential, Moments, Array]) -> tuple[Moments, tuple]:
        cue, evidence, after, log_det = frame
        terms, step = at(table, cue.row), problem.model.step(cue)
        entropy = 0.5 * (len(after.mean) * (1 + LOG_2PI) - log_det)
        spread = inner(terms.after + evidence.precision, after.cov)
        unary = evidence.about(after.mean).value + at(log_peaks, cue.row) + entropy - 0.5 * spread
        noise = as_later(step).noise(as_earlier(before.mean), as_later(after.mean))
        penalty = dot(noise, noise) + inner(as_later(terms.before), as_earlier(before.cov))
        return after, (problem.model.log_moves(cue) - 0.5 * penalty, unary)

    frames = problem.cues, problem.evidence, gaussians, log_dets
    pairwise, unary = scan_frames(score, at(gaussians, 0), frames, problem.length)[1]
    return Scores(pairwise[0, 0], pairwise, unary)


def _markov_chain(problem: Problem, scores: Scores) -> tuple[StateChain, Float[Array, ""]]:
    """Lee 9.73-9.76. The normaliser is the bound."""
    forward, bound = discrete_chain.condition(scores, problem.length)
    probs = discrete_chain.marginals(forward, problem.length)
    return StateChain(probs, forward, discrete_chain.reverse_transitions(scores, problem.length)), bound


def _independent(probs: Probs) -> StateChain:
    shape = (*probs.shape, probs.shape[1])
    return StateChain(
        probs, jnp.broadcast_to(probs[:, None], shape), jnp.broadcast_to(previous(probs)[..., None], shape)
    )


def _weighted(weights: Array, scores: Array) -> Array:
    return jnp.where(weights > 0, weights * scores, 0)


def _factorized_chain(problem: Problem, scores: Scores, probs: Probs) -> tuple[StateChain, Float[Array, ""]]:
    """One sweep of mean field over the frames, for q(s) without a chain."""

    def update(before: Array, frame: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        pairwise, unary, next_pairwise, next_probs = frame
        own = _weighted(before[:, None], pairwise).sum(0) + unary
        probs, _ = discrete_chain.normalize(own + _weighted(next_probs, next_pairwise).sum(1))
        return probs, (probs, (_weighted(probs, own) - xlogy(probs, probs)).sum())

    frames = scores.pairwise, scores.unary, *following((scores.pairwise, probs))
    probs, terms = scan_frames(update, jnp.eye(problem.num_states)[0], frames, problem.length)[1]
    return _independent(probs), terms.sum()


def _from_targets(problem: Problem) -> tuple[Moments, Float[Array, "T K"]]:
    """Lee 9.112-9.113: between the frame's least-squares estimate and the state's target."""
    step, terms = at(problem.model.steps, 1), at(quadratics(problem), 1)
    leak = identity_like(step.matrix) - step.matrix
    half = factor(matmul(transpose(leak), leak)).whitener
    targets = vecmat(matvec(half, vecmat(step.bias, leak)), half)

    def start(evidence: Potential) -> tuple[Moments, Array]:
        trust, stiffness = diagonal(evidence.precision).sum(0), diagonal(terms.after).sum(0)
        cov, pivots = invert(evidence.precision + terms.after + terms.before)
        return Moments((trust * evidence.center + stiffness * targets) / (trust + stiffness), cov), jnp.log(
            pivots
        ).sum(0)

    return map_frames(start, problem.length, problem.evidence)


@partial(compiled, static_argnums=0)
def _begin(has_chain: bool, problem: Problem, transitions: Array | None) -> tuple[StateChain, Array]:
    if transitions is None:
        gaussians, log_dets = _from_targets(problem)
        means, scores = gaussians.mean, _scores(problem, gaussians, log_dets)
    else:
        means, scores = jnp.zeros_like(problem.evidence.center), _scores_of(transitions)
    if has_chain:
        return _markov_chain(problem, scores)[0], means
    # Independent states start from one path, since a mixture of paths may join forbidden pairs.
    path = jax.nn.one_hot(discrete_chain.viterbi(scores, problem.length), problem.num_states)
    return _independent(real_frames(path, problem.length)), means


@dataclass(frozen=True)
class Mixture(AnalyticMethod):
    """Lee's smoother. Its means are good; its variances are too small by construction.

    Args:
        max_iterations: the most updates of the Gaussians and the chain.
        tolerance: stop when an iteration raises the bound by less than this a frame.
        start: "ep" takes q(s) from that method; "targets" is Lee 9.112.
        chain: False makes the states independent under q, as in Lee's earlier work.
        decoder: Viterbi on the "posterior" transitions (Lee 9.5) or on the frame "scores"
            (Lee 10.1.1). With the chain they give the same path, unless there is a penalty.
        switch_penalty: subtracted from the score of every change of state by the "scores" decoder.
    """

    max_iterations: int = 200
    tolerance: float = 1e-5
    start: Literal["ep", "targets"] = "ep"
    chain: bool = True
    decoder: Literal["posterior", "scores"] = "posterior"
    switch_penalty: float = 0.0

    name = "mixture"
    evidence_kind = "lower bound"
    lacks = MEAN_FIELD_LACKS
    keeps_state_moments = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.switch_penalty and self.decoder != "scores":
            raise ValueError("Mixture.switch_penalty needs decoder='scores'")

    def footprint(self, task: Task) -> tuple[float, float]:
        return 9, 11

    def infer(self, problem: Problem, memory: PyTree) -> Inference:
        chain, means = memory

        @jax.jit
        def update(chain: StateChain, means: Array) -> tuple[_State, Array]:
            gaussians, log_dets = update_gaussians(problem, chain, means)
            scores = _scores(problem, gaussians, log_dets)
            chain, bound = (
                _markov_chain(problem, scores)
                if self.chain
                else _factorized_chain(problem, scores, chain.probs)
            )
            return _State(chain, gaussians, scores), bound

        empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, chain, means)[0])
        start = _State(chain, empty.gaussians._replace(mean=means), empty.scores)
        least_gain = self.tolerance * problem.real().sum()
        state, bound, converged, history = ascend(
            lambda state: update(state.chain, state.gaussians.mean), start, self.max_iterations, least_gain
        )
        chain, gaussians, _ = state
        before = jax.vmap(lambda weights, parts: collapse(weights, as_earlier(parts), -2))(
            chain.backward, previous(gaussians)
        )
        moves = discrete_chain.pair_marginals(chain.forward, chain.probs).sum(0)
        beliefs = Beliefs(chain.probs, moves, Pair(before, gaussians, jnp.zeros_like(gaussians.cov)))
        return Inference(
            beliefs, self._decode(problem, state), bound, converged, history, (chain, gaussians.mean)
        )

    def begin(self, problem: Problem) -> tuple[StateChain, Float[Array, "T n K"]]:
        return _begin(self.chain, problem, state_chain(problem)[1] if self.start == "ep" else None)

    def sampler(self, task: Task) -> Sampler:
        result, length = self.run(task.problem), task.problem.length
        return lambda key: _given_states(
            result.beliefs.pairs.after, draw_path(result.memory[0].forward, key, length), key
        )

    def _decode(self, problem: Problem, state: _State) -> Path:
        if self.decoder == "posterior":
            return discrete_chain.viterbi(_scores_of(state.chain.forward), problem.length)
        labels = jnp.arange(problem.num_states) if problem.labels is None else problem.labels
        penalties = self.switch_penalty * (labels[:, None] != labels)
        return discrete_chain.viterbi(
            state.scores._replace(pairwise=state.scores.pairwise - penalties), problem.length
        )


@compiled
def _given_states(gaussians: Moments, path: Path, key: PRNGKeyArray) -> Draws:
    """Under q, the frames of x are then independent."""

    def draw(frame: Moments, state: Array, noise: Array) -> Array:
        mean, cov = at(frame, state, -1)
        return mean + matvec(factor(cov).root, noise)

    noise = jax.random.normal(jax.random.fold_in(key, 1), gaussians.mean.shape[:2])
    return Draws(path, jax.vmap(draw)(gaussians, path, noise))


def _scores_of(transitions: Float[Array, "T K K"]) -> Scores:
    logs = jnp.log(transitions)
    return Scores(logs[0, 0], logs, jnp.zeros_like(logs[:, 0]))
