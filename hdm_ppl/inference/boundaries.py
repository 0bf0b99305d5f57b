"""Moving given boundaries to where the model likes them best."""

from typing import Any

import numpy as np

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.linearization import linearized
from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.smooth import check_all
from hdm_ppl.inference.task import Task
from hdm_ppl.system.checks import check_count
from hdm_ppl.system.sequence import Data, Sequence, as_sequences, is_many
from hdm_ppl.system.system import System


def _refine(system: System, sequence: Sequence, reach: int) -> Sequence:
    given = np.flatnonzero(np.diff(np.asarray(sequence.states), prepend=-1))
    order, edges = np.asarray(sequence.states)[given], np.append(given, len(sequence))
    around = linearized(Task(system, sequence)).around

    def with_edges(edges: np.ndarray) -> Sequence:
        return sequence.unchecked(states=order.repeat(np.diff(edges)))

    def score(edges: np.ndarray) -> float:
        try:
            return Auto().smooth(linearized(Task(system, with_edges(edges), around=around))).log_evidence
        except FloatingPointError:  # the chain forbids these durations or times
            return -np.inf

    best, unsettled = score(edges), set(range(1, len(given)))
    while unsettled:
        unsettled.remove(number := min(unsettled))
        low, high = (
            max(edges[number - 1] + 1, given[number] - reach),
            min(edges[number + 1] - 1, given[number] + reach),
        )
        for frame in sorted(set(range(low, high + 1)) - {edges[number]}):
            if (found := score(moved := np.r_[edges[:number], frame, edges[number + 1 :]])) > best:
                best, edges = found, moved
                unsettled |= {number - 1, number + 1} - {0, len(given)}
    return with_edges(edges)


def refine_boundaries(system: System, y: Data, reach: int = 3) -> Any:
    """The same sequences, with each boundary of their `states` moved by up to `reach` frames.

    One boundary at a time goes to where the evidence is highest, until it and its neighbours stay.
    Each trial smooths the whole sequence.
    """
    check_count("reach", reach, 0)
    sequences = as_sequences(y)
    if not all(sequence.has_known_path for sequence in sequences):
        raise ValueError("refine_boundaries needs every frame's state: give Sequence(y, states=...)")
    check_all(system, sequences, Auto())
    refined = parallel_map(lambda sequence: _refine(system, sequence, reach), sequences)
    return refined if is_many(y) else refined[0]
