"""Where EM starts. It keeps its first segmentation, so several are tried on part of the data."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.vq import kmeans2
from scipy.ndimage import uniform_filter1d

from hdm_ppl.inference.exact import Exact
from hdm_ppl.inference.labels import match_labels
from hdm_ppl.inference.learning.em import Climb, Estimate, Learner
from hdm_ppl.inference.learning.statistics import Centers, Statistics
from hdm_ppl.inference.method import Method
from hdm_ppl.system.sequence import UNKNOWN, Sequence

type Frames = Float[np.ndarray, "T size"]

_TRIAL_FRAMES = 4000
_POOLED_ITERATIONS = 10
_TRIAL_ITERATIONS = 8
_TRIAL_TOLERANCE = 1e-4


def first_estimate(learner: Learner) -> Estimate:
    """The program's own starting values."""
    reading = learner.reading
    evaluation = reading.evaluate(reading.start)
    y = np.concatenate([sequence.y for sequence in reading.sequences])
    observed = np.nansum(y, 0) / np.maximum((~np.isnan(y)).sum(0), 1)
    matrix, bias, _ = (
        value.mean(0) for value in evaluation.system.emission.regression(evaluation.system.num_states)
    )
    return Estimate(reading.start, evaluation, Centers(np.linalg.lstsq(matrix, observed - bias)[0], observed))


def _trial_data(sequences: list[Sequence], rng: np.random.Generator) -> list[Sequence]:
    """Pieces from all over the data. A transcript has no times, so its sequence stays whole."""
    if sum(map(len, sequences)) <= _TRIAL_FRAMES:
        return sequences
    pieces = []
    for sequence in sequences:
        size = len(sequence) if sequence.transcript is not None else _TRIAL_FRAMES // 4
        for start in range(0, len(sequence), size):
            states = None if sequence.states is None else sequence.states[start : start + size]
            pieces.append(replace(sequence, y=sequence.y[start : start + size], states=states))
    pieces = [pieces[index] for index in rng.permutation(len(pieces)) if not pieces[index].is_blank]
    return pieces[: np.searchsorted(np.cumsum([len(piece) for piece in pieces]), _TRIAL_FRAMES) + 1]


def _shifted(values: Frames, shift: int) -> Frames:
    return values[np.clip(np.arange(len(values)) + shift, 0, len(values) - 1)]


def _standardized(values: Frames) -> Frames:
    spread = values.std(0)
    return (values - values.mean(0)) / np.where(spread > 1e-12 * np.abs(values).max(0), spread, np.inf)


def _filled(y: Frames, level: np.ndarray) -> Frames:
    frames, filled = np.arange(len(y)), np.tile(level, (len(y), 1))
    for channel, values in enumerate(y.T):
        if (seen := ~np.isnan(values)).any():
            filled[:, channel] = np.interp(frames, frames[seen], values[seen])
    return filled


def _principal_statistics(
    estimate: Estimate, sequences: list[Sequence], rng: np.random.Generator
) -> Statistics:
    """Take x to be the principal components of a window of frames, long enough to fill its size."""
    system, level = estimate.system, estimate.centers.observed
    size = system.state_dim
    ys = [_filled(sequence.y, level) - level for sequence in sequences]
    lags = range(2 * -(-size // system.num_channels))
    windows = _standardized(np.concatenate([np.hstack([_shifted(y, lag) for lag in lags]) for y in ys]))
    _, axes = np.linalg.eigh(windows.T @ windows)
    # The noise keeps x from fixing any channel exactly, and fills directions that the data lack.
    x = _standardized(windows @ axes[:, -size:]) + 0.1 * rng.normal(size=(len(windows), size))
    y, ones = np.concatenate(ys), np.ones((len(x), 1))

    def scatter(*columns: Frames) -> np.ndarray:
        z = np.hstack([ones, *columns])
        return np.tile(z.T @ z / system.num_states, (system.num_states, 1, 1))

    steps = scatter(_shifted(x, -1), x)
    return Statistics(
        np.zeros((system.num_states,) * 2), steps * len(sequences) / len(x), steps, scatter(x, y)
    )


def _along(
    learner: Learner, estimate: Estimate, sequences: list[Sequence], paths: list[np.ndarray]
) -> Statistics:
    """The statistics for given paths of states, whatever the chain thinks of them."""
    labelled = [Sequence(sequence.y, path) for sequence, path in zip(sequences, paths, strict=True)]
    return learner.expect(estimate, labelled, Exact()).statistics


def _pooled(
    learner: Learner, estimate: Estimate, sequences: list[Sequence], rng: np.random.Generator
) -> Estimate:
    """One linear system, as near as the program allows, in which all states see all the data."""
    if ("emission", "matrix") in learner.reading.learned and not estimate.system.emission.matrix.any():
        estimate = replace(estimate, centers=estimate.centers._replace(latent=0 * estimate.centers.latent))
        estimate = learner.maximize(estimate, _principal_statistics(estimate, sequences, rng))
    paths = [np.zeros(len(sequence), int) for sequence in sequences]
    for _ in range(_POOLED_ITERATIONS):
        statistics = _along(learner, estimate, sequences, paths)
        pooled = jax.tree.map(lambda sums: np.broadcast_to(sums.mean(0), sums.shape), statistics)
        estimate = learner.maximize(estimate, pooled._replace(moves=0 * pooled.moves))
    return estimate


def _features(x: Frames, y: Frames, step: tuple[np.ndarray, np.ndarray]) -> dict[str, Frames]:
    """What states may differ in: how x turns, how noisy it is, and the level of y."""
    surprise = x - _shifted(x, -1) @ step[0].T - step[1]
    centered, noise = _standardized(x), np.log(_standardized(surprise) ** 2 + 0.1)
    return {
        "turning": (_standardized(surprise)[:, :, None] * _shifted(centered, -1)[:, None]).reshape(
            len(x), -1
        ),
        "noise": noise,
        "level": y,
        "level and noise": np.hstack([y, noise]),
    }


def _cluster(
    features: list[Frames], window: int, num_states: int, rng: np.random.Generator
) -> list[Int[np.ndarray, " T"]]:
    points = _standardized(np.concatenate([uniform_filter1d(one, window, axis=0) for one in features]))
    points += 1e-6 * rng.normal(size=points.shape)  # k-means++ needs distinct points
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is a poor start, no more
        tries = [kmeans2(points, num_states, iter=20, minit="++", rng=rng) for _ in range(3)]
    _, labels = min(tries, key=lambda found: ((points - found[0][found[1]]) ** 2).sum())
    return np.split(labels, np.cumsum([len(one) for one in features])[:-1])


def _agreeing(paths: list[np.ndarray], sequences: list[Sequence], num_states: int) -> list[np.ndarray]:
    """Number the clusters like the known states, and keep those."""
    known = [np.full(len(one), UNKNOWN) if one.states is None else one.states for one in sequences]
    found, truth = np.concatenate(paths), np.concatenate(known)
    names = match_labels(truth[truth != UNKNOWN], found[truth != UNKNOWN], num_states)
    return [
        np.where(states == UNKNOWN, names[path], states) for path, states in zip(paths, known, strict=True)
    ]


# A kind of feature, and the frames over which it is averaged. Long windows keep a periodic
# movement in one state; the shortest finds regimes of a few frames.
_RECIPES = [
    ("level and noise", 21),
    ("turning", 21),
    ("level", 5),
    ("noise", 21),
    ("level and noise", 31),
    ("level", 1),
]


def _segmented(
    learner: Learner, pooled: Estimate, sequences: list[Sequence], count: int, rng: np.random.Generator
) -> Iterator[Estimate]:
    system = pooled.system
    matrix, bias, _ = system.dynamics.regression(system.num_states)
    features = []
    for sequence in sequences:
        one_state = Sequence(sequence.y, np.zeros(len(sequence), int))
        x = Exact().smooth(learner.task(system, one_state)).mean
        features.append(_features(x, _filled(sequence.y, pooled.centers.observed), (matrix[0], bias[0])))
    for number in range(count):
        kind, window = _RECIPES[number % len(_RECIPES)]
        paths = _cluster([one[kind] for one in features], window, system.num_states, rng)
        yield learner.maximize(
            pooled, _along(learner, pooled, sequences, _agreeing(paths, sequences, system.num_states))
        )


def search(learner: Learner, restarts: int, smoother: Method) -> tuple[Estimate, list[float]]:
    """Climb a little from each start, and halve the field until one is left.

    Returns it, and the objectives on its way there if they were taken on all the data.
    """
    rng = np.random.default_rng(learner.seed)
    first, sequences = first_estimate(learner), _trial_data(learner.reading.sequences, rng)
    pooled = _pooled(learner, first, sequences, rng)
    starts = [first, pooled]
    if 1 < first.system.num_states < sum(len(one) for one in sequences if not one.has_known_path):
        starts += _segmented(learner, pooled, sequences, restarts, rng)
    runs: list[Climb] = [learner.expect(start, sequences, smoother) for start in starts]
    runs = [run for run in runs if run.objective > -np.inf] or runs[:1]
    while len(runs) > 1:
        runs = [
            run
            if run.converged
            else learner.climb(run, sequences, smoother, _TRIAL_ITERATIONS, _TRIAL_TOLERANCE)
            for run in runs
        ]
        runs = sorted(runs, key=lambda run: -run.objective)[: len(runs) // 2]
    return runs[0].estimate, runs[0].history[:-1] if sequences is learner.reading.sequences else []
