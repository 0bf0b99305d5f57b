"""Target dynamics for trajectories that are observed directly: Lee 4.3.2."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import multivariate_normal

from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.kernels.discrete_chain import Scores, viterbi
from hdm_ppl.system.checks import is_singular
from hdm_ppl.system.dynamics import TargetDynamics
from hdm_ppl.system.sequence import Data, as_sequences

type Trajectory = Float[np.ndarray, "T n"]
type States = Int[np.ndarray, " T"]

_LARGEST_MODULUS = 0.99
_MOST_ROUNDS = 50
_viterbi = compiled(viterbi)


@dataclass(frozen=True, eq=False)
class TrajectoryFit:
    """`states` has the boundaries found; `history` has the log likelihood after each round."""

    dynamics: TargetDynamics
    states: list[States]
    history: Float[np.ndarray, " rounds"]
    converged: bool


def _stable(matrix: np.ndarray) -> np.ndarray:
    """Lee 4.18-4.19: shorten the eigenvalues that do not decay, and keep their angles."""
    values, vectors = np.linalg.eig(matrix)
    if np.abs(values).max() < 1:
        return matrix
    values = np.where(np.abs(values) < 1, values, _LARGEST_MODULUS * np.sign(values))
    return (vectors * values @ np.linalg.inv(vectors)).real


def _usable(x: Trajectory) -> Bool[np.ndarray, " T-1"]:
    return ~np.isnan(x[1:] + x[:-1]).any(1)


def _estimate(
    xs: list[Trajectory], paths: list[States], blocks: list[list[int]], num_states: int
) -> TargetDynamics:
    """Lee 4.15-4.17, for each state and block."""
    before, after, states = (
        np.concatenate(column)
        for column in zip(
            *(
                (x[:-1][_usable(x)], x[1:][_usable(x)], s[1:][_usable(x)])
                for x, s in zip(xs, paths, strict=True)
            ),
            strict=True,
        )
    )
    size = before.shape[1]
    matrix, cov, targets = (
        np.zeros((num_states, size, size)),
        np.zeros((num_states, size, size)),
        np.zeros((num_states, size)),
    )
    for state in range(num_states):
        for block in blocks:
            old, new = before[states == state][:, block], after[states == state][:, block]
            if len(old) <= 2 * len(block) or is_singular(np.cov(old, new, rowvar=False)):
                raise ValueError(
                    f"state {state} has {len(old)} steps, too few or too alike to fit channels "
                    f"{block}; use smaller blocks"
                )
            shifts = old - old.mean(0), new - new.mean(0)
            rate = _stable(np.linalg.lstsq(*shifts)[0].T)
            residuals = shifts[1] - shifts[0] @ rate.T
            matrix[state][np.ix_(block, block)], cov[state][np.ix_(block, block)] = (
                rate,
                residuals.T @ residuals / len(old),
            )
            targets[state, block] = np.linalg.solve(
                np.eye(len(block)) - rate, new.mean(0) - rate @ old.mean(0)
            )
    return TargetDynamics(matrix, targets, cov)


def _log_densities(dynamics: TargetDynamics, x: Trajectory) -> Float[np.ndarray, "T K"]:
    """Of each step under each state; zero for the first frame and beside missing ones."""
    result, usable = np.zeros((len(x), len(dynamics.cov))), _usable(x)
    for state, (matrix, bias, cov) in enumerate(zip(*dynamics.regression(len(dynamics.cov)), strict=True)):
        scale = np.sqrt(np.diagonal(cov))
        residuals = (x[1:] - x[:-1] @ matrix.T - bias)[usable] / scale
        result[1:][usable, state] = (
            multivariate_normal(cov=cov / np.outer(scale, scale)).logpdf(residuals) - np.log(scale).sum()
        )
    return result


def _best_boundaries(densities: Float[np.ndarray, "T K"], given: States, reach: int) -> States:
    """The same segments, each boundary within `reach` frames of the given one, by Viterbi."""
    starts = np.flatnonzero(np.diff(given, prepend=-1))
    frames, segments = np.arange(len(given))[:, None], np.arange(len(starts))
    ends = np.append(starts[1:], len(given))
    allowed = (frames >= starts - reach) & (frames < ends + reach)
    allowed[0], allowed[-1] = segments == 0, segments == segments[-1]
    unary = np.where(allowed, densities[:, given[starts]], -np.inf)
    spare = -len(starts) % 16  # round sizes compile less often
    unary = np.pad(unary, ((0, bucket(len(given)) - len(given)), (0, spare)), constant_values=-np.inf)
    size = unary.shape[1]
    moves = np.where(np.eye(size) + np.eye(size, k=1), 0, -np.inf)
    with jax.enable_x64(True):
        scores: Any = np.zeros(size), moves, unary
        return given[starts][np.asarray(_viterbi(Scores(*scores), len(given)))[: len(given)]]


def fit_trajectories(x: Data, blocks: list[list[int]] | None = None, search: int = 0) -> TrajectoryFit:
    """Each state's target, stable matrix and noise, in closed form.

    Args:
        x: one or more `Sequence`s with every frame's state. Steps beside a missing entry are left out.
        blocks: groups of channels that move independently of the other groups; by default, one.
        search: how many frames each boundary may move. Boundaries and parameters then alternate.
    """
    sequences = as_sequences(x)
    if not all(sequence.has_known_path for sequence in sequences):
        raise ValueError("fit_trajectories needs every frame's state: give Sequence(x, states=...)")
    xs, given = [one.y for one in sequences], [np.asarray(one.states) for one in sequences]
    channels = list(range(xs[0].shape[1]))
    blocks = [channels] if blocks is None else [list(block) for block in blocks]
    if sorted(channel for block in blocks for channel in block) != channels:
        raise ValueError(f"blocks must name each of the channels 0 to {channels[-1]} once")
    if search < 0:
        raise ValueError(f"search is {search}; it must not be negative")
    paths, history, num_states = given, [], max(path.max() for path in given) + 1
    while True:
        dynamics = _estimate(xs, paths, blocks, num_states)
        densities = [_log_densities(dynamics, one) for one in xs]
        history.append(
            sum(table[np.arange(len(path)), path].sum() for table, path in zip(densities, paths, strict=True))
        )
        moved = (
            [_best_boundaries(*one, search) for one in zip(densities, given, strict=True)]
            if search
            else paths
        )
        if (converged := all(map(np.array_equal, moved, paths))) or len(history) == _MOST_ROUNDS:
            return TrajectoryFit(dynamics, paths, np.array(history), converged)
        paths = moved
