"""How long states last: in the posterior, and by the chain alone."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.replicas import keys_of, prior_paths
from hdm_ppl.inference.smooth import smooth_all
from hdm_ppl.inference.summaries import stays
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

_POSTERIOR_DRAWS, _PRIOR_DRAWS = 5, 20

type Lengths = Int[np.ndarray, " stays"]


class Dwell(NamedTuple):
    drawn: list[Lengths]  # in each of several posterior draws
    expected: Lengths


def dwell_times(system: System, sequences: list[Sequence], seed: int) -> dict[tuple[int, int], Dwell]:
    """By stream and state. A sequence's first and last stays are cut short, and left out."""
    drawn, simulated = [], list[np.ndarray]()
    for number, one in enumerate(smooth_all(system, sequences, Auto(), seed)):
        drawn.append(one.draw(_POSTERIOR_DRAWS, seed + number)["states"][0])
        free = one.sequence.unchecked(states=None, transcript=None)
        simulated.extend(
            prior_paths([system] * _PRIOR_DRAWS, free, keys_of(seed, number + 1, _PRIOR_DRAWS))["states"]
        )
    sizes, found = system.process.stream_sizes, {}
    for stream, size in enumerate(sizes):
        *draws, expected = (
            np.hstack([np.array(stays(np.unravel_index(path, sizes)[stream]))[:, 1:-1] for path in paths])
            for paths in (*zip(*drawn, strict=True), simulated)
        )
        for state in range(size):
            found[stream, state] = Dwell(
                [one[1, one[0] == state] for one in draws], expected[1, expected[0] == state]
            )
    return found
