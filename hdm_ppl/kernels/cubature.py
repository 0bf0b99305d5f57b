"""Averages over a Gaussian from a few points: exact for polynomials of degree three."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.small import Matrix, Vector, factor


def sigma_offsets(cov: Matrix) -> tuple[Float[Array, "points n *batch"], Float[Array, " points"]]:
    """Offsets from the mean, and their weights. In one dimension this is Gauss-Hermite's rule."""
    size = len(cov)
    if size == 0:
        return jnp.zeros((1, *cov.shape[1:])), jnp.ones(1)
    spread = max(size, 3)
    columns = spread**0.5 * factor(cov).root.swapaxes(0, 1)
    offsets, weights = [columns, -columns], [1 / (2 * spread)] * (2 * size)
    if size < spread:
        offsets, weights = [*offsets, 0 * columns[:1]], [*weights, 1 - size / spread]
    return jnp.concatenate(offsets), jnp.array(weights)


def average(function: Callable[[Vector], Any], moments: Moments) -> Any:
    """E[function(x)], for one Gaussian."""
    offsets, weights = sigma_offsets(moments.cov)
    return jax.tree.map(
        lambda values: jnp.tensordot(weights, values, 1), jax.vmap(function)(moments.mean + offsets)
    )
