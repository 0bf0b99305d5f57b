"""Articulators on the frames of the audio, in Lee's basis."""

import re

import numpy as np
from jaxtyping import Float

from hdm_ppl.io.parameters import Parameters
from hdm_ppl.speech.grid import FRAME_RATE, frame_times, interval_numbers
from hdm_ppl.speech.phones import NASALS, VOICELESS, Labels, is_silence, phone_of, phone_tier
from hdm_ppl.system.checks import check_count

# Lee 3.2's five points, by the names that corpora give them.
_POINTS = {
    "jaw": ("jaw", "mni", "mani", "li", "j"),
    "ul": ("ul",),
    "ll": ("ll",),
    "tt": ("tt", "t1"),
    "td": ("td", "t4"),
}
CHANNELS = tuple(f"{point}_{axis}" for point in _POINTS for axis in "xy")
BLOCKS = [[0, 1], [2, 3, 4, 5], [6, 7, 8, 9]]  # Lee 4.7: the jaw, the lips, the tongue

_WITHIN_FRAME = (np.arange(5) - 2) / 5 / FRAME_RATE
_LONGEST_STEP = 1.5  # of the usual one; a longer one is a gap


def jaw_relative(recording: Parameters) -> Parameters:
    """Lee 4.6: the jaw and the upper lip, then the lower lip, tongue tip and dorsum less the jaw."""
    names = [re.sub(r"[\W_]", "", name.lower()) for name in recording.channels or ()]

    def column(point: str, axis: str) -> np.ndarray:
        if (found := next((one + axis for one in _POINTS[point] if one + axis in names), None)) is None:
            raise ValueError(
                f"the recording has no channel {point}_{axis}; its channels are "
                f"{', '.join(recording.channels or ['unnamed'])}"
            )
        return recording.values[:, names.index(found)]

    values = np.column_stack([column(point, axis) for point in _POINTS for axis in "xy"])
    values[:, 4:] -= np.tile(values[:, :2], 3)
    return Parameters(recording.times, values, CHANNELS)


def on_frames(recording: Parameters, frames: int | None = None) -> Float[np.ndarray, "T n"]:
    """The mean position in each 10 ms frame; NaN where it was lost or not recorded.

    Args:
        frames: how many, such as the audio's; by default, to the recording's end.
    """
    times, steps = recording.times, np.diff(recording.times)
    check_count("frames", frames := int(times[-1] * FRAME_RATE + 1e-6) + 1 if frames is None else frames)
    centres = frame_times(frames)
    moments = (centres[:, None] + _WITHIN_FRAME).clip(times[0], times[-1])
    values = np.column_stack([np.interp(moments, times, one).mean(1) for one in recording.values.T])
    in_gap = (steps > _LONGEST_STEP * np.median(steps))[np.searchsorted(times[1:-1], centres)]
    values[in_gap | (np.abs(moments.mean(1) - centres) > 0.5 / FRAME_RATE)] = np.nan
    return values


def source_features(labels: Labels, frames: int, height: float = 5.0) -> Float[np.ndarray, "T 2"]:
    """Voicing and nasality, which no pellet shows (Lee 4.2.2): 0, or a `height` on the positions' scale."""
    tier = phone_tier(labels)
    rows = [
        (not is_silence(one.label) and phone_of(one.label) not in VOICELESS, phone_of(one.label) in NASALS)
        for one in tier
    ]
    return height * np.array([*rows, (False, False)])[interval_numbers(tier, frame_times(frames))]
