"""Forecasts, imputation and held-out likelihood, for known parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.beliefs import Beliefs
from hdm_ppl.inference.ep import EP
from hdm_ppl.inference.filtering import filter_forward
from hdm_ppl.inference.linearization import linearized
from hdm_ppl.inference.method import collected
from hdm_ppl.inference.runtime import compiled, parallel_map
from hdm_ppl.inference.smooth import check_all, smooth_all
from hdm_ppl.inference.task import Task, with_sparse_links
from hdm_ppl.inference.views import Weighted, emitting, fold
from hdm_ppl.kernels.cubature import sigma_offsets
from hdm_ppl.kernels.frames import at
from hdm_ppl.kernels.gaussian import Moments, Step, collapse
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.checks import check_count
from hdm_ppl.system.drawing import draw_frames, draw_hidden
from hdm_ppl.system.emission import Emission
from hdm_ppl.system.features import Feature
from hdm_ppl.system.padded import Frame, Padded
from hdm_ppl.system.sequence import Data, Sequence, as_sequences, is_many
from hdm_ppl.system.system import System


def _each(function: Callable[..., Any], system: System, y: Data, *others: list) -> Any:
    sequences = as_sequences(y)
    check_all(system, sequences, Auto())
    jobs = zip(sequences, *others, strict=True)
    results = parallel_map(lambda job: function(linearized(Task(system, job[0])), *job[1:]), jobs)
    return results if is_many(y) else results[0]


def log_likelihood(system: System, y: Data) -> float:
    """log p(y) over all the sequences, such as held-out ones, by `auto`: exact for one state."""
    return sum(one.log_evidence for one in smooth_all(system, as_sequences(y), Auto(), 0))


class Imputation(NamedTuple):
    """`y` with its gaps filled by their posterior means, and the deviations: zero where it was seen."""

    y: Float[np.ndarray, "T m"]
    sd: Float[np.ndarray, "T m"]


def frame_moments(system: System, frames: Frame, beliefs: Weighted) -> Moments:
    """Of each frame, given its seen entries and beliefs about x by the emission's entry."""

    def of_entry(part: Emission, x: Moments, frame: Frame) -> Moments:
        offsets, weights = sigma_offsets(x.cov)
        return collapse(weights, jax.vmap(part.predict, (0, None), -1)(x.mean + offsets, frame))

    def of_frame(one: tuple[Weighted, Frame]) -> Moments:
        (probs, x), frame = one
        return collapse(
            probs, system.emission.for_entries(lambda part, x: of_entry(part, x, frame), system.num_states, x)
        )

    return lax.map(of_frame, (beliefs, jax.tree.map(lambda leaf: leaf[: len(beliefs.probs)], frames)))


def _frame_marginals(system: System, data: Padded, beliefs: Beliefs) -> Moments:
    return frame_moments(system, system.frames(data), emitting(system, data, beliefs).by_entry())


def impute(system: System, y: Data) -> Any:
    """Fill the missing entries of `y`, given all the others. A list gives a list of `Imputation`s."""

    def one(task: Task) -> Imputation:
        moments = Auto().expect(task, Partial(_frame_marginals, system, task.data)).collected
        mean, cov = map(task.trim, moments)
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
def _onward(system: System, data: Padded, problem: Problem, future: Padded) -> Problem:
    """The prior of the future, whose first frame is the sequence's last, as the filter left it."""
    last, _ = filter_forward(problem)
    process, prior = system.process, system.process.problem(future)
    table = process.table(data)
    modes = table.states * process.modes_each + jnp.arange(len(table.states)) % process.modes_each
    beliefs = jax.tree.map(lambda x: x[None], Weighted(jnp.exp(last.log_probs), last.moments))
    probs, (mean, cov) = at(fold(beliefs, modes, prior.num_states), 0)
    steps = jax.tree.map(
        lambda rows, first: rows.at[0].set(first), prior.model.steps, Step.of(0 * cov, mean, cov)
    )
    return prior._replace(model=prior.model._replace(log_initial=jnp.log(probs), steps=steps))


@compiled
def _draw_futures(
    system: System, future: Padded, prior: Problem, earlier: Array, keys: PRNGKeyArray
) -> Array:
    process = system.process
    entries = jnp.asarray(system.entries(future))
    later = jax.tree.map(lambda leaf: leaf[1:] if leaf.ndim else leaf, future)

    def one(key: PRNGKeyArray) -> Array:
        hidden_key, frame_key = jax.random.split(key)
        modes, stack = draw_hidden(prior._replace(length=None), hidden_key)
        return draw_frames(
            system, later, entries[modes[1:]], stack[1:, process.layout.latent], frame_key, earlier
        )

    return jax.vmap(one)(keys)


def _future(system: System, horizon: int | Sequence) -> Sequence:
    """A blank sequence with one more frame in front."""
    if not isinstance(horizon, Sequence):
        check_count("horizon", horizon)
        horizon = Sequence.blank(horizon, system.num_channels)
    if not horizon.is_blank or any(
        known is not None for known in (horizon.states, horizon.transcript, horizon.landmarks)
    ):
        raise ValueError("a horizon that is a Sequence must be blank, and may carry only inputs and noise")
    system.check(horizon)
    return jax.tree.map(lambda leaf: np.concatenate([leaf[:1], leaf]), horizon)


def forecast(system: System, y: Data, horizon: Any, draws: int = 2000, seed: int = 0) -> Any:
    """Predict the frames after `y`. A list gives a list of `Forecast`s.

    `horizon` is their number, or a blank `Sequence` with their inputs or noise, or a list with
    one for each sequence.
    """
    check_count("draws", draws)
    count = len(as_sequences(y))
    if len(horizons := horizon if isinstance(horizon, list) else [horizon] * count) != count:
        raise ValueError(f"horizon has {len(horizons)} entries, but y has {count} sequences")
    system.refuse({Feature.VAST}, "forecast", "use impute on a sequence that ends in missing frames")

    def one(task: Task, future: Sequence) -> Forecast:
        data, lags = future.padded(len(future)), system.emission.lags
        if len(task.sequence) < lags:
            raise ValueError(f"the emission has {lags} lags, but y has {len(task.sequence)} frames")
        prior = with_sparse_links(_onward(system, task.data, task.problem, data), future)
        earlier = np.nan_to_num(task.sequence.y[::-1][:lags]).ravel()
        futures = np.array(
            _draw_futures(system, data, prior, earlier, jax.random.split(jax.random.key(seed), draws))
        )
        beliefs = EP().run(prior).beliefs
        if lags or prior.model.is_recurrent:  # the future then feeds on its own draws
            spread = futures - futures.mean(0)
            mean, cov = futures.mean(0), np.einsum("dti,dtj->tij", spread, spread) / draws
        else:
            mean, cov = (np.array(x)[1:] for x in collected(Partial(_frame_marginals, system, data), beliefs))
        return Forecast(futures, np.array(prior.by_label(beliefs.probs, system.num_states))[1:], mean, cov)

    return _each(one, system, y, [_future(system, each) for each in horizons])
