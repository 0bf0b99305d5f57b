"""Estimates from which EM can start: from the program, from one pooled system, and from segmentations."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import ortho_group

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.beliefs import Beliefs, Pair
from hdm_ppl.inference.learning import segmentation
from hdm_ppl.inference.learning.em import Estimate, Learner
from hdm_ppl.inference.learning.records import map_beliefs
from hdm_ppl.inference.learning.segmentation import Frames, Path, filled, shifted
from hdm_ppl.inference.learning.statistics import Centers, Statistics, Sums, combine, has_sums
from hdm_ppl.inference.method import MARGINALS, collected
from hdm_ppl.inference.views import Weighted
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.system.checks import AnyArray
from hdm_ppl.system.noisy_emissions import LinearEmission
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System


def first_estimate(learner: Learner) -> Estimate:
    """The program's own starting values."""
    reading = learner.reading
    evaluation = reading.evaluate(reading.start)
    system, y = evaluation.system, np.concatenate([sequence.y for sequence in reading.sequences])
    observed = np.nansum(y, 0) / np.maximum((~np.isnan(y)).sum(0), 1)
    if isinstance(emission := system.emission, LinearEmission):
        matrix, bias, _ = (
            value.mean(0) for value in emission.regression(system.num_states if emission.is_switching else 1)
        )
        latent = np.linalg.lstsq(matrix, observed - bias)[0]
    else:
        latent = np.concatenate(
            [one.start.for_states("mean", one.num_states).mean(0)[: one.state_dim] for one in system.streams]
        )
    given: list[Any] = [one.inputs for one in reading.sequences]
    inputs = np.concatenate(given).mean(0) if system.num_inputs else None
    return Estimate(reading.start, evaluation, Centers(latent, observed, inputs))


def _unrestricted(estimate: Estimate) -> Estimate:
    system = estimate.system.map_parts(lambda chain: chain.unrestricted(), {"chain"})
    return replace(estimate, evaluation=estimate.evaluation._replace(system=system))


def _labelled(sequences: list[Sequence], paths: list[Path]) -> list[Sequence]:
    pairs = zip(sequences, paths, strict=True)
    return [
        one.unchecked(states=path.astype(np.int32), transcript=None, landmarks=None) for one, path in pairs
    ]


def _in_one_state(sequences: list[Sequence]) -> list[Sequence]:
    return _labelled(sequences, [np.zeros(len(one), int) for one in sequences])


def _along(learner: Learner, estimate: Estimate, labelled: list[Sequence]) -> Statistics:
    """The statistics for given paths, whatever the chain thinks of them, less the moves that it forbids."""
    statistics = learner.expect(_unrestricted(estimate), labelled, Auto()).statistics

    def possible(sums: Sums, log_probs: tuple[np.ndarray, np.ndarray]) -> Sums:
        starts, moves = (logs > -np.inf for logs in log_probs)
        return sums._replace(moves=sums.moves * moves, first=sums.first_nodes() * starts)

    chains = (stream.chain.log_probs() for stream in estimate.system.streams)
    found = tuple(map(possible, statistics.streams, chains))
    return statistics._replace(streams=found)


def _pool(system: System, statistics: Statistics) -> Statistics:
    """Give every state the data of all, and the chains none."""

    def spread(values: AnyArray, components: int, axis: int = 0) -> AnyArray:
        by_state = values.reshape(*values.shape[:axis], -1, components, *values.shape[axis + 1 :])
        return np.broadcast_to(by_state.mean(axis, keepdims=True), by_state.shape).reshape(values.shape)

    def beliefs(view: Weighted) -> Weighted:
        probs, (mean, cov) = view
        moments: Any = (
            np.broadcast_to(np.einsum("t...k,tk->t...", x, probs)[..., None], x.shape) for x in (mean, cov)
        )
        return Weighted(spread(probs, system.emission.components, 1), Moments(*moments))

    streams = tuple(
        Sums(
            0 * sums.moves,
            spread(sums.start, stream.dynamics.components),
            spread(sums.dynamics, stream.dynamics.components),
            0 * sums.first_nodes(),
        )
        for stream, sums in zip(system.streams, statistics.streams, strict=True)
    )
    emission = (
        None if statistics.emission is None else spread(statistics.emission, system.emission.components)
    )
    if records := statistics.records:
        weightless = map_beliefs(lambda view: view._replace(probs=0 * view.probs), records)
        records = weightless._replace(emitting=records.emitting and beliefs(records.emitting))
    return Statistics(streams, emission, records)


def _certain_of(system: System, x: Frames, padded: int) -> Beliefs:
    """Beliefs in this latent path, and equally in every mode."""
    layout, real = system.process.layout, (np.arange(padded) < len(x))[:, None]
    stack = layout.fill(np.pad(x, ((0, padded - len(x)), (0, 0))))
    for place in np.flatnonzero(layout.delays):
        stack[:, place] = shifted(stack[:, place], -layout.delays[place])

    def beliefs(stack: AnyArray, modes: int, streams: tuple[Beliefs, ...] = ()) -> Beliefs:
        none: Any = np.zeros((*stack.shape, stack.shape[1], 1))
        pairs = Pair(
            Moments(jnp.asarray(shifted(stack, -1)[..., None]), none), Moments(stack[..., None], none), none
        )
        return jax.device_put(
            Beliefs(real * np.full(modes, 1 / modes), jnp.asarray(np.zeros((modes, modes))), pairs, streams)
        )

    each = zip(system.streams, layout.blocks, strict=True)
    streams = tuple(beliefs(stack[:, block], one.num_states * one.modes_each) for one, block in each)
    return beliefs(stack, system.emission.num_entries(system.num_states), streams)


def _emission_sites(learner: Learner) -> set[str]:
    """The sites that say how x acts on y."""
    fields = ("bias", "cov", "input_matrix", "lag_matrix", "dof", "bias_probs")
    return learner.reading.sites_behind(
        lambda name, field: name.startswith("emission") and field not in fields
    )


def can_choose_basis(learner: Learner, estimate: Estimate) -> bool:
    """Whether the program leaves it to the data what x is."""
    emission = estimate.system.emission
    is_set = isinstance(emission, LinearEmission) and emission.matrix is not None and emission.matrix.any()
    return bool(estimate.system.state_dim and _emission_sites(learner) and not is_set)


def _principal(
    learner: Learner,
    estimate: Estimate,
    sequences: list[Sequence],
    rng: np.random.Generator,
    with_history: bool,
    place: Callable[[Frames], Frames] = lambda x: x,
) -> Estimate:
    """Take x to be the data's principal components, of unit size unless `place` moves them."""
    system, level = estimate.system, estimate.centers.observed
    estimate = replace(estimate, centers=estimate.centers._replace(latent=place(np.zeros(system.state_dim))))
    xs = segmentation.principal_paths(
        [filled(one.y, level) - level for one in sequences], system.state_dim, with_history, rng
    )
    parts = []
    for x, sequence in zip(xs, _in_one_state(sequences), strict=True):
        task = learner.task(system, sequence)
        found = collected(
            learner.collector(task, estimate.centers), _certain_of(system, place(x), len(task.data.y))
        )
        parts.append(learner.finish(task, found))
    statistics = _pool(system, combine(parts))
    if not has_sums(system.emission, False):  # hidden units that start alike would stay alike
        alike = {name for name in _emission_sites(learner) if np.ptp(estimate.evaluation.values[name]) == 0}
        estimate = learner.jitter(estimate, statistics, alike, 0.5, rng)
    return learner.maximize(estimate, statistics)


def oriented(
    learner: Learner, first: Estimate, sequences: list[Sequence], rng: np.random.Generator
) -> list[Estimate]:
    """Where the program fixes the targets but not the emission: principal components, turned several ways."""
    system, size = first.system, first.system.state_dim
    places = "bias", "targets", "mean"
    if not can_choose_basis(learner, first) or learner.reading.sites_behind(
        lambda name, field: name.startswith("dynamics") and field in places
    ):
        return []
    task = learner.task(system, sequences[0])  # its emission says nothing yet, so this is the prior
    prior = Auto().expect(task, MARGINALS).collected.moments
    mean, cov = map(task.trim, system.process.layout.latent_moments(prior))
    spread = np.sqrt(mean.var(0) + np.diagonal(cov.mean(0)))
    turns = [np.eye(size), -np.eye(size), *(ortho_group.rvs(size, 2, rng) if size > 1 else ())]

    def place(turn: np.ndarray, x: Frames) -> Frames:
        return mean.mean(0) + x @ turn * spread

    return [
        _principal(learner, first, sequences, rng, size > system.num_channels, partial(place, turn))
        for turn in turns
    ]


def pooled(
    learner: Learner,
    estimate: Estimate,
    sequences: list[Sequence],
    rng: np.random.Generator,
    iterations: int,
    with_history: bool = True,
) -> Estimate:
    """One system, as near as the program allows, in which all states see all the data."""
    if can_choose_basis(learner, estimate):
        estimate = _principal(learner, estimate, sequences, rng, with_history)
    labelled = _in_one_state(sequences)
    for _ in range(iterations):
        estimate = learner.maximize(estimate, _pool(estimate.system, _along(learner, estimate, labelled)))
    return estimate


def with_components_apart(
    learner: Learner, estimate: Estimate, sequences: list[Sequence], rng: np.random.Generator
) -> Estimate:
    """Components of a mixture that coincide would stay together, so move them by about their own spread."""
    parts = estimate.system.parts()

    def coincide(name: str, field: str) -> bool:
        axes, value = parts[name].axes_of(field), parts[name].arrays()[field]
        mixed = [place for place, axis in enumerate(axes) if axis.endswith("_component")]
        return (
            field in ("mean", "bias")
            and bool(mixed)
            and np.ptp(value, mixed[0]).max() <= 1e-6 * np.abs(value).max()
        )

    if not (sites := learner.reading.sites_behind(coincide)):
        return estimate
    statistics = learner.expect(estimate, sequences, Auto()).statistics
    return learner.jitter(
        estimate, statistics, sites, 0.4 * (sum(map(len, sequences)) / estimate.system.num_states) ** 0.5, rng
    )


def segmenter(
    learner: Learner, base: Estimate, sequences: list[Sequence], rng: np.random.Generator
) -> Callable[[tuple[str, int]], Statistics]:
    """A function from a recipe to the statistics of the segmentation that it gives."""
    system, process = base.system, base.system.process
    relaxed, ys = _unrestricted(base).system, [filled(one.y, base.centers.observed) for one in sequences]
    xs = learner.latent_means(relaxed, _in_one_state(sequences))
    features = []
    for stream, block in zip(system.streams, process.layout.latent_blocks, strict=True):
        own = [x[:, block] for x in xs] if stream.state_dim else ys
        features.append(segmentation.features(own, own if system.has_streams else ys))

    def statistics_for(recipe: tuple[str, int]) -> Statistics:
        paths = [
            segmentation.cluster(each, recipe, size, rng)
            for each, size in zip(features, process.stream_sizes, strict=True)
        ]
        found = segmentation.agreeing(
            np.ravel_multi_index(paths, process.stream_sizes), sequences, system.num_states
        )
        return _along(learner, base, _labelled(sequences, found))

    return statistics_for
