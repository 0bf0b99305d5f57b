"""The HMM's emission: mixtures of Gaussians with diagonal covariances."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.workers import Shards
from hdm_ppl.kernels.gaussian import LOG_2PI
from hdm_ppl.speech.recognition.observations import chunks
from hdm_ppl.system.checks import AnyArray, array_module, is_traced
from hdm_ppl.system.emission import Emission, Latent
from hdm_ppl.system.padded import Frame
from hdm_ppl.system.sequence import Sequence

_FRAMES_EACH = 15  # a state's components are split only while each would keep this many frames
_PRIOR_FRAMES = 40  # draw a component's variances to its state's, and those to all states'
_ROUNDS = 6  # of EM after each split
_LEAST_VARIANCE = 1e-3  # features have a variance near one; digital silence has none
_LOWEST = -60.0  # below the best component; lower exponentials would be subnormal, and slow


def _powers(z: Float[AnyArray, "*T m"]) -> Float[AnyArray, "*T 2*m+1"]:
    xp = array_module(z)
    return xp.concatenate([z * z, z, xp.ones_like(z[..., :1])], -1)


def _coefficients(probs: Any, means: Any, variances: Any) -> Float[AnyArray, "*K C 2*m+1"]:
    """Of each component's log density in `_powers`."""
    xp = array_module((probs, means, variances))
    peaks = xp.log(probs + 1e-30) - 0.5 * (means**2 / variances + xp.log(variances) + LOG_2PI).sum(-1)
    return xp.concatenate([-0.5 / variances, means / variances, peaks[..., None]], -1)


def _weigh(scores: Float[np.ndarray, "C *rest"]) -> tuple[np.ndarray, np.ndarray]:
    """In place: each component's density relative to the best one's, and the log of that."""
    top = scores.max(0)
    scores -= top
    return np.exp(np.maximum(scores, _LOWEST, out=scores), out=scores), top


class MixtureEmission(Emission):
    """y is drawn from a mixture of Gaussians with diagonal covariances. It has no x."""

    probs: Float[AnyArray, "*K C"]
    means: Float[AnyArray, "*K C m"]
    variances: Float[AnyArray, "*K C m"]

    axes = {
        "probs": ("gaussian",),
        "means": ("gaussian", "channel"),
        "variances": ("gaussian", "channel"),
    }

    def check_data(self, sequence: Sequence) -> None:
        super().check_data(sequence)
        if not is_traced(sequence.y) and sequence.has_partial_frames:
            raise ValueError("MixtureEmission needs each frame whole, or wholly missing")

    def log_density(self, x: Latent, frame: Frame) -> Float[Array, ""]:
        terms = _coefficients(self.probs, self.means, self.variances) @ _powers(frame.y)
        return frame.seen.all() * jax.nn.logsumexp(terms)

    @cached_property
    def _table(self) -> Float[np.ndarray, "C K 2*m+1"]:
        return np.array(
            _coefficients(self.probs, self.means, self.variances).swapaxes(0, 1), np.float32, order="C"
        )

    def by_state(
        self, y: Float[np.ndarray, "T m"], states: Int[np.ndarray, " S"]
    ) -> Float[np.ndarray, "T K"]:
        """The same log densities for many frames, as products of matrices. Other states get zero."""
        densities = np.zeros((len(y), len(self.probs)), np.float32)
        sizes = self.probs.shape[1] - (np.asarray(self.probs)[states, ::-1] > 0).argmax(
            1
        )  # without spare places
        for size in np.unique(sizes):
            table = self._table[:size].take(group := states[sizes == size], 1).reshape(size * len(group), -1)
            for frames in chunks(len(y)):
                weights, top = _weigh((table @ _powers(y[frames]).T).reshape(size, len(group), -1))
                densities[frames, group] = (top + np.log(weights.sum(0))).T
        return densities


class _Mixture(NamedTuple):
    probs: Float[np.ndarray, " C"]
    means: Float[np.ndarray, "C m"]
    variances: Float[np.ndarray, "C m"]


def _estimate(statistics: Float[np.ndarray, "C 2*m+1"], usual: np.ndarray) -> _Mixture:
    squares, sums, counts = np.split(statistics.copy(), [len(usual), -1], 1)
    counts += 1e-3
    means = sums / counts
    scatters = squares - counts * means**2
    own = (scatters.sum(0) + _PRIOR_FRAMES * usual) / (counts.sum() + _PRIOR_FRAMES)
    variances = (scatters + _PRIOR_FRAMES * own) / (counts + _PRIOR_FRAMES)
    return _Mixture(counts[:, 0] / counts.sum(), means, np.maximum(variances, _LEAST_VARIANCE))


type Powers = Float[np.ndarray, "frames 2*m+1"]


class _Question(NamedTuple):
    """How to share a state's frames: by a mixture, or all to one; and then to either side of planes."""

    mixture: _Mixture | None = None
    cuts: tuple[np.ndarray, np.ndarray] | None = None

    def answer(self, powers: Powers) -> Float[np.ndarray, "C 2*m+1"]:
        shares = np.ones((1, len(powers)), np.float32)
        if self.mixture is not None:
            shares = _weigh(_coefficients(*self.mixture).astype(np.float32) @ powers.T)[0]
            shares = np.where(shares > 1e-6, shares / shares.sum(0), 0)
        if self.cuts is not None:
            normals, levels = self.cuts
            sides = normals @ powers[:, normals.shape[1] : -1].T > levels
            shares = np.vstack([shares * sides, shares * ~sides])
        return (shares @ powers).astype(float)


def by_state(y: Float[np.ndarray, "T m"], states: Int[np.ndarray, " T"], count: int) -> list[Powers]:
    return [_powers(y[states == state]) for state in range(count)]


def _answers(questions: dict[int, _Question], groups: list[Powers]) -> dict[int, np.ndarray]:
    found = parallel_map(lambda state: questions[state].answer(groups[state]), questions)
    return dict(zip(questions, found, strict=True))


def fit_mixtures(groups: Shards, count: int, size: int, seed: int) -> MixtureEmission:
    """For shards of frames `by_state`. Components are cut in two, at random, until there are up to `size`."""
    asked = dict.fromkeys(range(count), _Question())
    totals = np.vstack(list(groups.total(partial(_answers, asked)).values()))
    squares, sums, frames = np.split(totals, [totals.shape[1] // 2, -1], 1)
    usual = (squares - sums**2 / frames.clip(1)).sum(0) / frames.sum()
    mixtures, randoms = (
        [_estimate(row[None], usual) for row in totals],
        np.random.default_rng(seed).spawn(count),
    )

    def step(questions: dict[int, _Question]) -> dict[int, _Question]:
        for state, statistics in groups.total(partial(_answers, questions)).items():
            mixtures[state] = _estimate(statistics, usual)
        return questions

    def cut(state: int) -> _Question:
        _, means, variances = mixtures[state]
        normals = randoms[state].standard_normal(means.shape) / np.sqrt(variances)
        return asked[state]._replace(
            cuts=(normals.astype(np.float32), (normals * means).sum(1, keepdims=True))
        )

    limits = np.minimum(size, frames[:, 0] / _FRAMES_EACH)
    while growing := [state for state in asked if 2 * len(mixtures[state].probs) <= limits[state]]:
        step({state: cut(state) for state in growing})
        for _ in range(_ROUNDS):
            asked = step({state: _Question(mixtures[state]) for state in growing})
    width = max(len(one.probs) for one in mixtures)
    # Spare places repeat the components with no weight, so that nothing in them can fit better.
    rows = [
        (np.pad(probs, (0, width - len(probs))), *(np.resize(one, (width, len(usual))) for one in rest))
        for probs, *rest in mixtures
    ]
    return MixtureEmission(*(np.array(column, np.float32) for column in zip(*rows, strict=True)))
