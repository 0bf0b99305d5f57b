"""The forward pass that keeps one Gaussian a state (GPB2), shared by `kim` and `ep`.

Pairs of states sit on two last axes: s[t-1], then s[t].
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from hdm_ppl.inference.beliefs import Pair
from hdm_ppl.kernels.discrete_chain import normalize
from hdm_ppl.kernels.frames import repeats_previous, scan_frames
from hdm_ppl.kernels.gaussian import (
    Conditional,
    Elimination,
    Moments,
    Potential,
    Step,
    Whitened,
    absorb,
    collapse,
    pull_back,
)
from hdm_ppl.kernels.small import Factors, factor
from hdm_ppl.kernels.switching import Problem


def as_earlier[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x[..., :, None], tree)


def as_later[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x[..., None, :], tree)


class Filtered(NamedTuple):
    """p(s[t], x[t] | y[0..t])."""

    log_probs: Float[Array, " K"]
    moments: Moments


class Past(NamedTuple):
    """What the forward pass knew of frame t-1 on reaching frame t."""

    log_probs: Float[Array, " K"]
    mean: Float[Array, "n K"]
    factors: Factors


class Junction(NamedTuple):
    """Frames t-1 and t joined, for every pair of states."""

    earlier: Whitened  # x[t-1], given both states
    conditional: Conditional  # x[t] given x[t-1] and s[t]
    log_weights: Float[Array, "K K"]
    root: Float[Array, "n n K"]

    def pair(self, earlier_given_later: Float[Array, "K K"]) -> Pair:
        before = collapse(earlier_given_later, self.earlier.moments(as_earlier(self.root)), -2)
        return Pair(before, *self.conditional.push(before))


def join(
    past: Past, log_moves: Float[Array, "K K"], step: Step, potential: Potential, elimination: Elimination
) -> Junction:
    """Carry a potential in x[t] back through each state's dynamics, and meet each earlier Gaussian.

    Only the meeting costs K^2.
    """
    center = (past.mean * jnp.exp(past.log_probs)).sum(-1, keepdims=True)
    message, conditional = pull_back(step, potential, center, elimination)
    earlier = absorb(as_earlier(past.mean), as_earlier(past.factors.root), as_later(message))
    return Junction(earlier, conditional, log_moves + earlier.log_mass, past.factors.root)


def filter_start(problem: Problem) -> Filtered:
    """A placeholder for the frame before the first; the start does not depend on it."""
    _, bias, root, _ = problem.step(0)
    log_probs = jnp.full_like(bias[0], -jnp.log(problem.num_states))
    return Filtered(log_probs, Moments(jnp.zeros_like(bias), jnp.zeros_like(root)))


class ForwardFrame(NamedTuple):
    past: Past
    earlier_given_later: Float[Array, "K K"]  # p(s[t-1] | s[t], y[0..t])
    log_density: Float[Array, ""]  # p(y[t] | y[0..t-1])


def filter_frame(
    problem: Problem, last: Filtered, row: Array, evidence: Potential, elimination: Elimination
) -> tuple[Filtered, ForwardFrame]:
    past = Past(last.log_probs, last.moments.mean, factor(last.moments.cov))
    junction = join(past, problem.model.log_moves(row), problem.step(row), evidence, elimination)
    earlier_given_later, log_masses = normalize(past.log_probs[:, None] + junction.log_weights, axis=0)
    _, log_density = normalize(log_masses)
    filtered = Filtered(log_masses - log_density, junction.pair(earlier_given_later).after)
    return filtered, ForwardFrame(past, earlier_given_later, log_density)


def filter_forward(problem: Problem) -> tuple[Filtered, ForwardFrame]:
    """The last frame's filtered belief, and what a backward pass needs of every frame."""

    def advance(
        carry: tuple[Filtered, Elimination], frame: tuple[Array, Potential, Array]
    ) -> tuple[tuple, ForwardFrame]:
        (last, elimination), (row, evidence, repeat) = carry, frame
        elimination = lax.cond(
            repeat, lambda: elimination, lambda: problem.step(row).eliminate(evidence.precision)
        )
        filtered, output = filter_frame(problem, last, row, evidence, elimination)
        return (filtered, elimination), output

    start = filter_start(problem)
    unused = jax.tree.map(jnp.zeros_like, jax.eval_shape(problem.step(0).eliminate, start.moments.cov))
    frames = (problem.rows(), problem.evidence, repeats_previous(problem.rows(), problem.evidence.precision))
    (last, _), outputs = scan_frames(advance, (start, unused), frames, problem.length)
    return last, outputs
