"""Priors and constraints for programs, the built-in ones included."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float

from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.checks import AnyArray, check_count
from hdm_ppl.system.noisy_emissions import LinearEmission

_SQUARINGS = 8


def sticky(num_states: int, stickiness: float = 10.0) -> dist.Distribution:
    """A prior for `transition_probs`: Dirichlet rows of 1 + 1/K, with `stickiness` more for staying."""
    check_sizes(stickiness, num_states=num_states)
    return dist.Dirichlet(1 + 1 / num_states + stickiness * np.eye(num_states)).to_event(1)


def stable(matrix: ArrayLike) -> Float[Array, "*K n n"]:
    """The matrix scaled so that all its eigenvalues lie inside the unit circle. Zeros stay zero.

    It divides by (1 + |matrix^256|^2)^(1/512), which is smooth and exceeds every eigenvalue's
    modulus. A matrix whose moduli are under 0.98 is left almost as it is.
    """
    power = matrix = jnp.asarray(matrix, float)
    log_norm = jnp.zeros(())
    for _ in range(_SQUARINGS):
        power = power @ power
        squares = (power**2).sum((-2, -1), keepdims=True) + jnp.finfo(power.dtype).tiny ** 0.25
        power, log_norm = power / jnp.sqrt(squares), 2 * log_norm + 0.5 * jnp.log(squares)
    # The last factor keeps rounding from leaving an eigenvalue on the circle.
    return matrix * jnp.exp(-jnp.logaddexp(0, 2 * log_norm) / 2 ** (_SQUARINGS + 1)) * (1 - 1e-6)


def check_sizes(stickiness: float = 0.0, **sizes: object) -> None:
    for name, size in sizes.items():
        check_count(name, size)
    if not stickiness >= 0:
        raise ValueError(f"stickiness is {stickiness!r}; it must not be negative")


def sample(name: str, prior: dist.Distribution, *shape: int) -> Any:
    return numpyro.sample(name, prior.expand(shape).to_event())


def sample_chain(num_states: int, stickiness: float) -> MarkovChain:
    initial = sample("initial_probs", dist.Dirichlet(np.full(num_states, 1 + 1 / num_states)))
    return MarkovChain(initial, sample("transition_probs", sticky(num_states, stickiness)))


def sample_matrix(name: str, size: int, *leading: int) -> Any:
    return sample(name, dist.Normal(0.7 * np.eye(size), 0.3 / size**0.5), *leading, size, size)


def sample_cov(name: str, variances: Float[AnyArray, " n"], *leading: int) -> Any:
    """Under the weakest inverse Wishart prior that has a mean, which is diagonal."""
    return sample(
        name, dist.InverseWishart(len(variances) + 2.0, variances * np.eye(len(variances))), *leading
    )


def sample_emission(
    level: Float[AnyArray, " m"], spread: Float[AnyArray, " m"], state_dim: int, *states: int
) -> LinearEmission:
    """For an x of about unit size, or none."""
    channels, prior = len(spread), dist.Normal(0.0, spread[:, None])
    return LinearEmission(
        sample("emission_matrix", prior, *states, channels, state_dim) if state_dim else None,
        sample("emission_bias", dist.Normal(level, spread), *states, channels),
        sample_cov("emission_cov", 0.1 * spread**2, *states),
    )
