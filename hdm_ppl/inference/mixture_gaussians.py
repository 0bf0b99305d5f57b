"""The Gaussians of Lee's smoother for a given chain over states: equations 9.56 and 9.57.

Solving 9.57 directly costs (K n)^3 a frame, and divides by probabilities that can be zero. Here
it is approached by exact maximisations of the bound, so the bound never falls. One shifts all
the states of each frame together, which is a Gaussian chain, and exact for a single state. The
others update one frame at a time.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hdm_ppl.inference.variational import averaged_chain, quadratics, terms_at
from hdm_ppl.kernels.discrete_chain import Probs, Transitions
from hdm_ppl.kernels.frames import at, following, map_frames, previous, scan_frames
from hdm_ppl.kernels.gaussian import Moments, Potential
from hdm_ppl.kernels.gaussian_chain import Steps, smooth_chain
from hdm_ppl.kernels.small import Matrix, Vector, invert, matvec, vecmat
from hdm_ppl.kernels.switching import Cue, Problem

type Means = Float[Array, "T n K"]

_SWEEPS = 4


class StateChain(NamedTuple):
    probs: Probs
    forward: Transitions
    backward: Transitions  # [t, i, j] is q(s[t-1] = i | s[t] = j)


class _Equation(NamedTuple):
    """One frame of 9.57: precision mean = own + what the neighbouring frames' means add."""

    precision: Matrix
    cov: Matrix
    own: Vector
    backward: Float[Array, "K K"]
    onward: Float[Array, "K K"]  # [j, i] is q(s[t+1] = j | s[t] = i)


def _average(values: Float[Array, "*rest K"], weights: Float[Array, "K K"]) -> Float[Array, "*rest K"]:
    return (values[..., None] * weights).sum(-2)


def update_gaussians(
    problem: Problem, chain: StateChain, means: Means
) -> tuple[Moments, Float[Array, "T K"]]:
    """Better means, the best covariances, and the log determinants of their inverses."""
    table = quadratics(problem)
    dynamics = at(table, 1)

    def equation(
        cue: Cue, next_cue: Cue, evidence: Potential, backward: Array, forward: Array
    ) -> tuple[_Equation, Array]:
        terms, onward = terms_at(table, cue), forward.T
        precision = evidence.precision + terms.after + _average(dynamics.before, onward)
        own = (
            evidence.gradient_at_zero()
            + terms.after_bias
            - _average(dynamics.driven(next_cue.drive).before_bias, onward)
        )
        cov, pivots = invert(precision)
        return _Equation(precision, cov, own, cue.row * backward, onward), jnp.log(pivots).sum(0)

    def right_side(equation: _Equation, before: Vector, after: Vector) -> Vector:
        from_before = matvec(dynamics.cross, _average(before, equation.backward))
        return equation.own + from_before + _average(vecmat(after, dynamics.cross), equation.onward)

    def shared_gradient(
        equation: _Equation, probs: Array, before: Vector, mean: Vector, after: Vector
    ) -> Vector:
        return ((right_side(equation, before, after) - matvec(equation.precision, mean)) * probs).sum(-1)

    def sweep(_: int, means: Means) -> Means:
        def update(before: Vector, frame: tuple[_Equation, Vector]) -> tuple[Vector, Vector]:
            mean = matvec(frame[0].cov, right_side(frame[0], before, frame[1]))
            return mean, mean

        frames = equations._replace(precision=None), following(means)
        return scan_frames(update, jnp.zeros_like(means[0]), frames, problem.length)[1]

    frames = problem.cues, following(problem.cues), problem.evidence, chain.backward, following(chain.forward)
    equations, log_dets = map_frames(equation, problem.length, *frames)
    gradient = map_frames(
        shared_gradient, problem.length, equations, chain.probs, previous(means), means, following(means)
    )
    (steps, *_), potentials = averaged_chain(problem, chain.probs)
    unbiased = Steps(
        steps._replace(after_bias=jnp.zeros_like(gradient), before_bias=jnp.zeros_like(gradient))
    )
    shift = smooth_chain(unbiased, potentials._replace(gradient=gradient), problem.length).moments.mean
    return Moments(lax.fori_loop(0, _SWEEPS, sweep, means + shift[..., None]), equations.cov), log_dets
