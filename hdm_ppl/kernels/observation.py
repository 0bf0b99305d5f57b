"""Reduce each frame of a linear Gaussian observation to a potential in x.

The chains then never see the channels. NaN entries are integrated out, one by one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from hdm_ppl.kernels.frames import Length, map_frames, scan_frames
from hdm_ppl.kernels.gaussian import LOG_2PI, Potential
from hdm_ppl.kernels.small import factor

_FRAMES_IN_CACHE = 256


class _Reducer(NamedTuple):
    """What all the frames that have the same channels share."""

    whitener: Float[Array, "m m"]
    matrix: Float[Array, "m n"]  # whitened
    precision: Float[Array, "n n"]
    least_squares: Float[Array, "m n"]
    log_scale: Float[Array, ""]


def whiten(cov: Float[Array, "m m"], seen: Bool[Array, " m"]) -> tuple[Float[Array, "m m"], Array]:
    """The whitener of the channels seen, zero elsewhere, and their Gaussian's log peak height."""
    identity = jnp.eye(len(cov), dtype=cov.dtype)
    root = jnp.linalg.cholesky(jnp.where(seen[:, None] & seen, cov, identity))
    log_scale = -jnp.log(jnp.diagonal(root)).sum() - 0.5 * LOG_2PI * seen.sum(dtype=cov.dtype)
    return solve_triangular(root, identity, lower=True) * seen, log_scale


def with_noise(cov: Float[Array, "m m"], noise: Float[Array, "m *m"] | None) -> Float[Array, "m m"]:
    """Add a frame's own noise: variances, or a covariance."""
    return cov if noise is None else cov + (jnp.diag(noise) if noise.ndim == 1 else noise)


def noise_gain(cov: Float[Array, "m m"], seen: Bool[Array, " m"]) -> Float[Array, "m m"]:
    """The matrix that predicts every channel's noise from that of the channels seen."""
    whitener, _ = whiten(cov, seen)
    return cov @ whitener.T @ whitener


def _reducer(matrix: Float[Array, "m n"], cov: Float[Array, "m m"], seen: Bool[Array, " m"]) -> _Reducer:
    whitener, log_scale = whiten(cov, seen)
    matrix = whitener @ matrix
    precision = matrix.T @ matrix
    # Any center gives the same potential, so it needs no gradient and may drop weak directions.
    tolerance = float(jnp.finfo(cov.dtype).eps) ** 0.5
    half = factor(lax.stop_gradient(precision), tolerance).whitener if precision.size else precision
    return _Reducer(whitener, matrix, precision, matrix @ half.T @ half, log_scale)


def _reduce(reducer: _Reducer, centered: Float[Array, "*frames m"]) -> Potential:
    whitened = centered @ reducer.whitener.T
    center = lax.stop_gradient(whitened @ reducer.least_squares)
    residual = whitened - center @ reducer.matrix.T
    value = reducer.log_scale - 0.5 * (residual**2).sum(-1)
    return Potential(center, value, residual @ reducer.matrix, reducer.precision)


def regression_log_densities(
    matrix: Float[Array, "K m p"],
    bias: Float[Array, "K m"],
    cov: Float[Array, "K m m"],
    covariates: Float[Array, "T p"],
    y: Float[Array, "T m"],
    present: Bool[Array, " T"],
) -> Float[Array, "T K"]:
    """log N(y[t] | matrix covariates[t] + bias, cov) for every state, by one matrix product."""
    whiteners, log_scales = jax.vmap(whiten, (0, None))(cov, jnp.ones(y.shape[1], bool))
    weights, frames = jnp.concatenate([whiteners, -whiteners @ matrix], 2), jnp.hstack([y, covariates])
    center = frames[present.argmax()]  # any frame keeps the digits of data far from zero
    offsets = (weights @ center - (whiteners @ bias[..., None])[..., 0]).T

    def one(frame: Array) -> Array:
        return ((jnp.tensordot(frame - center, weights.T, 1) + offsets) ** 2).sum(0)

    return jnp.where(
        present[:, None], log_scales - 0.5 * lax.map(one, frames, batch_size=_FRAMES_IN_CACHE), 0
    )


def reduce_frames(
    matrix: Float[Array, "m n"],
    bias: Float[Array, "*T m"],
    cov: Float[Array, "m m"],
    y: Float[Array, "T m"],
    partial_frames: bool,
    length: Length = None,
    noise: Float[Array, "T m *m"] | None = None,
) -> Potential:
    """Each frame's log p(y[t] | x). `partial_frames` says that some frame is only partly missing."""
    seen = ~jnp.isnan(y)
    centered = jnp.where(seen, jnp.where(seen, y, 0) - bias, 0)
    if noise is not None:

        def reduce_one(seen: Array, centered: Array, noise: Array) -> Potential:
            return _reduce(_reducer(matrix, with_noise(cov, noise), seen), centered)

        return map_frames(reduce_one, length, seen, centered, noise)
    complete = jnp.ones(len(cov), bool)
    reducer = _reducer(matrix, cov, complete)
    if not partial_frames:
        potentials = _reduce(reducer, centered)
        present = seen[:, 0]
        return potentials._replace(
            value=jnp.where(present, potentials.value, 0),
            precision=jnp.where(present[:, None, None], potentials.precision, 0),
        )

    def advance(last: tuple[_Reducer, Array], frame: tuple[Array, Array]) -> tuple[tuple, Potential]:
        seen, centered = frame
        reducer = lax.cond((seen == last[1]).all(), lambda: last[0], lambda: _reducer(matrix, cov, seen))
        return (reducer, seen), _reduce(reducer, centered)

    return scan_frames(advance, (reducer, complete), (seen, centered), length)[1]
