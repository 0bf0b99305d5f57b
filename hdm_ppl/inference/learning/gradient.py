"""The M step for sites with no closed form: L-BFGS on the expected log joint plus the log prior."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from hdm_ppl.inference.learning.objective import expected_log_joint
from hdm_ppl.inference.learning.program import Params, Reading, Values
from hdm_ppl.inference.learning.statistics import Centers, Statistics

type Point = Float[Array, " sites"]

_MOST_STEPS = 50
# How far one M step may move a logarithm. Past that lie plateaus, such as infinite degrees of freedom.
_REACH = 2.0
# Over records, each evaluation passes through every frame.
_MOST_STEPS_OVER_RECORDS, _CALLS_A_SCALE = 15, 8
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


def _update(
    reading: Reading, params: Params, statistics: Statistics, centers: Centers, scale: Point, stale: bool
) -> tuple[Values, Point]:
    origin, unravel = ravel_pytree(params.unconstrained)

    marks = {
        name: jnp.full(value.shape, name in reading.unitless) for name, value in params.unconstrained.items()
    }

    def reined(point: Point) -> Values:
        return unravel(
            jnp.where(ravel_pytree(marks)[0], origin + _REACH * jnp.tanh((point - origin) / _REACH), point)
        )

    @jax.jit
    def loss(point: Point) -> Array:
        system, log_prior, *_ = reading.read(Params(params.direct, reined(point)))
        return -log_prior - expected_log_joint(system, statistics, centers, reading.learned)

    scale = lax.cond(stale, lambda: standard_errors(loss, origin), lambda: scale)
    steps = _MOST_STEPS_OVER_RECORDS if statistics.records else _MOST_STEPS
    return reined(minimize(loss, origin, scale, steps)[0]), scale


class GradientUpdate:
    """Improves the unconstrained sites, and never worsens them."""

    def __init__(self, reading: Reading) -> None:
        self._compiled = reading.compile(_update)
        self._scale: Any = np.ones(sum(map(np.size, reading.start.unconstrained.values())))
        self._calls = 0

    def __call__(self, params: Params, statistics: Statistics, centers: Centers) -> Values:
        stale = not statistics.records or self._calls < 3 or self._calls % _CALLS_A_SCALE == 0
        values, self._scale = jax.device_get(self._compiled(params, statistics, centers, self._scale, stale))
        self._calls += 1
        return values

    def standard_errors(self, params: Params, statistics: Statistics, centers: Centers) -> Values:
        _, scale = jax.device_get(self._compiled(params, statistics, centers, self._scale, True))
        return ravel_pytree(params.unconstrained)[1](scale)
