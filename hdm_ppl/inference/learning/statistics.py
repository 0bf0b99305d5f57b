"""Sufficient statistics: all that the M step needs of the data, at a size free of the frames."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from hdm_ppl.inference.beliefs import Beliefs, Pair
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.observation import noise_gain
from hdm_ppl.system.checks import AnyArray, array_module, least_eigenvalues
from hdm_ppl.system.linear import Regression
from hdm_ppl.system.sequence import Padded
from hdm_ppl.system.system import System

# For each state, the expected sum of z z' over its frames, with z = (1, input, output) less centers.
type Scatter = Float[AnyArray, "K d d"]


class Centers(NamedTuple):
    """Points near x and y. Sums about them keep their digits on data far from zero."""

    latent: Float[AnyArray, " n"]
    observed: Float[AnyArray, " m"]

    def of(self, role: str) -> tuple[Array, Array]:
        return self.latent, self.observed if role == "emission" else self.latent


class Statistics(NamedTuple):
    moves: Float[AnyArray, "K K"]
    start: Scatter
    dynamics: Scatter
    emission: Scatter

    @property
    def first_states(self) -> Float[AnyArray, " K"]:
        return self.start[:, 0, 0]


def extrapolate(earlier: Statistics, later: Statistics, momentum: float) -> Statistics:
    """Continue the move from `earlier` to `later`, wherever that leaves possible statistics."""
    moves, *scatters = (new + momentum * (new - old) for old, new in zip(earlier, later, strict=True))
    kept = []
    for scatter, safe in zip(scatters, later[1:], strict=True):
        negative = least_eigenvalues(scatter) < -1e-12
        kept.append(np.where(negative[:, None, None], safe, scatter))
    return Statistics(np.maximum(moves, 0.5 * later.moves), *kept)


def _scatter(
    weights: Float[AnyArray, "T K"], inputs: Array, outputs: Array, cov: Float[Array, "K e e"]
) -> Scatter:
    """Means are (T, size, K or 1); `cov` sums the covariances of the entries of z that follow the 1."""
    parts = jnp.ones_like(weights[:, None]), inputs, outputs
    z = jnp.concatenate([jnp.broadcast_to(part, (*part.shape[:2], weights.shape[1])) for part in parts], 1)
    end = 1 + cov.shape[-1]
    return jnp.einsum("tik,tjk->kij", z * weights[:, None], z).at[:, 1:end, 1:end].add(cov)


def _total(weights: Float[Array, "T K"], covs: Float[Array, "T a b K"]) -> Float[Array, "K a b"]:
    return jnp.einsum("tk,tabk->kab", weights, covs)


def _step_scatter(weights: Array, pairs: Pair, center: Array) -> Scatter:
    before, after, cross = pairs
    crossed = _total(weights, cross)
    cov = jnp.block([[_total(weights, before.cov), crossed.mT], [crossed, _total(weights, after.cov)]])
    return _scatter(weights, before.mean - center[:, None], after.mean - center[:, None], cov)


def emission_of(system: System, data: Padded) -> Regression:
    """One for each state of the sequence's problem."""
    regression = system.emission.regression(system.num_states)
    return (
        regression
        if data.transcript is None
        else Regression(*(value[data.transcript] for value in regression))
    )


def frame_moments(
    regression: Regression, y: Float[Array, " m"], x: Moments, shared_cov: bool
) -> tuple[Float[Array, "K m"], Float[Array, "K e e"]]:
    """For each state, the mean of a frame given its seen entries, and the covariance of x and it."""
    matrix, bias, cov = regression
    cov, size, seen = cov[:1] if shared_cov else cov, len(x.mean), ~jnp.isnan(y)
    gain = jax.vmap(noise_gain, (0, None))(cov, seen)
    predicted = (matrix @ x.mean.T[..., None])[..., 0] + bias
    filled = predicted + (gain @ jnp.where(seen, y - predicted, 0)[..., None])[..., 0]
    slope = jnp.where(seen[:, None], 0, matrix - gain @ matrix)
    lift = jnp.concatenate([jnp.broadcast_to(jnp.eye(size), (len(matrix), size, size)), slope], 1)
    noise = jnp.where(seen[:, None] | seen, 0, cov - gain @ cov)
    joint = (lift @ jnp.moveaxis(x.cov, -1, 0) @ lift.mT).at[:, size:, size:].add(noise)
    return jnp.where(seen, y, filled), joint


def _imputed_scatter(
    regression: Regression, shared_cov: bool, frames: tuple[Array, Array, Moments], centers: Centers
) -> Scatter:
    """Missing entries take their law given x and the rest of the frame, which keeps EM exact."""

    def add(total: Scatter, frame: tuple[Array, Array, Moments]) -> tuple[Scatter, None]:
        y, weights, x = frame
        filled, joint = frame_moments(regression, y, x, shared_cov)
        inputs, outputs = x.mean - centers.latent[:, None], (filled - centers.observed).T
        cov = weights[:, None, None] * joint
        return total + _scatter(weights[None], inputs[None], outputs[None], cov), None

    size = 1 + sum(regression.matrix.shape[1:])
    return lax.scan(add, jnp.zeros((len(regression.matrix), size, size)), frames)[0]


def collect_statistics(system: System, data: Padded, centers: Centers, beliefs: Beliefs) -> Statistics:
    probs, moves, pairs = beliefs
    y, labels, x = data.y[: len(probs)], data.transcript, pairs.after
    start = _step_scatter(probs[:1], jax.tree.map(lambda leaf: leaf[:1], pairs), centers.latent)
    dynamics = _step_scatter(probs.at[0].set(0), pairs, centers.latent)
    weights = probs * ~jnp.isnan(y).all(1, keepdims=True)
    if data.partial_frames:
        shared_cov = system.emission.is_shared("cov")
        emission = _imputed_scatter(emission_of(system, data), shared_cov, (y, weights, x), centers)
    else:
        outputs = jnp.nan_to_num(y - centers.observed)[..., None]
        emission = _scatter(weights, x.mean - centers.latent[:, None], outputs, _total(weights, x.cov))
    if labels is None:
        return Statistics(moves, start, dynamics, emission)
    fold = jax.nn.one_hot(labels, system.num_states).T
    return Statistics(
        fold @ moves @ fold.T, *(jnp.tensordot(fold, s, 1) for s in (start, dynamics, emission))
    )


def residual_map(regression: Regression, centers: tuple[Array, Array]) -> Float[Array, "K output d"]:
    """The matrix that takes z to output - matrix input - bias. For NumPy and JAX arrays alike."""
    matrix, bias, cov = regression
    xp = array_module((regression, centers))
    offset = centers[1] - matrix @ centers[0] - bias
    return xp.concat([offset[..., None], -matrix, xp.broadcast_to(xp.eye(cov.shape[-1]), cov.shape)], axis=-1)


def expected_log_joint(
    system: System, statistics: Statistics, centers: Centers, roles: set[str]
) -> Float[Array, ""]:
    """E[log p(s, x, y)], over the parts named in `roles` and but for a constant."""
    total = jnp.zeros(())
    if "chain" in roles:
        for counts, log_probs in zip(
            (statistics.first_states, statistics.moves), system.chain.log_probs(), strict=True
        ):
            total += (counts * jnp.where(counts > 0, log_probs, 0)).sum()
    for role in sorted(roles - {"chain"}):
        regression, scatter = (getattr(system, role).regression(system.num_states), getattr(statistics, role))
        root = jnp.linalg.cholesky(regression.cov)
        whitened = jax.scipy.linalg.solve_triangular(
            root, residual_map(regression, centers.of(role)), lower=True
        )
        log_det = jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)
        total -= scatter[:, 0, 0] @ log_det + 0.5 * (whitened @ scatter * whitened).sum()
    return total
