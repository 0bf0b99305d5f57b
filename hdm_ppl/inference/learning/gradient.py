"""The M step for sites with no closed form: L-BFGS on the expected log joint plus the log prior."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from hdm_ppl.inference.learning.program import Params, Reading, Values
from hdm_ppl.inference.learning.statistics import Centers, Statistics, expected_log_joint
from hdm_ppl.inference.runtime import compiled

type Point = Float[Array, " sites"]

_MOST_STEPS = 50
_SMALL_SLOPE = 1e-4  # in standard errors of the sites


def standard_errors(loss: Callable[[Point], Array], origin: Point) -> Point:
    """Each entry's natural unit, from the curvature, so that no search depends on the user's units."""
    _, curve = jax.linearize(jax.grad(loss), origin)
    entries = jnp.arange(len(origin))
    curvature = jnp.abs(lax.map(lambda entry: curve(jnp.asarray(entries == entry, float))[entry], entries))
    return lax.rsqrt(jnp.where(curvature > 0, curvature, 1))


def minimize(
    loss: Callable[[Point], Array], origin: Point, scale: Point, most_steps: int
) -> tuple[Point, Array]:
    """The best point found, and the losses on the way there, padded with NaN."""

    def scaled(shift: Point) -> Array:
        value = loss(origin + scale * shift)
        return jnp.where(jnp.isfinite(value), value, jnp.inf)

    search = optax.scale_by_backtracking_linesearch(
        30, store_grad=False, decrease_factor=0.5, increase_factor=2.0
    )
    optimizer = optax.lbfgs(linesearch=search)

    def step(carry: tuple) -> tuple:
        count, shift, state, best, lowest, losses, _ = carry
        value, slope = jax.value_and_grad(scaled)(shift)
        change, state = optimizer.update(slope, state, shift, value=value, grad=slope, value_fn=scaled)
        improved = value < lowest
        unfinished = improved & (jnp.abs(slope).max() > _SMALL_SLOPE) & (count + 1 < most_steps)
        return (
            count + 1,
            shift + change,
            state,
            jnp.where(improved, shift, best),
            jnp.minimum(value, lowest),
            losses.at[count].set(jnp.where(improved, value, jnp.nan)),
            unfinished,
        )

    zero = jnp.zeros_like(origin)
    start = (
        0,
        zero,
        optimizer.init(zero),
        zero,
        jnp.array(jnp.inf),
        jnp.full(most_steps, jnp.nan),
        jnp.array(True),
    )
    *_, best, _, losses, _ = lax.while_loop(lambda carry: carry[-1], step, start)
    return origin + scale * best, losses


def gradient_update(reading: Reading) -> Callable[[Params, Statistics, Centers], Values]:
    """A compiled function that improves the unconstrained sites, and never worsens them."""

    def update(params: Params, statistics: Statistics, centers: Centers) -> Values:
        origin, unravel = ravel_pytree(params.unconstrained)

        def loss(point: Point) -> Array:
            system, log_prior, *_ = reading.read(Params(params.direct, unravel(point)))
            return -log_prior - expected_log_joint(system, statistics, centers, reading.roles)

        traced_once = jax.jit(loss)
        return unravel(minimize(traced_once, origin, standard_errors(traced_once, origin), _MOST_STEPS)[0])

    return compiled(update)
