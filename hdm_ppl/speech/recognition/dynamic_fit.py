"""The dynamic model's parameters, given each frame's state and the tracker's formants.

Most pairs of a state and a neighbour are rare or unseen, so what a neighbour does to a state's
mean has a Gaussian-process prior: like neighbours do like things to like states.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.speech.model import REST, STATE_TARGETS, STATES
from hdm_ppl.speech.phones import phone_of
from hdm_ppl.speech.recognition.dynamic import DynamicModel, Nodes, emission_columns, step_columns
from hdm_ppl.speech.recognition.observations import CEPSTRA, FORMANTS, NEUTRAL, Frames
from hdm_ppl.speech.targets import DIPHTHONGS

# Prior variances, in units of one token's, of what like neighbours do to every state, to like
# states and to one state; of what one neighbour does to one state; and of a state's own mean.
_TO_ALL, _TO_LIKE, _TO_ONE, _BY_ONE, _OWN = 0.3, 0.4, 0.3, 0.05, 1.0
# In frames, the weights of the priors.
_MEAN_PRIOR, _RATE_PRIOR, _SLOPE_PRIOR, _COV_PRIOR = 3, 30, 300, 400
_SLOWEST = 0.9  # nearer to one, the target would be far from anything seen
_DOF = 30.0
_LEAST_VARIANCE = 1e-5


class _Statistics(NamedTuple):
    """Of z, about each state's mean."""

    means: Float[np.ndarray, "K d"]
    counts: Float[np.ndarray, "K P"]
    sums: Float[np.ndarray, "K P d"]
    scatters: Float[np.ndarray, "K d d"]

    @staticmethod
    def of(counts: np.ndarray, sums: np.ndarray, scatters: np.ndarray) -> "_Statistics":
        """From the same about zero."""
        totals, frames = sums.sum(1), counts.sum(1)[:, None]
        means = totals / (frames + _MEAN_PRIOR)
        shift = means[:, :, None] * (totals - frames * means / 2)[:, None]
        return _Statistics(
            means, counts, sums - counts[..., None] * means[:, None], scatters - shift - shift.mT
        )

    def only(self, columns: list[int]) -> "_Statistics":
        scatters = self.scatters[:, columns][:, :, columns]
        return _Statistics(self.means[:, columns], self.counts, self.sums[..., columns], scatters)


class _Neighbours:
    """The Gaussian process for one of a phone's three states."""

    def __init__(
        self, part: int, spectra: Float[np.ndarray, "P 3 m"], tokens: Int[np.ndarray, "P P"]
    ) -> None:
        def likeness(points: np.ndarray) -> np.ndarray:
            distances = ((points[:, None] - points) ** 2).sum(2)
            return np.exp(-distances / (distances.mean() + 1e-12))

        same, near_edge = np.eye(len(spectra)), spectra[:, 0 if part == 2 else 2]
        self.terms = [
            (_TO_ALL + _TO_LIKE * likeness(spectra[:, part]) + _TO_ONE * same, likeness(near_edge)),
            (same, _BY_ONE * same + _OWN),
        ]
        self.seen = phones, contexts = np.nonzero(tokens)
        prior = sum(
            own[np.ix_(phones, phones)] * other[np.ix_(contexts, contexts)] for own, other in self.terms
        )
        self.inverse = np.linalg.inv(prior + np.diag(1 / tokens[self.seen]))

    def smooth(self, means: Float[np.ndarray, "P P m"]) -> Float[np.ndarray, "P P m"]:
        weights = np.zeros_like(means)
        weights[self.seen] = self.inverse @ means[self.seen]
        return np.add.reduce([other @ np.tensordot(own, weights, 1) for own, other in self.terms])


def _regress(
    data: _Statistics, size: int, neighbours: list[_Neighbours], ridge: np.ndarray, bounds: tuple
) -> tuple[Float[np.ndarray, "K m u"], Float[np.ndarray, "K P+1 m"], Float[np.ndarray, "K m m"]]:
    """The first `size` columns on the rest. Slopes and the neighbours' shifts are solved for in turn."""
    count = len(data.means)
    identity = np.broadcast_to(np.eye(size), (count, size, size))
    shifts, ridge, counts = (
        np.zeros((*data.counts.shape, size)),
        np.diag(ridge),
        data.counts.clip(1)[..., None],
    )

    def solve(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
        """Each state's slopes are drawn to those of all first, middle or last states."""
        shared = np.array([np.linalg.solve(gram[n::3].sum(0) + ridge, cross[n::3].sum(0)) for n in range(3)])
        return np.linalg.solve(gram + ridge, cross + ridge @ np.tile(shared, (count // 3, 1, 1))).mT.clip(
            *bounds
        )

    # The turns converge slowly, so they start from the slopes within each context, which no shift biases.
    rows, sums = data.scatters[:, size:], data.sums[..., size:].mT
    within = rows - sums @ (data.sums / counts) * bool(neighbours)
    slopes = solve(within[..., size:], within[..., :size])
    for _ in range(2):
        means = (data.sums[..., :size] - sums.mT @ slopes.mT) / counts
        for part, process in enumerate(neighbours):
            shifts[part::3] = process.smooth(means[part::3])
        slopes = solve(rows[..., size:], rows[..., :size] - sums @ shifts)
    mapping = np.concatenate([identity, -slopes], 2)
    explained = mapping @ data.sums.mT @ shifts
    scatters = mapping @ data.scatters @ mapping.mT - explained - explained.mT
    scatters += shifts.mT @ (data.counts[..., None] * shifts)
    frames = data.counts.sum(1)[:, None, None]
    covs = (scatters + _COV_PRIOR * scatters.sum(0) / frames.sum()) / (frames + _COV_PRIOR)
    average = data.counts[:, None] @ shifts / frames.clip(1)
    means = np.concatenate([shifts, average], 1) + (mapping @ data.means[..., None]).mT
    return slopes, means, (covs + covs.mT) / 2 + _LEAST_VARIANCE * identity


def table_targets(phones: tuple[str, ...]) -> Float[np.ndarray, "K n"]:
    """Lee's targets for each state, as x. A phone that he does not have is at rest."""
    rows = []
    for phone in map(phone_of, phones):
        first, last = DIPHTHONGS.get(phone or "", (phone, phone))
        rows += [STATES.get(name or "", REST) for name in (first, first, last)]
    return np.log(STATE_TARGETS[rows, :FORMANTS] / NEUTRAL)


def _sums(z: Float[np.ndarray, "T d"], path: Nodes, phones: int) -> tuple[np.ndarray, ...]:
    def collect(state: int) -> tuple[np.ndarray, ...]:
        own, contexts = z[chosen := path.states == state].astype(float), np.eye(phones)[path.contexts[chosen]]
        return contexts.sum(0), contexts.T @ own, own.T @ own

    return tuple(map(np.array, zip(*parallel_map(collect, range(3 * phones)), strict=True)))


def dynamic_sums(phones: tuple[str, ...], recordings: list[Frames], path: Nodes) -> tuple:
    """They add up over shards. `path` has the node of every frame, with the recordings end to end."""
    count = len(phones)
    steps = (
        np.concatenate(list(map(step_columns, recordings))) - np.tile(table_targets(phones), 2)[path.states]
    )
    tokens = np.zeros((3 * count, count), int)
    np.add.at(tokens, path.only(np.diff(path.states, prepend=-1) != 0), 1)
    return (
        _sums(steps, path, count),
        _sums(np.concatenate(list(map(emission_columns, recordings))), path, count),
        tokens,
    )


def fit_dynamic(sums: tuple, phones: tuple[str, ...], without: Collection[str]) -> DynamicModel:
    table, count = table_targets(phones), len(phones)
    moving, emitting, tokens = _Statistics.of(*sums[0]), _Statistics.of(*sums[1]), sums[2]
    spectra = emitting.means[:, :CEPSTRA].reshape(count, 3, -1)
    parts = range(0 if "context" in without else 3)
    neighbours = parallel_map(lambda part: _Neighbours(part, spectra, tokens[part::3]), parts)

    def ridge(data: _Statistics, size: int, frames: float) -> np.ndarray:
        return frames * (data.scatters.sum(0).diagonal()[size:] / data.counts.sum() + _LEAST_VARIANCE)

    still = "dynamics" in without
    formants = [
        _regress(one, 1, neighbours, ridge(one, 1, _RATE_PRIOR), (0, 0 if still else _SLOWEST))
        for one in (moving.only([formant, FORMANTS + formant]) for formant in range(FORMANTS))
    ]
    rates, pulls, noise = (np.concatenate(values, 2) for values in zip(*formants, strict=True))
    size = emitting.means.shape[1] - FORMANTS - CEPSTRA
    reach = np.repeat([np.inf, 0 if still else np.inf], [FORMANTS, CEPSTRA])
    emission = _regress(emitting, size, neighbours, ridge(emitting, size, _SLOPE_PRIOR), (-reach, reach))
    fields = rates[:, 0], table[:, None] + pulls / (1 - rates), noise[:, 0], *emission, _DOF
    return DynamicModel(*(np.asarray(field, np.float32) for field in fields))
