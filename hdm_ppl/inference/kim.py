"""Kim's smoother: the GPB2 filter, then a backward pass in which later frames speak only through s."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from hdm_ppl.inference.beliefs import Beliefs, Pair, likeliest_states
from hdm_ppl.inference.filtering import Filtered, Past, filter_forward
from hdm_ppl.inference.method import AnalyticMethod, Inference
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.sampling import Sampler, chain_sampler
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels.discrete_chain import Scores, Transitions, condition, normalize
from hdm_ppl.kernels.frames import scan_frames
from hdm_ppl.kernels.gaussian import Moments, collapse
from hdm_ppl.kernels.links import as_earlier, as_later
from hdm_ppl.kernels.small import factor, matmul, matvec, sandwich, transpose
from hdm_ppl.kernels.switching import Cue, Problem
from hdm_ppl.system.features import Feature

_BLOW_UP = 1e3


def _largest_variance(moments: Moments, probs: Array) -> Array:
    return (probs * jnp.trace(moments.cov, axis1=1, axis2=2)).sum(1).max()


def _filtered_range(problem: Problem, past: Past, last: Filtered) -> Array:
    """A bound on any believable variance: the widest filtered Gaussian plus the range of the means."""
    means = jnp.where((problem.real() & (problem.cues.row > 0))[:, None, None], past.mean, last.moments.mean)
    widest = jnp.maximum((past.factors.root**2).sum((1, 2)).max(), jnp.trace(last.moments.cov).max())
    return widest + (jnp.ptp(means, (0, 2)) ** 2).sum()


@compiled
def _state_chain(problem: Problem) -> Transitions:
    """Going back, a state depends only on the next one and on the filter."""
    last, (past, _) = filter_forward(problem)
    log_joint = past.log_probs[:, :, None] + jax.vmap(problem.model.log_moves)(problem.cues)
    total = normalize(log_joint, axis=1)[1][:, None]
    backward = jnp.where(log_joint > -jnp.inf, log_joint - total, -jnp.inf)
    ends = jnp.where(jnp.arange(problem.padded)[:, None] + 1 == problem.length, last.log_probs, 0)
    return condition(Scores(jnp.zeros_like(ends[0]), backward, ends), problem.length)[0]


@dataclass(frozen=True)
class Kim(AnalyticMethod):
    """Kim's (1994) smoother. Its evidence is the filter's.

    When no noise reaches some direction of x, its backward pass blows up; it then reports no convergence.
    """

    name = "kim"
    evidence_kind = "approximation"
    lacks = frozenset({Feature.RECURRENT, Feature.VAST})

    def sampler(self, task: Task) -> Sampler:
        return chain_sampler(task.problem, _state_chain(task.problem))

    def infer(self, problem: Problem, memory: PyTree) -> Inference:
        last, forward = filter_forward(problem)

        def retreat(later: tuple[Array, Moments, Array], frame: tuple[Cue, Past]) -> tuple[tuple, tuple]:
            (log_probs, after, moves), (cue, past) = later, frame
            step = as_later(problem.model.step(cue))
            root = past.factors.root
            filtered = as_earlier(Moments(past.mean, matmul(root, transpose(root))))
            predicted = step.predict(filtered)
            whitener = factor(predicted.cov).whitener
            gain = matmul(transpose(matmul(whitener, matmul(step.matrix, filtered.cov))), whitener)
            earlier = Moments(
                filtered.mean + matvec(gain, as_later(after.mean) - predicted.mean),
                filtered.cov + sandwich(gain, as_later(after.cov) - predicted.cov),
            )
            log_joint = past.log_probs[:, None] + problem.model.log_moves(cue)
            earlier_given_later, log_predicted = normalize(log_joint, axis=0)
            log_joint += jnp.where(log_probs > -jnp.inf, log_probs - log_predicted, -jnp.inf)
            later_given_earlier, earlier_log_probs = normalize(log_joint, axis=1)
            cross = matmul(after.cov, transpose((earlier_given_later * gain).sum(-2)))
            pair = Pair(collapse(earlier_given_later, earlier, -2), after, cross)
            moves += cue.row * jnp.exp(log_joint)
            return (earlier_log_probs, collapse(later_given_earlier, earlier), moves), (
                jnp.exp(log_probs),
                pair,
            )

        end = *last, jnp.zeros_like(problem.model.log_transitions)
        (*_, moves), (probs, pairs) = scan_frames(
            retreat, end, (problem.cues, forward.past), problem.length, reverse=True
        )
        return Inference(
            Beliefs(probs, moves, pairs),
            likeliest_states(problem, probs),
            forward.log_density.sum(),
            _largest_variance(pairs.after, probs) <= _BLOW_UP * _filtered_range(problem, forward.past, last),
        )
