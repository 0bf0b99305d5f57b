"""What the methods that give a posterior over sites share: coordinates, labels and the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy.optimize import linear_sum_assignment

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.learning.em import Climb, Estimate, Learner
from hdm_ppl.inference.learning.gradient import Point, standard_errors
from hdm_ppl.inference.learning.objective import expected_log_joint
from hdm_ppl.inference.learning.program import Evaluation, Params, Reading, Values
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.statistics import Centers, Statistics
from hdm_ppl.inference.learning.vem import AutoFit, bare_fit
from hdm_ppl.inference.runtime import compiled, parallel_map
from hdm_ppl.inference.sampling import R_HAT_LIMIT, r_hat_and_ess
from hdm_ppl.inference.stepping import Loop, Span, run_loop
from hdm_ppl.system.checks import AnyArray


def require_priors(reading: Reading, method: str) -> None:
    if not reading.sampled:
        raise ValueError(
            f"{method} samples the sites that have priors, and the program has none; use the method 'auto'"
        )


class Coordinates(NamedTuple):
    """Some sites as one vector: zero at EM's estimate, in units of its conditional standard errors."""

    held: Values
    origin: Values
    scale: Point
    centers: Centers

    @staticmethod
    def about(reading: Reading, run: Climb, sites: set[str]) -> "Coordinates":
        held, free = reading.split(run.estimate.evaluation.values, sites)
        ones: Any = np.ones(sum(map(np.size, free.values())))
        unscaled = Coordinates(held, free, ones, run.estimate.centers)
        return unscaled._replace(scale=reading.compile(_standard_errors)(unscaled, run.statistics))


def read_at(reading: Reading, coordinates: Coordinates, z: Point) -> Evaluation:
    origin, unravel = ravel_pytree(coordinates.origin)
    return reading.read(Params(coordinates.held, unravel(origin + coordinates.scale * z)))


def energy(reading: Reading, coordinates: Coordinates, statistics: Statistics, z: Point) -> Float[Array, ""]:
    """Minus the log density of z given the states and the latent path, but for a constant."""
    at = read_at(reading, coordinates, z)
    log_joint = expected_log_joint(at.system, statistics, coordinates.centers, reading.learned)
    return -at.log_prior - at.log_jacobian - log_joint


def _standard_errors(reading: Reading, coordinates: Coordinates, statistics: Statistics) -> Point:
    return standard_errors(partial(energy, reading, coordinates, statistics), 0 * coordinates.scale)


def _values(reading: Reading, coordinates: Coordinates, zs: Float[AnyArray, "chains draws sites"]) -> Values:
    return lax.map(jax.vmap(lambda z: read_at(reading, coordinates, z).values), zs)


def values_at(
    reading: Reading, coordinates: Coordinates, zs: Float[AnyArray, "chains draws sites"]
) -> Values:
    return jax.device_get(reading.compile(_values)(coordinates, zs))


def _read_draws(reading: Reading, draws: Params) -> Evaluation:
    return lax.map(jax.vmap(reading.read), draws)


def read_draws(reading: Reading, draws: Params) -> Evaluation:
    """By chain and draw."""
    return jax.device_get(reading.compile(_read_draws)(draws))


def run_chains(block: Callable[[PRNGKeyArray, Span], Loop], steps: int, seed: int, count: int) -> Any:
    """What each chain kept, stacked."""
    keys, run = jax.random.split(jax.random.key(seed), count), compiled(block)
    chains = parallel_map(lambda key: run_loop(partial(run, key), steps).kept, keys)
    return jax.tree.map(lambda *each: np.stack(each), *chains)


def _permuted(
    array: np.ndarray, axes: tuple[str, ...], orders: Int[np.ndarray, "chains draws K"]
) -> np.ndarray:
    for axis in (2 + place for place, name in enumerate(axes) if name == "state"):
        array = np.take_along_axis(
            array, np.expand_dims(orders, [a for a in range(2, array.ndim) if a != axis]), axis
        )
    return array


def align(
    reading: Reading,
    draws: Values,
    dims: dict[str, tuple[str, ...]],
    overlaps: Float[np.ndarray, "chains draws K K"],
) -> Values:
    """Renumber each draw's states to overlap most with the reference's, where the program cannot tell.

    `overlaps[..., i, j]` counts frames in the reference's state i and the draw's state j. A site
    that is not itself a parameter is taken to go by state if its first axis has that size. A draw is
    renumbered only if that leaves its prior as it was, and just renumbers its system.
    """
    size = overlaps.shape[-1]
    orders = np.array(
        [
            [linear_sum_assignment(one + 1e-6 * np.eye(size), maximize=True)[1] for one in chain]
            for chain in overlaps
        ]
    )
    if (orders == np.arange(size)).all():
        return draws
    sites = {name: draws[name] for name in reading.sites}
    guessed = {name: ("state",) * (array.shape[2:3] == (size,)) for name, array in sites.items()}
    renumbered = {
        name: _permuted(array, dims.get(name, guessed[name]), orders) for name, array in sites.items()
    }
    old, new = (read_draws(reading, Params(values, {})) for values in (sites, renumbered))
    symmetric = np.isclose(old.log_prior, new.log_prior, rtol=1e-9)
    for part, renumbered_part in zip(old.system.parts().values(), new.system.parts().values(), strict=True):
        for field, before in part.arrays().items():
            after, axes = renumbered_part.arrays()[field], part.own_axes(field)
            axes = ("state",) * (before.ndim - 2 - len(axes)) + axes
            close = np.isclose(_permuted(before, axes, orders), after, rtol=1e-6, atol=0)
            symmetric &= close.reshape(*symmetric.shape, -1).all(-1)
    return {
        name: np.where(symmetric.reshape(symmetric.shape + (1,) * (array.ndim - 2)), new.values[name], array)
        for name, array in draws.items()
    }


def fit_at(learner: Learner, run: Climb, values: Values, method: str) -> tuple[Fit, float]:
    """The result for given sites, and its objective."""
    params = Params({name: values[name] for name in learner.reading.sites}, {})
    estimate = Estimate(params, learner.reading.evaluate(params), run.estimate.centers)
    result = bare_fit(learner, replace(run, estimate=estimate), method)
    posteriors = learner.smooth(result.system, Auto())
    objective = sum(one.log_evidence for one in posteriors) + float(estimate.evaluation.log_prior)
    return replace(result, posteriors=posteriors), objective


def fit_of_draws(learner: Learner, run: Climb, draws: Values, method: str) -> Fit:
    """The point estimate is the posterior mean, unless it fits far worse than the mode does.

    That happens where the sites are not identified, and the draws lie on a curve.
    """
    result, objective = fit_at(
        learner, run, {name: array.mean((0, 1)) for name, array in draws.items()}, method
    )
    if (
        not objective
        > run.objective - 2 * sum(draws[name][0, 0].size for name in learner.reading.sampled) - 10
    ):
        result, _ = fit_at(learner, run, run.estimate.evaluation.values, method)
    return replace(result, draws=draws)


def judged(result: Fit, sites: set[str], diverging: Any) -> Fit:
    """Converged means R-hat under 1.05 for every entry of every site, and under 1% divergences."""
    columns = np.concatenate(
        [result.draws[name].reshape(*np.shape(diverging), -1) for name in sorted(sites)], -1
    )
    r_hat, ess = r_hat_and_ess(columns)
    diagnostics = {
        "r_hat": float(r_hat.max()),
        "ess": float(ess.min()),
        "divergences": float(np.sum(diverging)),
    }
    return replace(
        result,
        diagnostics=diagnostics,
        sample_stats={"diverging": np.asarray(diverging, bool)},
        converged=bool(r_hat.max() < R_HAT_LIMIT and np.mean(diverging) < 0.01),
    )


FIRST_CLIMB = AutoFit()  # where every other method starts
