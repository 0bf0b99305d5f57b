"""Moves out of the local optima in which EM commonly stops. They change statistics, so they suit any program.

They apply to one unlabelled chain with first-order dynamics and a shared linear emission.
"""

import numpy as np
from jaxtyping import Float
from scipy.linalg import eigh, null_space
from scipy.stats import ortho_group

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.learning.em import Climb, Learner
from hdm_ppl.inference.learning.segmentation import shifted
from hdm_ppl.inference.learning.statistics import Scatter, Statistics, has_sums
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

TOLERANCE = 1e-5
_MOST_MOVES = 6
_TURNS_TRIED = 6
# EM lowers the state noise very slowly, and raises it quickly.
_NOISE_CUT = 0.15


def can_escape(learner: Learner, system: System) -> bool:
    sequences, stream = learner.reading.sequences, system.streams[0]
    plain = (
        not (system.has_streams or system.num_inputs or stream.chain.has_gate)
        and system.process.modes_each == 1
    )
    return (
        plain
        and system.process.layout.is_plain
        and system.num_states > 1
        and "dynamics" in learner.reading.learned
        and has_sums(system.emission, sequences[0].noise is not None)
        and not system.emission.is_switching
        and all(one.states is None and one.transcript is None for one in sequences)
    )


def _with_steps(statistics: Statistics, steps: Scatter) -> Statistics:
    return statistics._replace(streams=(statistics.streams[0]._replace(dynamics=steps),))


def _moved(
    scatter: Float[np.ndarray, "d d"], matrix: np.ndarray, shift: np.ndarray
) -> Float[np.ndarray, "d d"]:
    """The scatter of one state's steps, had its x been matrix x + shift."""
    change = np.eye(len(scatter))
    change[1:, 1:], change[1:, 0] = np.kron(np.eye(2), matrix), np.tile(shift, 2)
    return change @ scatter @ change.T


def tied(statistics: Statistics) -> Statistics:
    """Statistics in which the states differ only in their means, so that none can take up odds and ends."""
    (sums,) = statistics.streams
    counts, size = np.maximum(sums.dynamics[:, :1, :1], 1e-9), len(sums.moves)
    between = sums.dynamics[:, :, :1] * sums.dynamics[:, :1] / counts
    stays = np.trace(sums.moves)
    moves = np.where(np.eye(size), stays / size, (sums.moves.sum() - stays) / (size * size - size)) * (
        sums.moves > 0
    )
    steps = between + counts * (sums.dynamics - between).sum(0) / counts.sum()
    return statistics._replace(streams=(sums._replace(moves=moves, dynamics=steps),))


def _quieter(statistics: Statistics) -> Statistics:
    steps = statistics.streams[0].dynamics.copy()
    inputs = (steps.shape[-1] + 1) // 2
    scale = np.sqrt(np.diagonal(steps, axis1=1, axis2=2).clip(min=1e-300))[..., None]
    unit = steps / scale / scale.mT
    explained = (
        unit[:, inputs:, :inputs] @ np.linalg.pinv(unit[:, :inputs, :inputs]) @ unit[:, :inputs, inputs:]
    )
    unit[:, inputs:, inputs:] = explained + _NOISE_CUT * (unit[:, inputs:, inputs:] - explained)
    return _with_steps(statistics, unit * scale * scale.mT)


def _climb_from(
    learner: Learner, run: Climb, statistics: Statistics, sequences: list[Sequence], iterations: int
) -> Climb:
    start = learner.expect(learner.maximize(run.estimate, statistics), sequences, Auto())
    return learner.climb(start, sequences, Auto(), iterations, TOLERANCE, reshape=tied)


def _merged_and_split(learner: Learner, run: Climb, sequences: list[Sequence]) -> Statistics | None:
    """Merge the two states that are most alike, and split the one whose segments disagree most."""
    system, steps = run.estimate.system, run.statistics.streams[0].dynamics.copy()
    matrix, bias, cov = system.dynamics.regression(system.num_states)
    seen = system.emission.matrix.T @ np.linalg.solve(system.emission.cov, system.emission.matrix)
    labelled = [
        one.sequence.unchecked(states=one.path.astype(np.int32))
        for one in learner.smooth(system, Auto(), sequences=sequences)
    ]
    pulls, states, lengths = [], [], []
    for x, path in zip(
        learner.latent_means(system, labelled), (np.asarray(one.states) for one in labelled), strict=True
    ):
        noise = x - np.einsum("tij,tj->ti", matrix[path], shifted(x, -1)) - bias[path]
        noise[0], firsts = 0, np.flatnonzero(np.diff(path, prepend=-1))
        lengths.append(np.diff(firsts, append=len(noise)))
        pulls.append(np.add.reduceat(noise, firsts) / np.sqrt(lengths[-1])[:, None])
        states.append(path[firsts])
    long = np.concatenate(lengths) >= np.median(np.concatenate(lengths))
    pull, state = np.concatenate(pulls)[long], np.concatenate(states)[long]
    usual, counts, gaps = pull.T @ pull / len(pull), steps[:, 0, 0].clip(min=1e-9), bias[:, None] - bias
    losses = np.einsum("ijn,nm,ijm->ij", gaps, seen, gaps) / (1 / counts[:, None] + 1 / counts) + np.diag(
        np.inf + counts
    )
    kept, freed = np.unravel_index(losses.argmin(), losses.shape)
    try:
        spreads = [eigh(pull[state == k].T @ pull[state == k], usual) for k in range(len(counts))]
        excess = np.array([sizes[-1] for sizes, _ in spreads]) - np.bincount(state, minlength=len(counts))
        excess[[kept, freed]] = -np.inf
        if not excess[split := excess.argmax()] > losses.min():
            return None
        apart = np.linalg.solve(cov[split] @ seen, usual @ spreads[split][1][:, -1])
    except np.linalg.LinAlgError:  # too few segments, or a direction of x that no channel sees
        return None
    apart /= np.sqrt(apart @ seen @ apart)  # one deviation of the emission's noise, each way
    steps[kept] += steps[freed]
    steps[[split, freed]] = [_moved(steps[split] / 2, np.eye(len(apart)), sign * apart) for sign in (1, -1)]
    return tied(_with_steps(run.statistics, steps))


def climb_tied(learner: Learner, start: Climb, sequences: list[Sequence]) -> Climb:
    """Climb with states that differ only in their targets."""
    run = learner.climb(start, sequences, Auto(), 7, TOLERANCE, reshape=tied)
    if run.objective == -np.inf:
        return run
    return _climb_from(learner, run, _quieter(tied(run.statistics)), sequences, 7)


def merge_and_split(learner: Learner, run: Climb, sequences: list[Sequence]) -> Climb:
    """Of tied states, for as long as that gains."""
    for _ in range(_MOST_MOVES if run.estimate.system.num_states > 2 else 0):
        if run.objective == -np.inf or (statistics := _merged_and_split(learner, run, sequences)) is None:
            break
        if not (moved := _climb_from(learner, run, statistics, sequences, 3)).objective > run.objective:
            break
        run = moved
    return run


def turn_unseen(learner: Learner, run: Climb, sequences: list[Sequence], rng: np.random.Generator) -> Climb:
    """Turn or mirror, state by state, the directions of x that no channel sees.

    That changes nothing within a segment, only how segments join, so EM barely moves that way.
    """
    size, count = run.estimate.system.state_dim, run.estimate.system.num_states
    for state in np.arange(min(count + 1, _MOST_MOVES)) % count:
        steps = run.statistics.streams[0].dynamics
        if not steps[state, 0, 0] > 2 * size:
            continue
        moments = steps[state] / steps[state, 0, 0]
        mean = moments[0, -size:]
        sizes, axes = np.linalg.eigh(moments[-size:, -size:] - np.outer(mean, mean))
        root = axes * np.sqrt(sizes.clip(min=1e-12 * sizes.max()))
        if not (hidden := (unseen := null_space(run.estimate.system.emission.matrix @ root)).shape[1]):
            break
        trials = []
        for turn in ortho_group.rvs(hidden, _TURNS_TRIED, rng) if hidden > 1 else [-np.eye(1)]:
            matrix = root @ (np.eye(size) + unseen @ (turn - np.eye(hidden)) @ unseen.T) @ np.linalg.inv(root)
            turned = steps.copy()
            turned[state] = _moved(steps[state], matrix, mean - matrix @ mean)
            trials.append(
                learner.expect(
                    learner.maximize(run.estimate, _with_steps(run.statistics, turned)), sequences, Auto()
                )
            )
        best = learner.climb(max(trials, key=lambda trial: trial.objective), sequences, Auto(), 10, TOLERANCE)
        run = max(run, best, key=lambda one: one.objective)
    return run
