"""The forward pass that keeps one Gaussian a state (GPB2), shared by `kim` and `ep`."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from hdm_ppl.inference.beliefs import Pair
from hdm_ppl.kernels.cubature import sigma_offsets
from hdm_ppl.kernels.discrete_chain import normalize
from hdm_ppl.kernels.frames import at, repeats_previous, scan_frames
from hdm_ppl.kernels.gaussian import (
    Conditional,
    Elimination,
    Moments,
    Potential,
    Whitened,
    absorb,
    collapse,
    pull_back,
)
from hdm_ppl.kernels.links import Links, as_later
from hdm_ppl.kernels.small import Factors, factor, matvec
from hdm_ppl.kernels.switching import Cue, Problem, Switching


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
    log_joint: Float[Array, "P K"]
    root: Float[Array, "n n P K"]  # of the earlier state's filtered Gaussian

    def pair(self, earlier_given_later: Float[Array, "P K"]) -> Pair:
        before = collapse(earlier_given_later, self.earlier.moments(self.root), -2)
        return Pair(before, *self.conditional.push(before))


def _through_gates(
    model: Switching, cue: Cue, links: Links, earlier: Whitened, root: Array
) -> tuple[Whitened, Float[Array, "P K"]]:
    """Average each move's probability over x[t-1], and shift its mean to where that move is likely."""
    offsets, weights = sigma_offsets(earlier.narrowing.cov)
    log_moves = jax.vmap(lambda w: model.log_moves(cue, links, earlier.peak.center + matvec(root, w)))(
        offsets
    )
    shares, log_moves = normalize(log_moves + jnp.log(weights)[:, None, None], axis=0)
    shift = (shares[:, None] * offsets).sum(0)
    peak = earlier.peak._replace(center=earlier.peak.center + matvec(root, shift))
    return earlier._replace(noise=earlier.noise + shift, peak=peak), log_moves


def join(
    model: Switching, cue: Cue, links: Links, past: Past, potential: Potential, elimination: Elimination
) -> Junction:
    """Carry a potential in x[t] back through each state's dynamics, and meet each earlier Gaussian.

    Only the meeting costs something for each pair.
    """
    center = (past.mean * jnp.exp(past.log_probs)).sum(-1, keepdims=True)
    message, conditional = pull_back(model.step(cue), potential, center, elimination)
    log_probs, mean, root = links.earlier((past.log_probs, past.mean, past.factors.root))
    earlier = absorb(mean, root, as_later(message))
    log_joint = log_probs + earlier.log_mass
    if model.is_recurrent:
        earlier, log_moves = _through_gates(model, cue, links, earlier, root)
    else:
        log_moves = model.log_moves(cue, links)
    return Junction(earlier, conditional, log_joint + log_moves, root)


def blank_start(shape: tuple[int, ...], dtype: Any) -> Filtered:
    """A placeholder for the frame before the first; the start does not depend on it."""
    cov: Any = np.zeros(shape, dtype)
    return Filtered(cov[0, 0] - math.log(shape[-1]), Moments(cov[0], cov))


def filter_start(problem: Problem) -> Filtered:
    return blank_start(problem.model.steps.root.shape[1:], problem.model.steps.root.dtype)


class ForwardFrame(NamedTuple):
    past: Past
    log_density: Float[Array, ""]  # p(y[t] | y[0..t-1])


def filter_frame(
    problem: Problem, last: Filtered, cue: Cue, evidence: Potential, elimination: Elimination
) -> tuple[Filtered, ForwardFrame]:
    past = Past(last.log_probs, last.moments.mean, factor(last.moments.cov))

    def advance(links: Links) -> tuple[Array, Moments]:
        junction = join(problem.model, cue, links, past, evidence, elimination)
        earlier_given_later, log_masses = normalize(junction.log_joint, axis=0)
        return log_masses, junction.pair(earlier_given_later).after

    log_masses, moments = problem.with_links(cue, advance)
    _, log_density = normalize(log_masses)
    return Filtered(log_masses - log_density, moments), ForwardFrame(past, log_density)


def filter_forward(problem: Problem, start: Filtered | None = None) -> tuple[Filtered, ForwardFrame]:
    """The last frame's filtered belief, and what a backward pass needs of every frame."""

    def advance(
        carry: tuple[Filtered, Elimination], frame: tuple[Cue, Potential, Array]
    ) -> tuple[tuple, ForwardFrame]:
        (last, elimination), (cue, evidence, repeat) = carry, frame
        elimination = lax.cond(
            repeat, lambda: elimination, lambda: problem.model.step(cue).eliminate(evidence.precision)
        )
        filtered, output = filter_frame(problem, last, cue, evidence, elimination)
        return (filtered, elimination), output

    start, cues = start or filter_start(problem), problem.cues
    unused = jax.tree.map(
        jnp.zeros_like, jax.eval_shape(at(problem.model.steps, 0).eliminate, start.moments.cov)
    )
    frames = cues, problem.evidence, repeats_previous(cues.row, problem.evidence.precision)
    (last, _), outputs = scan_frames(advance, (start, unused), frames, problem.length)
    return last, outputs
