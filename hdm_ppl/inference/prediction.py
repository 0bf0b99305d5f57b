"""Forecasts, imputation and held-out likelihood, for known parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.beliefs import Beliefs
from hdm_ppl.inference.filtering import filter_forward
from hdm_ppl.inference.learning.statistics import emission_of, frame_moments
from hdm_ppl.inference.method import Task
from hdm_ppl.inference.runtime import compiled, parallel_map
from hdm_ppl.inference.smooth import check_all, smooth_all
from hdm_ppl.kernels import discrete_chain, gaussian_chain
from hdm_ppl.kernels.gaussian import Moments, collapse
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.distributions import draw_observed
from hdm_ppl.system.linear import Gaussian
from hdm_ppl.system.sequence import Data, Padded, Sequence, as_sequences, is_many
from hdm_ppl.system.system import System


def _each(function: Callable[[Task], Any], system: System, y: Data) -> Any:
    sequences = as_sequences(y)
    check_all(system, sequences, Auto())
    results = parallel_map(lambda sequence: function(Task(system, sequence)), sequences)
    return results if is_many(y) else results[0]


def log_likelihood(system: System, y: Data) -> float:
    """log p(y) over all the sequences, such as held-out ones, by `auto`: exact for one state."""
    return sum(one.log_evidence for one in smooth_all(system, as_sequences(y), Auto(), 0))


class Imputation(NamedTuple):
    """`y` with its gaps filled by their posterior means, and the deviations: zero where it was seen."""

    y: Float[np.ndarray, "T m"]
    sd: Float[np.ndarray, "T m"]


def _frame_marginals(system: System, data: Padded, beliefs: Beliefs) -> Moments:
    regression = emission_of(system, data)

    def one(frame: tuple[Array, Array, Moments]) -> Moments:
        y, probs, x = frame
        mean, joint = frame_moments(regression, y, x, system.emission.is_shared("cov"))
        size = system.state_dim
        return collapse(probs, Moments(mean.T, jnp.moveaxis(joint[:, size:, size:], 0, -1)))

    return lax.map(one, (data.y[: len(beliefs.probs)], beliefs.probs, beliefs.pairs.after))


def _predict(task: Task) -> tuple[np.ndarray, np.ndarray]:
    moments = Auto().expect(task, Partial(_frame_marginals, task.system, task.data)).collected
    return task.trim(moments.mean), task.trim(moments.cov)


def impute(system: System, y: Data) -> Any:
    """Fill the missing entries of `y`, given all the others. A list gives a list of `Imputation`s."""

    def one(task: Task) -> Imputation:
        mean, cov = _predict(task)
        missing, sd = np.isnan(task.sequence.y), np.sqrt(np.diagonal(cov, axis1=1, axis2=2).clip(min=0))
        return Imputation(np.where(missing, mean, task.sequence.y), np.where(missing, sd, 0))

    return _each(one, system, y)


@dataclass(frozen=True, eq=False)
class Forecast:
    """The frames after a sequence: a mixture over future states, held as draws of whole futures."""

    draws: Float[np.ndarray, "draws horizon m"]
    state_probs: Float[np.ndarray, "horizon K"]
    mean: Float[np.ndarray, "horizon m"]
    cov: Float[np.ndarray, "horizon m m"]

    def interval(self, level: float = 0.9) -> Float[np.ndarray, "2 horizon m"]:
        """The lower and upper ends of central intervals."""
        if not 0 < level < 1:
            raise ValueError(f"level is {level}; it must lie between 0 and 1")
        return np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2], axis=0)


@compiled
def _last_belief(problem: Problem) -> tuple[Array, Moments]:
    last, _ = filter_forward(problem)
    return jnp.exp(last.log_probs), last.moments


@compiled
def _draw_futures(system: System, blank: Padded, keys: PRNGKeyArray) -> Array:
    model, frames = system.switching(), len(blank.y)
    transitions, _ = discrete_chain.condition(model.scores(jnp.zeros((frames, system.num_states))))

    def one(key: PRNGKeyArray) -> Array:
        keys = jax.random.split(key, 3)
        path = discrete_chain.sample_path(transitions, jax.random.uniform(keys[0], (frames,)))
        x = gaussian_chain.sample_chain(
            model.along(path), jax.random.normal(keys[1], (frames, system.state_dim))
        )
        return draw_observed(system, blank, path, x, keys[2])

    return jax.vmap(one)(keys)


def forecast(system: System, y: Data, horizon: int, draws: int = 2000, seed: int = 0) -> Any:
    """Predict the `horizon` frames after `y`. A list gives a list of `Forecast`s."""
    for name, count in (("horizon", horizon), ("draws", draws)):
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} is {count!r}; it must be a whole number, at least 1")

    def one(task: Task) -> Forecast:
        probs, (means, covs) = jax.device_get(_last_belief(task.problem))
        if task.labels is not None:  # a transcript ends at its last position
            source = np.full(system.num_states, (task.labels >= 0).sum() - 1)
            probs, means, covs = (
                np.eye(system.num_states)[task.labels[source[0]]],
                means[..., source],
                covs[..., source],
            )
        # The future is the same system, started from the last frame's beliefs.
        chain, start = replace(system.chain, initial_probs=probs), Gaussian(means.T, np.moveaxis(covs, -1, 0))
        onward = Task(
            replace(system, chain=chain, start=start), Sequence.blank(horizon + 1, system.num_channels)
        )
        futures = _draw_futures(
            onward.system, onward.sequence.padded(horizon + 1), jax.random.split(jax.random.key(seed), draws)
        )
        mean, cov = _predict(onward)
        return Forecast(np.array(futures)[:, 1:], Auto().smooth(onward).state_probs[1:], mean[1:], cov[1:])

    return _each(one, system, y)
