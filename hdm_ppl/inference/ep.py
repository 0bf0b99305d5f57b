"""Expectation propagation in one forward and one backward pass.

The backward pass carries what later frames say about x, one potential a state, and lets it
decide between earlier states. Kim's pass leaves that out.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from hdm_ppl.inference.beliefs import Beliefs, Pair, likeliest_states
from hdm_ppl.inference.filtering import Junction, Past, filter_forward, join
from hdm_ppl.inference.method import AnalyticMethod, Inference
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.sampling import Sampler, chain_sampler
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels.discrete_chain import Probs, Transitions, normalize
from hdm_ppl.kernels.frames import scan_frames
from hdm_ppl.kernels.gaussian import Potential
from hdm_ppl.kernels.links import Links
from hdm_ppl.kernels.small import (
    identity_like,
    invert,
    matmul,
    matvec,
    outer,
    sandwich,
    symmetrize,
    transpose,
    vecmat,
)
from hdm_ppl.kernels.switching import Cue, Problem

# For directions that no later frame sees. Both act in whitened coordinates, so free of units.
_RIDGE, _TINY = 1e-10, 1e-200


class Propagated(NamedTuple):
    probs: Probs
    moves: Float[Array, "K K"]
    transitions: Transitions | None
    pairs: Pair
    log_evidence: Float[Array, ""]


def _future_of_earlier(
    past: Past, junction: Junction, links: Links, later_given_earlier: Float[Array, "K K"]
) -> Potential:
    """Each earlier state's collapsed posterior, divided by its filtered Gaussian.

    In coordinates where the filtered Gaussian is standard, the components' mean covariance is I - G
    and their means have scatter D. Plain moment matching gives I - G + D, which can exceed I and
    leave a negative precision. I - G (G + D)^-1 G agrees with it to first order, and cannot.
    Nothing is subtracted from I: where the filter is nearly certain, G is far below rounding.
    """
    noise, _, (cov, _, variance_lost) = junction.earlier
    weights = links.pick(later_given_earlier)
    within, lost, mean = (links.sum_over_later(weights * x) for x in (cov, variance_lost, noise))
    spread = noise - links.earlier(mean)
    scatter, identity = links.sum_over_later(weights * outer(spread, spread)), identity_like(within)
    gained = jnp.where(identity, lost, -within)
    if links.sources is not None:  # a state that leads nowhere learns nothing
        within += identity * (1 - links.sum_over_later(weights))
    total = gained + scatter
    share = matmul(gained, invert(total + identity * (_RIDGE * jnp.abs(total) + _TINY))[0])
    precision = matmul(invert(within + symmetrize(matmul(share, scatter)))[0], matmul(share, gained))
    root, whitener = past.factors
    return Potential(
        center=past.mean + matvec(root, mean),
        value=jnp.zeros_like(past.log_probs),  # any scale for each state cancels
        gradient=vecmat(mean, whitener),
        precision=sandwich(transpose(whitener), symmetrize(precision)),
    )


def propagate(problem: Problem, keep_transitions: bool) -> Propagated:
    last, forward = filter_forward(problem)

    def retreat(
        later: tuple[Array, Potential, Array], frame: tuple[Cue, Potential, Past]
    ) -> tuple[tuple, tuple]:
        (log_probs, future, moves), (cue, evidence, past) = later, frame
        potential = future.plus(evidence)
        elimination = problem.model.step(cue).eliminate(potential.precision)

        def meet(links: Links) -> tuple[tuple, tuple]:
            junction = join(problem.model, cue, links, past, potential, elimination)
            earlier_given_later, log_masses = normalize(junction.log_joint, axis=0)
            # Holding q(s[t]) as it is keeps the marginals consistent, and errors in the potentials local.
            log_joint = junction.log_joint + jnp.where(
                log_masses > -jnp.inf, log_probs - log_masses, -jnp.inf
            )
            later_given_earlier, earlier_log_probs = normalize(links.spread(log_joint), axis=1)
            counted = moves + cue.row * jnp.exp(earlier_log_probs)[:, None] * later_given_earlier
            earlier = (
                earlier_log_probs,
                _future_of_earlier(past, junction, links, later_given_earlier),
                counted,
            )
            kept = later_given_earlier if keep_transitions else None
            return earlier, (jnp.exp(log_probs), kept, junction.pair(earlier_given_later))

        return problem.with_links(cue, meet)

    mean, cov = last.moments
    nothing = Potential(mean, jnp.zeros_like(last.log_probs), jnp.zeros_like(mean), jnp.zeros_like(cov))
    frames = problem.cues, problem.evidence, forward.past
    end = last.log_probs, nothing, jnp.zeros_like(problem.model.log_transitions)
    (*_, moves), (probs, transitions, pairs) = scan_frames(retreat, end, frames, problem.length, reverse=True)
    return Propagated(probs, moves, transitions, pairs, forward.log_density.sum())


@compiled
def state_chain(problem: Problem) -> tuple[Probs, Transitions]:
    """The posterior over states alone: where the iterating and sampling methods start."""
    probs, _, transitions, *_ = propagate(problem, keep_transitions=True)
    assert transitions is not None
    return probs, transitions.at[0].set(probs[0])


@dataclass(frozen=True)
class EP(AnalyticMethod):
    """Expectation propagation. Its evidence is the filter's."""

    name = "ep"
    evidence_kind = "approximation"

    def sampler(self, task: Task) -> Sampler:
        return chain_sampler(task.problem, state_chain(task.problem)[1])

    def infer(self, problem: Problem, memory: PyTree) -> Inference:
        probs, moves, _, pairs, log_evidence = propagate(problem, keep_transitions=False)
        return Inference(Beliefs(probs, moves, pairs), likeliest_states(problem, probs), log_evidence)
