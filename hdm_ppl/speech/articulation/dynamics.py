"""Articulators that move towards each phone's targets (Lee 4.3), and their recovery from sound."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.learning.trajectories import TrajectoryFit, fit_trajectories
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.smooth import smooth
from hdm_ppl.io.intervals import Interval
from hdm_ppl.io.parameters import Parameters
from hdm_ppl.speech.articulation.mapping import Mapping
from hdm_ppl.speech.articulation.positions import BLOCKS, CHANNELS, on_frames
from hdm_ppl.speech.grid import FRAME_RATE, frame_times, interval_numbers
from hdm_ppl.speech.phones import SILENCE, Labels, as_intervals, check_within, is_silence
from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.dynamics import Gaussian, TargetDynamics
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

_POOLING = 10.0  # steps; a rare phone has too few of its own for a matrix


def _names(tier: list[Interval], frames: int, lead: float = 0) -> list[str]:
    """Each frame's phone."""
    check_within(tier, frames)
    names = [*(SILENCE if is_silence(one.label) else one.label for one in tier), SILENCE]
    return [names[number] for number in interval_numbers(tier, frame_times(frames) + lead)]


def _starts(states: Int[np.ndarray, " T"]) -> Int[np.ndarray, " segments"]:
    return np.flatnonzero(np.diff(states, prepend=-1))


@dataclass(frozen=True, eq=False)
class ArticulatorFit:
    """State k is `phones[k]`. The lists have an entry for each recording."""

    phones: tuple[str, ...]
    positions: list[Float[np.ndarray, "T n"]]
    leads: list[Float[np.ndarray, " boundaries"]]  # in seconds, of each boundary over the acoustic one
    trajectories: TrajectoryFit

    @property
    def dynamics(self) -> TargetDynamics:
        return self.trajectories.dynamics

    @property
    def labels(self) -> list[list[Interval]]:
        """The phones, with the articulators' own boundaries."""
        return [
            [
                Interval(
                    max(first - 0.5, 0) / FRAME_RATE, (last - 0.5) / FRAME_RATE, self.phones[states[first]]
                )
                for first, last in pairwise([*_starts(states).tolist(), len(states)])
            ]
            for states in self.trajectories.states
        ]

    @property
    def fitted(self) -> list[Float[np.ndarray, "T n"]]:
        """Lee 4.3.3: the dynamics without noise, from the first whole frame. NaN before that."""
        matrices, biases, _ = self.dynamics.regression(len(self.phones))
        paths = [np.full_like(one, np.nan) for one in self.positions]
        for path, x, states in zip(paths, self.positions, self.trajectories.states, strict=True):
            first = int(np.isnan(x).any(1).argmin())
            path[first] = x[first]
            for frame, state in enumerate(states[first + 1 :], first + 1):
                path[frame] = matrices[state] @ path[frame - 1] + biases[state]
        return paths

    def system(self, mapping: Mapping) -> System:
        """Lee 4.20-4.21: these dynamics, heard through the mapping."""
        if mapping.num_inputs != self.dynamics.state_dim:
            raise ValueError(
                f"the mapping takes {mapping.num_inputs} channels, but there are {self.dynamics.state_dim} "
                "positions; fit it to those alone"
            )
        count, x = len(self.phones), np.vstack(self.positions)
        moves = np.full((count, count), 1 / count)
        for states in self.trajectories.states:
            np.add.at(moves, (states[:-1], states[1:]), 1)
        chain = MarkovChain(np.full(count, 1 / count), moves / moves.sum(1, keepdims=True))
        return System(
            chain, self.dynamics, mapping.emission, Gaussian(np.nanmean(x, 0), np.diag(np.nanvar(x, 0)))
        )

    def invert(
        self, mapping: Mapping, y: Float[np.ndarray, "T m"], labels: Labels | None = None
    ) -> Posterior:
        """The articulators behind acoustic frames, by smoothing. Labels are moved by the usual lead."""
        states = None
        if labels is not None:
            leads = np.concatenate(self.leads)
            names = _names(as_intervals(labels), len(y), float(np.median(leads)) if len(leads) else 0)
            states = np.array([self.phones.index(name) if name in self.phones else -1 for name in names])
        return smooth(self.system(mapping), Sequence(y, states))


def fit_articulators(
    recordings: Parameters | list[Parameters],
    labels: Any,
    *,
    ahead: bool = True,
    blocks: list[list[int]] | None = None,
) -> ArticulatorFit:
    """Each phone's targets, matrix and noise, and the times at which the articulators switch.

    Args:
        recordings: from `read_articulation` or `jaw_relative`; one, or a list.
        labels: the acoustic phones, as a file or (start, end, label) for each; for a list, a list.
        ahead: each boundary may move as far back as the acoustic one before it. Otherwise they stay.
        blocks: groups of channels that move independently. Lee's, for jaw-relative channels; else one.
    """
    if isinstance(recordings, Parameters):
        recordings, labels = [recordings], [labels]
    if not recordings or not isinstance(labels, list | tuple) or len(labels) != len(recordings):
        raise ValueError("there must be a recording, and labels must be a list with an entry for each")
    if len({one.channels for one in recordings}) > 1:
        raise ValueError("the recordings have different channels")
    positions = list(map(on_frames, recordings))
    names = [_names(as_intervals(tier), len(x)) for tier, x in zip(labels, positions, strict=True)]
    phones = tuple(sorted(set().union(*names)))
    given = [np.searchsorted(phones, one) for one in names]
    found = fit_trajectories(
        list(map(Sequence, positions, given)),
        blocks or (BLOCKS if recordings[0].channels == CHANNELS else None),
        "ahead" if ahead else 0,
        _POOLING,
    )
    leads = [
        (_starts(old) - _starts(new))[1:] / FRAME_RATE for old, new in zip(given, found.states, strict=True)
    ]
    return ArticulatorFit(phones, positions, leads, found)
