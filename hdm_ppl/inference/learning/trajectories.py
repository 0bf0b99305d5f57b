"""Target dynamics for trajectories that are observed directly: Lee 4.3.2."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import multivariate_normal

from hdm_ppl.inference.decoding import Trellis, best_path
from hdm_ppl.inference.graph import Graph
from hdm_ppl.kernels.sparse_chain import NEVER
from hdm_ppl.system.checks import is_singular
from hdm_ppl.system.dynamics import TargetDynamics
from hdm_ppl.system.sequence import Data, as_sequences

type Trajectory = Float[np.ndarray, "T n"]
type Search = int | Literal["ahead"]
type States = Int[np.ndarray, " T"]

_LARGEST_MODULUS = 0.99
_MOST_ROUNDS = 50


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
    xs: list[Trajectory], paths: list[States], blocks: list[list[int]], num_states: int, pooling: float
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
    for block in blocks:
        steps, width = np.hstack([before[:, block], after[:, block]]), len(block)
        whole = steps.mean(0) if len(steps) else np.zeros(2 * width)
        pooled = (steps - whole).T @ (steps - whole) / max(len(steps), 1)
        for state in range(num_states):
            own = steps[states == state]
            mean, weight = own.mean(0) if len(own) else whole, len(own) + pooling
            scatter = (own - mean).T @ (own - mean) + pooling * pooled
            if weight <= 2 * width or is_singular(scatter):
                raise ValueError(
                    f"state {state} has {len(own)} steps, too few or too alike to fit channels "
                    f"{block}; use smaller blocks"
                )
            rate = _stable(np.linalg.solve(scatter[:width, :width], scatter[:width, width:]).T)
            noise, cell = np.hstack([-rate, np.eye(width)]), np.ix_(block, block)
            matrix[state][cell], cov[state][cell] = rate, noise @ scatter @ noise.T / weight
            targets[state, block] = np.linalg.solve(np.eye(width) - rate, noise @ mean)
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


def _best_boundaries(densities: Float[np.ndarray, "T K"], given: States, search: Search) -> States:
    """The same segments, each boundary within the search's reach of the given one, by Viterbi."""
    starts = np.flatnonzero(np.diff(given, prepend=-1))
    ends = np.append(starts[1:], len(given))
    first, last = (
        (np.append(0, starts[:-1] + 1), ends) if search == "ahead" else (starts - search, ends + search)
    )

    def unary(frames: slice, segments: slice) -> np.ndarray:
        times = np.arange(frames.start, frames.stop)[:, None]
        allowed = (times >= first[segments]) & (times < last[segments])
        return np.where(allowed, densities[frames][:, given[starts[segments]]], NEVER)

    free = np.zeros(len(starts))
    return given[starts][best_path(Trellis(Graph.line(free, free), unary, len(given), beam=np.inf)).nodes]


def fit_trajectories(
    x: Data, blocks: list[list[int]] | None = None, search: Search = 0, pooling: float = 0
) -> TrajectoryFit:
    """Each state's target, stable matrix and noise, in closed form.

    Args:
        x: one or more `Sequence`s with every frame's state. Steps beside a missing entry are left out.
        blocks: groups of channels that move independently of the other groups; by default, one.
        search: how many frames each boundary may move. Boundaries and parameters then alternate.
            With "ahead", each may only move back, as far as the one before it.
        pooling: gives each state this many steps' worth of all states' statistics, which rare ones need.
    """
    sequences = as_sequences(x)
    if not all(sequence.has_known_path for sequence in sequences):
        raise ValueError("fit_trajectories needs every frame's state: give Sequence(x, states=...)")
    xs, given = [one.y for one in sequences], [np.asarray(one.states) for one in sequences]
    channels = list(range(xs[0].shape[1]))
    blocks = [channels] if blocks is None else [list(block) for block in blocks]
    if sorted(channel for block in blocks for channel in block) != channels:
        raise ValueError(f"blocks must name each of the channels 0 to {channels[-1]} once")
    if search != "ahead" and (isinstance(search, str) or search < 0):
        raise ValueError(f"search is {search!r}; it must not be negative, and its only name is 'ahead'")
    if not 0 <= pooling < np.inf:
        raise ValueError(f"pooling is {pooling!r}; it must not be negative")
    paths, history, num_states = given, [], max(path.max() for path in given) + 1
    while True:
        dynamics = _estimate(xs, paths, blocks, num_states, pooling)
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
