"""The HMM's emission: mixtures of Gaussians that are diagonal in one learned basis."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.kernels.gaussian import LOG_2PI
from hdm_ppl.system.checks import AnyArray, array_module, is_traced
from hdm_ppl.system.emission import Emission, Latent
from hdm_ppl.system.padded import Frame
from hdm_ppl.system.sequence import Sequence

_FRAMES_EACH = 15  # a state's components are split only while each would keep this many frames
_PRIOR_FRAMES = 40  # draw a component's variances to its state's, and those to all states'
_ROUNDS = 3  # of EM after each split
_MOST_FOR_BASIS = 8  # components; more would fit the basis to chance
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
    """basis y is drawn from a mixture of Gaussians with diagonal covariances. It has no x."""

    basis: Float[AnyArray, "m m"]
    probs: Float[AnyArray, "*K C"]
    means: Float[AnyArray, "*K C m"]
    variances: Float[AnyArray, "*K C m"]

    axes = {
        "basis": ("channel", "channel"),
        "probs": ("gaussian",),
        "means": ("gaussian", "channel"),
        "variances": ("gaussian", "channel"),
    }

    def check_data(self, sequence: Sequence) -> None:
        super().check_data(sequence)
        if not is_traced(sequence.y) and sequence.has_partial_frames:
            raise ValueError("MixtureEmission needs each frame whole, or wholly missing")

    def log_density(self, x: Latent, frame: Frame) -> Float[Array, ""]:
        terms = _coefficients(self.probs, self.means, self.variances) @ _powers(self.basis @ frame.y)
        return frame.seen.all() * (jax.nn.logsumexp(terms) + jnp.linalg.slogdet(self.basis)[1])

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        table = np.array(
            _coefficients(self.probs, self.means, self.variances).swapaxes(0, 1), np.float32, order="C"
        )
        table[..., -1] += np.linalg.slogdet(self.basis)[1]
        return np.asarray(self.basis, np.float32), table

    def by_state(self, y: Float[np.ndarray, "T m"]) -> Float[np.ndarray, "T K"]:
        """The same log densities for many frames and all states, as one product of matrices."""
        basis, table = self._tables
        scores = table.reshape(-1, table.shape[-1]) @ _powers(y @ basis.T).T
        weights, top = _weigh(scores.reshape(*table.shape[:2], -1))
        return (top + np.log(weights.sum(0))).T


class _Mixture(NamedTuple):
    probs: Float[np.ndarray, " C"]
    means: Float[np.ndarray, "C m"]
    variances: Float[np.ndarray, "C m"]


def _estimate(powers: np.ndarray, shares: Float[np.ndarray, "C T"], usual: np.ndarray) -> _Mixture:
    squares, sums, counts = np.split((shares @ powers).astype(float), [len(usual), -1], 1)
    counts += 1e-3
    means = sums / counts
    scatters = squares - counts * means**2
    own = (scatters.sum(0) + _PRIOR_FRAMES * usual) / (counts.sum() + _PRIOR_FRAMES)
    variances = (scatters + _PRIOR_FRAMES * own) / (counts + _PRIOR_FRAMES)
    return _Mixture(counts[:, 0] / counts.sum(), means, np.maximum(variances, _LEAST_VARIANCE))


def _grow(
    basis: np.ndarray, usual: np.ndarray, size: int, job: tuple[np.ndarray, np.ndarray, np.random.Generator]
) -> tuple[_Mixture, np.ndarray]:
    """One state's mixture with up to `size` components, and their shares of its frames."""
    y, shares, random = job
    powers = _powers(z := y @ basis.T)
    mixture = _estimate(powers, shares, usual)
    if len(shares) < size <= len(y) / _FRAMES_EACH:
        cuts = random.standard_normal(mixture.means.shape) / np.sqrt(mixture.variances)
        sides = cuts.astype(np.float32) @ z.T > (cuts * mixture.means).sum(1, keepdims=True)
        mixture = _estimate(powers, shares := np.vstack([shares * sides, shares * ~sides]), usual)
    for _ in range(_ROUNDS * (len(shares) > 1)):
        shares = _weigh(_coefficients(*mixture).astype(np.float32) @ powers.T)[0]
        shares = np.where(shares > 1e-6, shares / shares.sum(0), 0)
        mixture = _estimate(powers, shares, usual)
    return mixture, shares


def _scatter_by_row(job: tuple[np.ndarray, tuple[_Mixture, np.ndarray]]) -> Float[np.ndarray, "m m*m"]:
    """A state's scatter about its means, weighted by their precision along each row of the basis."""
    y, (mixture, shares) = job
    means = shares @ y / (shares.sum(1, keepdims=True) + 1e-3)
    scatters = [((y - mean).T * share) @ (y - mean) for share, mean in zip(shares, means, strict=True)]
    return (1 / mixture.variances).T.astype(np.float32) @ np.reshape(scatters, (len(means), -1))


def _better_basis(basis: np.ndarray, scatters: Float[np.ndarray, "m m m"]) -> np.ndarray:
    """Semi-tied covariances: each row in turn goes to its maximum likelihood."""
    inverses, basis = np.linalg.inv(scatters + _LEAST_VARIANCE * np.eye(len(basis))), basis.astype(float)
    for row in list(range(len(basis))) * 10:
        cofactors = np.linalg.solve(basis, np.eye(len(basis))[row])
        basis[row] = inverses[row] @ cofactors / np.sqrt(cofactors @ inverses[row] @ cofactors)
    return basis.astype(np.float32)


def fit_mixtures(
    y: Float[np.ndarray, "T m"], states: Int[np.ndarray, " T"], count: int, size: int, seed: int
) -> MixtureEmission:
    """For frames of known states, by splitting the components in two until a state has up to `size`."""
    groups = [y[states == state] for state in range(count)]
    shares = [np.ones((1, len(one)), np.float32) for one in groups]
    randoms, basis = np.random.default_rng(seed).spawn(count), np.eye(y.shape[1], dtype=np.float32)
    within: Any = sum(len(one) * np.cov(one.T, bias=True) for one in groups if len(one)) / len(y)
    for components in (2**doublings for doublings in range(size.bit_length())):
        grow = partial(_grow, basis, np.diagonal(basis @ within @ basis.T), components)
        grown = parallel_map(grow, zip(groups, shares, randoms, strict=True))
        shares = [one for _, one in grown]
        if 2 * components <= size and components <= _MOST_FOR_BASIS:
            scatters = np.sum(parallel_map(_scatter_by_row, zip(groups, grown, strict=True)), 0, float)
            basis = _better_basis(basis, scatters.reshape(-1, *basis.shape) / len(y))
    width = max(map(len, shares))
    probs, means, variances = np.zeros((count, width)), *np.ones((2, count, width, len(basis)))
    for state, (mixture, _) in enumerate(grown):
        # Spare places repeat a component, so that nothing in them can fit better than it.
        means[state], variances[state] = (np.resize(one, means.shape[1:]) for one in mixture[1:])
        probs[state, : len(mixture.probs)] = mixture.probs
    return MixtureEmission(*(np.float32(one) for one in (basis, probs, means, variances)))
