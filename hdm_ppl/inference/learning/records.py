"""Beliefs kept frame by frame, for the parts that have no sufficient statistics.

Those are nonlinear and non-Gaussian emissions, known noise, weighted transitions and anticipation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.inference.views import Strand, Weighted, fold
from hdm_ppl.kernels.cubature import average
from hdm_ppl.kernels.discrete_chain import normalize
from hdm_ppl.kernels.frames import previous
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.system.checks import array_module
from hdm_ppl.system.padded import Frame, Padded
from hdm_ppl.system.stream import Stream
from hdm_ppl.system.system import System
from hdm_ppl.system.targets import Segments, segments_of


class Raw(NamedTuple):
    """Moments about a center, times their probabilities. Unlike `Weighted`, these average over paths."""

    probs: Float[Array, "T K"]
    first: Float[Array, "T n K"]
    second: Float[Array, "T n n K"]
    center: Float[Array, "T n 1"]

    @staticmethod
    def of(beliefs: Weighted, center: Float[Array, " n"]) -> "Raw":
        probs, (mean, cov) = beliefs
        origin = center[:, None] + 0 * mean[..., :1]
        shift = mean - origin
        return Raw(
            probs,
            probs[:, None] * shift,
            probs[:, None, None] * (cov + shift[:, None] * shift[:, :, None]),
            origin,
        )

    def weighted(self) -> Weighted:
        probs = jnp.where(self.probs > 1e-100, self.probs, 0)
        scale = 1 / jnp.where(probs > 0, probs, jnp.inf)[:, None]
        shift = self.first * scale
        return Weighted(
            probs,
            Moments(self.center + shift, self.second * scale[:, None] - shift[:, None] * shift[:, :, None]),
        )


class Moves(NamedTuple):
    """One stream's steps into each frame. A sequence's first frame has no weight."""

    before: Any  # the stack at t-1, given s[t]
    after: Any  # at t, given s[t]
    earlier: Any  # at t-1, given s[t-1]
    segments: Segments | None = None


class Records(NamedTuple):
    """The beliefs are `Raw` until `completed` makes them `Weighted` and adds the data."""

    emitting: Any
    streams: tuple[Moves | None, ...]
    frames: Frame | None = None


def record_moves(strand: Strand, num_states: int, center: Float[Array, " stack"]) -> Moves:
    probs, pairs = strand.beliefs.probs, strand.beliefs.pairs
    later = probs.at[0].set(0)
    earlier = Weighted(previous(probs) * later.sum(1, keepdims=True), previous(pairs.after))
    views = Weighted(later, pairs.before), Weighted(later, pairs.after), earlier
    before, after, earlier_raw = (Raw.of(fold(view, strand.states, num_states), center) for view in views)
    return Moves(before, after, earlier_raw)


def completed(records: Records, system: System, data: Padded) -> Records:
    records = jax.tree.map(Raw.weighted, records, is_leaf=lambda node: isinstance(node, Raw))
    streams = tuple(
        moves._replace(segments=segments_of(jnp.asarray(own.states)))
        if moves and stream.dynamics.anticipates
        else moves
        for moves, stream, (_, own) in zip(
            records.streams, system.streams, system.process.split(data), strict=True
        )
    )
    frames = system.frames(
        data.unchecked(partial_frames=True, inputs=data.inputs if system.num_inputs else None)
    )
    return Records(records.emitting, streams, frames)


def joined(records: list[Records]) -> Records:
    xp = array_module(records)
    whole = jax.tree.map(lambda *leaves: xp.concatenate(leaves), *records)
    seen = whole.frames.seen
    if xp is np and (seen == seen[:, :1]).all():  # one flag a frame is much quicker
        return whole._replace(frames=whole.frames._replace(seen=seen[:, 0]))
    return whole


def map_beliefs(function: Any, *records: Records) -> Records:
    """Apply `function` to the beliefs; the data are those of the first."""
    return jax.tree.map(
        lambda *nodes: function(*nodes) if isinstance(nodes[0], Weighted) else nodes[0],
        *records,
        is_leaf=lambda node: isinstance(node, Weighted),
    )


def _total(probs: Array, values: Array) -> Float[Array, ""]:
    return jnp.where(probs > 0, probs * values, 0).sum()


def expected_emission(system: System, records: Records) -> Float[Array, ""]:
    probs, moments = records.emitting
    values = system.emission.for_entries(
        lambda part, x: jax.vmap(part.expected_log_density)(x, records.frames), system.num_states, moments
    )
    return _total(probs, values)


def expected_tilt(stream: Stream, moves: Moves, inputs: Array | None) -> Float[Array, ""]:
    """What a chain's weights add to the expected log probability of its moves."""
    (log_probs, _, weights), size = stream.gate(), stream.state_dim
    logits = stream.logits(inputs, len(moves.before.probs))
    chosen = (
        logits
        if weights is None
        else logits + jnp.einsum("kn,tnk->tk", weights, moves.before.moments.mean[:, :size])
    )

    def log_total(logits: Array, log_probs: Array, x: Moments) -> Array:
        if weights is None:
            return normalize(log_probs + logits)[1]
        return average(
            lambda x: normalize(log_probs + logits + weights @ x)[1],
            Moments(x.mean[:size], x.cov[:size, :size]),
        )

    totals = jax.vmap(jax.vmap(log_total, (None, -1, -1)), (0, None, 0))(
        logits, log_probs, moves.earlier.moments
    )
    return _total(moves.before.probs, chosen) - _total(moves.earlier.probs, totals)


def expected_anticipation(stream: Stream, moves: Moves, inputs: Array | None) -> Float[Array, ""]:
    """What anticipation adds to the expected log density of the steps."""
    dynamics, count = stream.dynamics, stream.num_states
    matrix, bias, cov = dynamics.regression(count)
    residual = (
        moves.after.moments.mean[:, : stream.state_dim].mT
        - bias
        - jnp.einsum("kij,tjk->tki", matrix, moves.before.moments.mean)
    )
    if (covariates := dynamics.covariate_matrix(count)) is not None:
        residual -= jnp.einsum("kip,tp->tki", covariates, inputs)
    assert moves.segments is not None
    shift = dynamics.anticipation(moves.segments, count)
    return _total(
        moves.after.probs, jnp.einsum("tki,kij,tkj->tk", shift, jnp.linalg.inv(cov), residual - 0.5 * shift)
    )
