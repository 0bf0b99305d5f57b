"""From articulators to acoustics, by regression (Lee 4.2).

Every kind is a linear readout of hidden units, so an ensemble is one network with all of its
members' units, and serves as an emission like any other.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from scipy.cluster.vq import vq
from scipy.spatial import KDTree

from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.system.checks import AnyArray, check_count
from hdm_ppl.system.functions import Perceptron, RadialBasis
from hdm_ppl.system.noisy_emissions import LinearEmission, NonlinearEmission
from hdm_ppl.system.sequence import Data, as_sequences

type Inputs = Float[np.ndarray, "T n"]
type Outputs = Float[np.ndarray, "T m"]

KINDS, ENSEMBLES = ("linear", "perceptron", "radial"), ("bagging", "boosting")
MOST_UNITS = 4000

_RUN, _HELD_OUT = 20, 5  # neighbouring frames are alike, so every fifth run of them judges the settings
_RIDGES = 10.0 ** np.arange(-9, 1)
_SPREADS = 1, 2, 4, 8  # of the distance between neighbouring centres
_STEPS, _BATCH, _LEARNING_RATE, _DECAY = 4000, 64, 0.02, 0.02
_CLUSTERING_ROUNDS = 10
_SHRINKAGE = 0.7  # of each later member in boosting


class _Member(NamedTuple):
    units: Any  # a part whose output weights are not yet set; None for the inputs themselves
    weights: Float[np.ndarray, "m J"]
    bias: Float[np.ndarray, " m"]

    def predict(self, x: Inputs) -> Outputs:
        return _hidden(self.units, x) @ self.weights.T + self.bias


def _hidden(units: Any, x: Inputs) -> Float[np.ndarray, "T J"]:
    return x if units is None else units.hidden(x)


@compiled
def _descend(start: Perceptron, x: Array, y: Array, batches: Int[AnyArray, "steps batch"]) -> Perceptron:
    optimizer = optax.adamw(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS), weight_decay=_DECAY)

    def loss(network: Perceptron, rows: Array) -> Array:
        misses = jax.vmap(network)(x[rows]) - y[rows]
        return jnp.var(misses, 0).sum()  # the bias is free

    def step(state: tuple, rows: Array) -> tuple[tuple, None]:
        change, memory = optimizer.update(jax.grad(loss)(state[0], rows), state[1], state[0])
        return (optax.apply_updates(state[0], change), memory), None

    return jax.lax.scan(step, (start, optimizer.init(start)), batches)[0][0]


def _perceptrons(x: Inputs, y: Outputs, size: int, random: np.random.Generator) -> Iterator[Perceptron]:
    center, scale = x.mean(0), np.where(x.std(0) > 0, x.std(0), 1)
    weights = random.standard_normal((size, x.shape[1])) / x.shape[1] ** 0.5
    start = Perceptron(weights, random.standard_normal(size), np.zeros((y.shape[1], size)))
    scaled = (x - center) / scale, (y - y.mean(0)) / (np.sqrt(y.var(0).mean()) or 1)
    padded: Any = [np.resize(one, (bucket(len(x)), one.shape[1])) for one in scaled]
    with jax.enable_x64(False):
        found = _descend(start, padded[0], padded[1], random.integers(len(x), size=(_STEPS, _BATCH)))
    weights = np.asarray(found.hidden_weights, float) / scale
    yield Perceptron(weights, np.asarray(found.hidden_bias, float) - weights @ center, start.output_weights)


def _radial_bases(x: Inputs, y: Outputs, size: int, random: np.random.Generator) -> Iterator[RadialBasis]:
    """Centres by k-means. With a unit for every frame, it is Lee's regularisation network."""
    centers = random.permutation(np.unique(x, axis=0))[:size]
    for _ in range(_CLUSTERING_ROUNDS):
        nearest, sums = vq(x, centers)[0], np.zeros_like(centers)
        np.add.at(sums, nearest, x)
        counts = np.bincount(nearest, minlength=len(centers))[:, None]
        centers = np.where(counts, sums / counts.clip(1), centers)
    spacing = KDTree(centers).query(centers, [2])[0].mean() if len(centers) > 1 else 1.0
    for spread in _SPREADS:
        yield RadialBasis(
            centers, np.full(len(centers), spread * spacing), np.zeros((y.shape[1], len(centers)))
        )


def _readouts(units: Any, x: Inputs, y: Outputs, ridges: Any) -> Iterator[_Member]:
    hidden = _hidden(units, x)
    centered = hidden - (center := hidden.mean(0))
    sizes, axes = np.linalg.eigh(centered.T @ centered)
    projected = y.T @ centered @ axes
    for ridge in ridges:
        weights = projected / (sizes.clip(0) + ridge * (sizes.mean() or 1)) @ axes.T
        yield _Member(units, weights, y.mean(0) - weights @ center)


def _member(
    kind: str, x: Inputs, y: Outputs, size: int, resample: bool, random: np.random.Generator
) -> _Member:
    runs = np.array_split(np.arange(len(x)), max(len(x) // _RUN, _HELD_OUT))
    held = np.concatenate(runs[_HELD_OUT // 2 :: _HELD_OUT])
    del runs[_HELD_OUT // 2 :: _HELD_OUT]
    own = np.concatenate(
        [runs[number] for number in random.integers(len(runs), size=len(runs))] if resample else runs
    )
    if kind == "linear":
        units, ridge = None, _RIDGES[0]
    else:
        propose = _perceptrons if kind == "perceptron" else _radial_bases
        trials = (
            (((member.predict(x[held]) - y[held]) ** 2).sum(), units, ridge)
            for units in propose(x[own], y[own], size, random)
            for ridge, member in zip(_RIDGES, _readouts(units, x[own], y[own], _RIDGES), strict=True)
        )
        _, units, ridge = min(trials, key=lambda trial: trial[0])
    every = np.append(own, held)
    return next(_readouts(units, x[every], y[every], [ridge]))


def _pairs(x: Data, y: Data) -> tuple[Inputs, Outputs]:
    """The frames that have nothing missing."""
    inputs, outputs = ([one.y for one in as_sequences(data)] for data in (x, y))
    if (lengths := list(map(len, inputs))) != (others := list(map(len, outputs))):
        raise ValueError(f"x and y must have the same frames, but their lengths are {lengths} and {others}")
    both = np.vstack(inputs), np.vstack(outputs)
    whole = ~np.isnan(np.hstack(both)).any(1)
    return both[0][whole], both[1][whole]


@dataclass(frozen=True, eq=False)
class Mapping:
    emission: Any  # a `LinearEmission` or `NonlinearEmission`, with the residuals' covariance

    @property
    def num_inputs(self) -> int:
        return self.emission.size_of("latent")

    def __call__(self, x: Inputs) -> Outputs:
        x, units = np.asarray(x, float), getattr(self.emission, "function", None)
        if x.shape[-1:] != (self.num_inputs,):
            raise ValueError(f"x has the shape {x.shape}, but the mapping takes {self.num_inputs} channels")
        return _Member(
            units, self.emission.matrix if units is None else units.output_weights, self.emission.bias
        ).predict(x)

    def r_values(self, x: Data, y: Data) -> Float[np.ndarray, " m"]:
        """Lee's R: for each channel, the correlation of the prediction with the truth. NaN for a constant."""
        inputs, outputs = _pairs(x, y)
        found, truth = (one - one.mean(0) for one in (self(inputs), outputs))
        with np.errstate(invalid="ignore"):
            return (found * truth).sum(0) / np.sqrt((found**2).sum(0) * (truth**2).sum(0))


def fit_mapping(
    x: Data,
    y: Data,
    kind: str = "radial",
    *,
    units: int = 100,
    members: int = 1,
    ensemble: str = "bagging",
    seed: int = 0,
) -> Mapping:
    """Learn y from x, frame by frame. Frames with a missing entry are left out.

    Args:
        x, y: frames by channels, or lists of those.
        kind: "linear", "perceptron" or "radial".
        units: hidden ones, in each member.
        members: how many networks the ensemble has.
        ensemble: "bagging" averages fits to resampled runs of frames; "boosting" fits what is left.
    """
    if kind not in KINDS or ensemble not in ENSEMBLES:
        raise ValueError(
            f"kind must be one of {', '.join(KINDS)}, and ensemble one of {', '.join(ENSEMBLES)}"
        )
    check_count("units", units)
    check_count("members", members)
    if units > MOST_UNITS:
        raise ValueError(f"units is {units:,}; the limit is {MOST_UNITS:,}")
    inputs, left = _pairs(x, y)
    if len(inputs) < 2 * _HELD_OUT:
        raise ValueError(f"x and y have {len(inputs)} whole frames; a mapping needs {2 * _HELD_OUT} at least")
    outputs, bags, found = left, ensemble == "bagging" and members > 1, []
    for number, random in enumerate(np.random.default_rng(seed).spawn(members)):
        member = _member(kind, inputs, outputs if bags else left, units, bags, random)
        share = 1 / members if bags else _SHRINKAGE if number else 1
        found.append(_Member(member.units, share * member.weights, share * member.bias))
        left = left - found[-1].predict(inputs)
    parts, weights, biases = zip(*found, strict=True)
    spread = outputs.var(0)
    cov = left.T @ left / len(left) + 1e-6 * np.diag(np.where(spread > 0, spread, spread.max() or 1))
    if kind == "linear":
        return Mapping(LinearEmission(np.sum(weights, 0), np.sum(biases, 0), cov))
    joined = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in list(parts[0].axes)[:2]
    }
    return Mapping(
        NonlinearEmission(
            replace(parts[0], **joined, output_weights=np.hstack(weights)), np.sum(biases, 0), cov
        )
    )
