"""Where EM starts. It keeps its first segmentation, so several are tried on part of the data."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.learning import escapes, guesses
from hdm_ppl.inference.learning.em import Climb, Estimate, Learner
from hdm_ppl.inference.learning.segmentation import LEVELS, RECIPES
from hdm_ppl.inference.runtime import cores, parallel_map
from hdm_ppl.system.sequence import Sequence

_PIECE_FRAMES, _FEW_FRAMES, _MANY_FRAMES = 1000, 4000, 12_000
_POOLED_ITERATIONS = 10
_FIRST_ROUND_ITERATIONS = 3
_TRIAL_TOLERANCE = 1e-4
# In nats a frame. If tied states fit this much worse than free ones, they differ in more than their targets.
_HOPELESS = 0.06


def some_data(sequences: list[Sequence], frames: int, rng: np.random.Generator) -> list[Sequence]:
    """Pieces from all over the data. A transcript has no times, so its sequence stays whole."""
    if sum(map(len, sequences)) <= frames:
        return sequences
    pieces = []
    for sequence in sequences:
        whole = sequence.transcript is not None or len(sequence) <= _PIECE_FRAMES
        pieces += (
            [sequence]
            if whole
            else [
                sequence.cut(start, start + _PIECE_FRAMES) for start in range(0, len(sequence), _PIECE_FRAMES)
            ]
        )
    pieces = [pieces[index] for index in rng.permutation(len(pieces)) if not pieces[index].is_blank]
    return pieces[: np.searchsorted(np.cumsum([len(piece) for piece in pieces]), frames) + 1]


def _climb_on(learner: Learner, sequences: list[Sequence], iterations: int, run: Climb) -> Climb:
    return run if run.converged else learner.climb(run, sequences, Auto(), iterations, _TRIAL_TOLERANCE)


def _best(learner: Learner, runs: list[Climb], sequences: list[Sequence]) -> Climb:
    """Climb a little from each start, and halve the field until one is left. Later rounds are longer."""
    runs, iterations = [run for run in runs if run.objective > -np.inf] or runs[:1], _FIRST_ROUND_ITERATIONS
    while len(runs) > 1:
        # Sequences already keep the cores busy, and the M step over records remembers its last call.
        each: Any = parallel_map if len(sequences) < cores() and not runs[0].statistics.records else map
        runs = list(each(partial(_climb_on, learner, sequences, iterations), runs))
        runs, iterations = sorted(runs, key=lambda run: -run.objective)[: len(runs) // 2], iterations + 2
    return runs[0]


def _starts(
    learner: Learner, first: Estimate, few: list[Sequence], restarts: int, rng: np.random.Generator
) -> list[Estimate]:
    starts = [pooled := guesses.pooled(learner, first, few, rng, _POOLED_ITERATIONS)]
    if restarts:
        segment = guesses.segmenter(learner, pooled, few, rng)
        starts += [
            learner.maximize(pooled, segment(RECIPES[number % len(RECIPES)])) for number in range(restarts)
        ]
        if first.system.state_dim and not guesses.can_choose_basis(learner, first):
            # Where the program fixes the noise, one state may explain the data only by absurd dynamics.
            starts.append(learner.maximize(first, guesses.segmenter(learner, first, few, rng)(LEVELS)))
    return starts + guesses.oriented(learner, first, few, rng)


def _tied_rival(learner: Learner, first: Estimate, few: list[Sequence], rng: np.random.Generator) -> Climb:
    """Its x is from single frames: a window gives a velocity in place of a direction that varies little."""
    base = (
        guesses.pooled(learner, first, few, rng, 2, with_history=False)
        if guesses.can_choose_basis(learner, first)
        else first
    )
    levels = learner.maximize(base, escapes.tied(guesses.segmenter(learner, base, few, rng)(LEVELS)))
    return escapes.climb_tied(learner, learner.expect(levels, few, Auto()), few)


def search(learner: Learner, restarts: int) -> tuple[Estimate, list[float]]:
    """The best start found, and the objectives on its way there if they were taken on all the data."""
    rng, everything = np.random.default_rng(learner.seed), learner.reading.sequences
    first, few = guesses.first_estimate(learner), some_data(everything, _FEW_FRAMES, rng)
    system, unlabelled = first.system, sum(len(one) for one in few if not one.has_known_path)
    restarts *= 1 < max(system.process.stream_sizes) < unlabelled
    with ThreadPoolExecutor(1) as pool:  # so that the smoother compiles while the pooled system is fitted
        from_first = pool.submit(learner.expect, first, few, Auto())
        starts = _starts(learner, first, few, restarts, rng)
    runs = [
        learner.expect(guesses.with_components_apart(learner, start, few, rng), few, Auto())
        for start in starts
    ]
    best, judged_on = _best(learner, [from_first.result(), *runs], few), few
    if restarts and best.objective > -np.inf and escapes.can_escape(learner, system):
        if system.state_dim > system.num_channels:
            best = escapes.turn_unseen(learner, best, few, rng)
        elif (
            rival := _tied_rival(learner, first, few, rng)
        ).objective > best.objective - _HOPELESS * unlabelled:
            if few is not everything:  # targets that lie close together show only in much data
                judged_on = some_data(everything, _MANY_FRAMES, rng)
                best, rival = (learner.expect(run.estimate, judged_on, Auto()) for run in (best, rival))
            rival = replace(escapes.merge_and_split(learner, rival, judged_on), converged=False)
            best = _best(learner, [best, rival], judged_on)
    return best.estimate, best.history[:-1] if judged_on is everything else []
