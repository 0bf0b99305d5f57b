"""Both chains as associative scans (Sarkka and Garcia-Fernandez, 2021; Hassan et al., 2021).

Their depth is logarithmic, but they do several times the arithmetic, which pays only on an accelerator.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from hdm_ppl.kernels.gaussian import Conditional, Moments
from hdm_ppl.kernels.small import symmetrize

# A product of two frames' tables has K^3 terms.
MOST_STATES = 32


def _by_frame(real: Bool[Array, " T"], values: Array, padding: Array | float) -> Array:
    return jnp.where(real.reshape(-1, *[1] * (values.ndim - 1)), values, padding)


def log_futures(
    tables: Float[Array, "T K K"], real: Bool[Array, " T"], best: bool = False
) -> Float[Array, "T K"]:
    """By frame and state, the log of the sum over later paths, or of the `best`, but for a constant."""
    total = jnp.max if best else jax.nn.logsumexp

    def join(later: Array, earlier: Array) -> Array:
        product = total(earlier[..., None] + later[:, None], axis=2)
        top = product.max((1, 2), keepdims=True)
        return product - jnp.where(
            top > -jnp.inf, top, 0
        )  # or a long sequence's total would swamp the digits

    onward = total(lax.associative_scan(join, _by_frame(real, tables, 0.0), reverse=True), axis=2)
    return jnp.concatenate([onward[1:], jnp.zeros_like(onward[:1])])


def chain_marginals(transitions: Float[Array, "T K K"]) -> Float[Array, "T K"]:
    return lax.associative_scan(jnp.matmul, transitions)[:, 0]


def follow(choices: Int[Array, "T K"]) -> Int[Array, " T"]:
    """The path on which each frame's state is its choice after the state before."""
    return lax.associative_scan(lambda earlier, later: jnp.take_along_axis(later, earlier, 1), choices)[:, 0]


class Stretch(NamedTuple):
    """Some frames with their data: the last x given the one before them, and their potential in that."""

    conditional: Conditional
    gradient: Float[Array, "*T n"]  # at the origin
    precision: Float[Array, "*T n n"]


def _join_stretches(later: Stretch, earlier: Stretch) -> Stretch:
    (matrix, bias, cov), (onward, later_bias, later_cov) = earlier.conditional, later.conditional
    # Neither covariance is inverted, so both may be singular.
    given = jnp.column_stack([matrix, bias + cov @ later.gradient, cov])
    solved = jnp.linalg.solve(jnp.eye(len(cov)) + cov @ later.precision, given)
    slope, middle, spread = jnp.split(solved, [len(cov), len(cov) + 1], 1)
    return Stretch(
        Conditional(
            onward @ slope,
            onward @ middle[:, 0] + later_bias,
            symmetrize(onward @ spread @ onward.T) + later_cov,
        ),
        earlier.gradient + (later.gradient - later.precision @ bias) @ slope,
        earlier.precision + symmetrize(slope.T @ later.precision @ matrix),
    )


def gaussian_futures(
    frames: Stretch, real: Bool[Array, " T"]
) -> tuple[Float[Array, "T n"], Float[Array, "T n n"]]:
    """The gradient and precision of what the later frames say about each x."""
    frames = jax.tree.map(lambda leaf: _by_frame(real, leaf, 0.0), frames)
    _, *potentials = lax.associative_scan(jax.vmap(_join_stretches), frames, reverse=True)
    gradient, precision = (jnp.concatenate([leaf[1:], jnp.zeros_like(leaf[:1])]) for leaf in potentials)
    return gradient, precision


def chain_moments(conditionals: Conditional) -> Moments:
    """The first frame's matrix must be zero."""

    def join(earlier: Conditional, later: Conditional) -> Conditional:
        return Conditional(later.matrix @ earlier.matrix, *later.push(Moments(earlier.bias, earlier.cov))[0])

    return Moments(*lax.associative_scan(jax.vmap(join), conditionals)[1:])
