"""Tracks that pass through given points, in place of Lee's splines (5.2.2)."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from scipy.ndimage import distance_transform_edt

from hdm_ppl.inference.precompiled import precompiled
from hdm_ppl.speech.grid import FRAME_RATE, pieces
from hdm_ppl.speech.model import CEILING, formant_system
from hdm_ppl.speech.smoothing import smooth_from
from hdm_ppl.speech.tracks import Tracks
from hdm_ppl.system.padded import Padded

LOWEST_HZ, HIGHEST_HZ = 50, 8000

_ROUNDS = 8
# Precisions of a log frequency. Near a point, a guide keeps the track off the peak that it left.
_AT_POINT, _ON_GUIDE = 1e6, 0.025**-2
_JOINED, _FADE, _REACH = 25, 6, 20  # frames: between points that one guide joins, past its ends, and refitted
_GAP = 0.08  # between the logs of neighbouring formants


class Point(NamedTuple):
    time: float
    formant: int  # from 1
    frequency: float


def as_points(points: Iterable[Any], frames: int) -> list[Point]:
    """In order of time. Of two for one formant in one frame, the later counts."""
    found = {}
    for time, formant, frequency in points:
        if not (
            0 <= time <= frames / FRAME_RATE
            and formant in (1, 2, 3, 4)
            and LOWEST_HZ <= frequency <= HIGHEST_HZ
        ):
            raise ValueError(
                f"the point ({time:g} s, F{formant:g}, {frequency:g} Hz) must lie in the recording, on F1 "
                "to F4, "
                f"and from {LOWEST_HZ} to {HIGHEST_HZ} Hz"
            )
        found[min(round(time * FRAME_RATE), frames - 1), formant] = Point(
            float(time), int(formant), float(frequency)
        )
    return sorted(found.values())


def _guides(logs: Float[np.ndarray, "T 4"], points: list[Point]) -> tuple[np.ndarray, np.ndarray]:
    """Where each formant is drawn to, and how hard."""
    guide, pull, frames = logs.copy(), np.zeros(logs.shape), np.arange(len(logs))
    for formant in range(4):
        if not (own := [one for one in points if one.formant == formant + 1]):
            continue
        at = np.minimum(np.round([one.time * FRAME_RATE for one in own]).astype(int), len(logs) - 1)
        line, joined = np.interp(frames, at, np.log([one.frequency for one in own])), np.isin(frames, at)
        for start, stop in pairwise(at):
            joined[start:stop] |= stop - start <= _JOINED
        distance, (nearest,) = distance_transform_edt(~joined, return_indices=True)
        weight = np.cos(np.pi / 2 * np.minimum(distance / _FADE, 1)) ** 2
        guide[:, formant] += weight * (line - logs[:, formant])[nearest]
        pull[:, formant] = _ON_GUIDE * weight.round(6)
        pull[at, formant] = _AT_POINT
    # Resonances that cross would be renumbered, so the neighbours give way.
    for formant, step in [(0, 1), (1, 1), (2, 1), (3, -1), (2, -1), (1, -1)]:
        other, limit = formant + step, guide[:, formant] + step * _GAP
        pushed = (pull[:, formant] > pull[:, other]) & (step * (limit - guide[:, other]) > 0)
        guide[pushed, other], pull[pushed, other] = (
            limit[pushed],
            0.5 * np.minimum(pull[pushed, formant], 40 * _ON_GUIDE),
        )
    return guide, pull


@precompiled
def _pulled(
    bands: Float[Array, "T bands"],
    gains: Float[Array, "T bands"],
    states: Int[Array, " T"],
    guide: Float[Array, "T 8"],
    pull: Float[Array, "T 8"],
    length: Int[Array, ""],
) -> tuple[Array, Array]:
    data = Padded(bands, states, None, length, gains, None, None, False)
    return smooth_from(formant_system(), data, guide, pull, _ROUNDS)[:2]


def refit_tracks(tracks: Tracks, points: Iterable[Any]) -> Tracks:
    """Smooth again through points of (seconds, formant from 1, Hz). Frames far from them stay as they are."""
    if not (points := as_points(points, len(tracks))):
        return tracks
    sequence, scale = tracks.sequence, tracks.analysed().ceiling[:, None] / CEILING
    hertz = np.hstack([tracks.frequencies, tracks.bandwidths])
    logs, spread = np.log(hertz), np.hstack([tracks.frequency_sd, tracks.bandwidth_sd]) / hertz
    guide, pull = _guides(logs[:, :4], points)
    guide, pull = np.hstack([guide, logs[:, 4:]]) - np.log(scale), np.hstack([pull, 0 * pull])
    share = np.clip(1 - distance_transform_edt(~pull.any(1)) / _REACH, 0, 1)[:, None]
    observed = (
        np.float32(sequence.y),
        np.float32(sequence.inputs),
        sequence.states,
        np.float32(guide),
        np.float32(pull),
    )
    for piece in pieces(len(tracks)):
        if share[own := slice(piece.start, piece.stop)].any():
            mean, variance = map(piece.kept, _pulled(*map(piece.padded, observed), piece.length))  # type: ignore[arg-type]
            logs[own] += share[own] * (mean + np.log(scale[own]) - logs[own])
            narrowed: Any = np.minimum(spread[own], variance**0.5)
            guided: Any = pull[own] > 0
            np.copyto(spread[own], narrowed, where=guided)
    return Tracks.in_order(np.exp(logs), spread * np.exp(logs), tracks.presence, tracks.tract_length)
