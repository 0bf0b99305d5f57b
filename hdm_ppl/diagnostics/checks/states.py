"""Whether each state is used, differs from the others, and lasts as long as its chain says."""

from itertools import combinations
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import ks_2samp

from hdm_ppl.diagnostics.checks.subject import FALSE_ALARMS, CannotCheck, Findings, Subject, listed
from hdm_ppl.inference.dwell import dwell_times
from hdm_ppl.inference.one_step import log_likelihoods
from hdm_ppl.system.part import Part
from hdm_ppl.system.system import System

_FEW_STATES, _MOST_PAIRS, _PAIR_FRAMES = 12, 45, 8000
_DWELL_FRAMES, _FEWEST_STAYS, _LEAST_GAP = 20_000, 5, 0.15


def _is_empty(frames: Float[np.ndarray, " K"]) -> np.ndarray:
    return frames < np.clip(0.005 * frames.sum(), 2, 5)


def _require_own_parameters(subject: Subject) -> None:
    """In a chain over histories, say, most states are rare and alike by design."""
    if subject.fit and subject.system.num_states > max(
        _FEW_STATES, sum(map(np.size, subject.fit.params.values()))
    ):
        raise CannotCheck("the states outnumber the program's parameters, and so share them")


def empty_states(subject: Subject) -> Findings:
    _require_own_parameters(subject)
    for stream in range(len(subject.system.streams)):
        if len(empty := np.flatnonzero(_is_empty(frames := subject.frames_in(stream)))) and len(frames) > 1:
            yield (
                f"Almost no frames are in {listed(subject.state(stream, one) for one in empty)}.",
                "The data say nothing of such a state's parameters. Use fewer states, or more data.",
            )


def _by_state(system: System) -> Float[np.ndarray, "K numbers"]:
    """Each state's own parameters, but for the chain's."""
    parts = [part for name, part in system.parts().items() if name not in ("chain", "start")]
    arrays = [value for part in parts for field, value in part.arrays().items() if not part.is_shared(field)]
    return np.hstack(
        [np.zeros((system.num_states, 0)), *(np.reshape(value, (len(value), -1)) for value in arrays)]
    )


def _merged(system: System, pair: list[int], weights: Float[np.ndarray, " 2"]) -> System:
    """Both states get their average parameters, and go on to the others alike."""

    def merge(part: Part) -> Part:
        changes: dict[str, Any] = {field: merge(inner) for field, inner in part.inner_parts().items()}
        for field, value in part.arrays().items():
            if part.axes_of(field)[:1] == ("state",) and field != "initial_probs":
                changes[field] = np.array(value)
                changes[field][pair] = np.tensordot(weights / weights.sum(), value[np.array(pair)], 1)
        return part.unchecked(**changes)

    return system.map_parts(merge)


def duplicate_states(subject: Subject) -> Findings:
    """Two are duplicates if merging them loses no more than their separate parameters gain by chance."""
    if (system := subject.system).has_streams:
        raise CannotCheck("it does not take streams")
    _require_own_parameters(subject)
    frames, own = subject.frames_in(0), _by_state(system)
    scaled = own / np.where(np.ptp(own, axis=0) > 0, np.ptp(own, axis=0), 1)
    pairs = sorted(
        map(list, combinations(np.flatnonzero(~_is_empty(frames)).tolist(), 2)),
        key=lambda pair: np.abs(np.diff(scaled[pair], axis=0)).sum(),
    )[:_MOST_PAIRS]
    if not pairs or not own.size:
        return
    systems = [system, *(_merged(system, pair, frames[pair]) for pair in pairs)]
    whole, *merged = log_likelihoods(systems, subject.some(_PAIR_FRAMES)).sum(1)
    chance = [4 + (own[a] != own[b]).sum() * (subject.fit is not None) for a, b in pairs]
    same = [pair for pair, value, gain in zip(pairs, merged, chance, strict=True) if whole - value < gain]
    if same:
        names = (" from ".join(subject.state(0, one) for one in pair) for pair in same)
        yield (
            f"The data cannot tell {listed(names)}: merging them fits as well.",
            "Use fewer states; choose_size compares the counts. Do not interpret the switches between the "
            "two.",
        )


def _usual_range(lengths: Int[np.ndarray, " stays"]) -> str:
    return "{:.0f} to {:.0f}".format(*np.quantile(lengths, [0.1, 0.9]))


def dwell(subject: Subject) -> Findings:
    """Under a sound model, a posterior draw of the path is distributed as one from the chain."""
    system = subject.system
    if any(stream.dynamics.anticipates for stream in system.streams):
        raise CannotCheck("anticipating targets cannot be simulated without their states")
    found, odd = dwell_times(system, subject.some(_DWELL_FRAMES), subject.seed), []
    for (stream, state), (draws, expected) in found.items():
        if min(map(len, [*draws, expected])) >= _FEWEST_STAYS:
            gap, p = np.median([ks_2samp(one, expected, method="asymp") for one in draws], 0)
            if gap > _LEAST_GAP and p < FALSE_ALARMS / len(found):
                seen = _usual_range(np.concatenate(draws))
                odd.append(
                    f"{subject.state(stream, state)} ({seen} frames, against {_usual_range(expected)})"
                )
    if odd:
        yield (
            f"Most stays have other lengths than the chain produces, in {listed(odd)}.",
            "If the chain is fixed, learn it. A Markov chain's stays are geometric; for others, use a "
            "DurationChain.",
        )
