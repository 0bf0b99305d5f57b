"""First guesses at the states, by clustering what they may differ in."""

import warnings

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.vq import kmeans2
from scipy.ndimage import uniform_filter1d

from hdm_ppl.inference.labels import match_labels
from hdm_ppl.system.padded import UNKNOWN
from hdm_ppl.system.sequence import Sequence

type Frames = Float[np.ndarray, "T size"]
type Path = Int[np.ndarray, " T"]

# A kind of feature, and the frames over which it is averaged. Long windows keep a periodic
# movement in one state; the shortest finds regimes of a few frames.
LEVELS = "level", 5
RECIPES = [
    ("level and noise", 21),
    ("turning", 21),
    LEVELS,
    ("noise", 21),
    ("level and noise", 31),
    ("level", 1),
]


def shifted(values: Frames, shift: int) -> Frames:
    return values[np.clip(np.arange(len(values)) + shift, 0, len(values) - 1)]


def standardized(values: Frames) -> Frames:
    spread = values.std(0)
    return (values - values.mean(0)) / np.where(spread > 1e-12 * np.abs(values).max(0), spread, np.inf)


def filled(y: Frames, level: np.ndarray) -> Frames:
    frames, result = np.arange(len(y)), np.tile(level, (len(y), 1))
    for channel, values in enumerate(y.T):
        if (seen := ~np.isnan(values)).any():
            result[:, channel] = np.interp(frames, frames[seen], values[seen])
    return result


def principal_paths(
    ys: list[Frames], size: int, with_history: bool, rng: np.random.Generator
) -> list[Frames]:
    """The principal components of a window of frames long enough to fill `size`, or of a short average."""
    lags = range(2 * -(-size // ys[0].shape[1]))
    views = [
        np.hstack([shifted(y, lag) for lag in lags]) if with_history else uniform_filter1d(y, 3, axis=0)
        for y in ys
    ]
    windows = standardized(np.concatenate(views))
    _, axes = np.linalg.eigh(windows.T @ windows)
    # The noise keeps x from fixing any channel exactly, and fills directions that the data lack.
    x = standardized(windows @ axes[:, -size:]) + 0.1 * rng.normal(size=(len(windows), size))
    return np.split(x, np.cumsum([len(y) for y in ys])[:-1])


def features(xs: list[Frames], levels: list[Frames]) -> list[dict[str, Frames]]:
    """For each sequence: how x turns, how noisy it is, and a level."""
    befores = [np.hstack([shifted(x, -1), np.ones((len(x), 1))]) for x in xs]
    step = np.linalg.lstsq(np.concatenate(befores), np.concatenate(xs))[0]
    found = []
    for x, before, level in zip(xs, befores, levels, strict=True):
        surprise = standardized(x - before @ step)
        noise, turning = (
            np.log(surprise**2 + 0.1),
            surprise[:, :, None] * shifted(standardized(x), -1)[:, None],
        )
        found.append(
            {
                "turning": turning.reshape(len(x), -1),
                "noise": noise,
                "level": level,
                "level and noise": np.hstack([level, noise]),
            }
        )
    return found


def cluster(
    each: list[dict[str, Frames]], recipe: tuple[str, int], num_states: int, rng: np.random.Generator
) -> Path:
    """A state for every frame, with the sequences end to end."""
    points = standardized(
        np.concatenate([uniform_filter1d(one[recipe[0]], recipe[1], axis=0) for one in each])
    )
    points += 1e-6 * rng.normal(size=points.shape)  # k-means++ needs distinct points
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is a poor start, no more
        tries = [kmeans2(points, num_states, iter=20, minit="++", rng=rng) for _ in range(3)]
    return min(tries, key=lambda found: ((points - found[0][found[1]]) ** 2).sum())[1]


def agreeing(found: Path, sequences: list[Sequence], num_states: int) -> list[Path]:
    """Number the clusters like the known states, keep those, and cut the result into the sequences."""
    truth = np.concatenate(
        [np.full(len(one), UNKNOWN) if one.states is None else one.states for one in sequences]
    )
    if (known := truth != UNKNOWN).any():
        found = np.where(known, truth, match_labels(truth[known], found[known], num_states)[found])
    return np.split(found, np.cumsum([len(one) for one in sequences])[:-1])
