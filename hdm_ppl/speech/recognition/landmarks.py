"""Landmarks in the audio: the moments at which its spectrum changes fastest (Deng 4.3)."""

import numpy as np

from hdm_ppl.io.audio import Samples
from hdm_ppl.speech.features import Audio, samples_of
from hdm_ppl.speech.recognition.observations import band_levels, deltas, shifted
from hdm_ppl.system.landmarks import Landmarks

_BANDS_EACH = 4  # mel bands that are pooled, so that harmonics do not count as change
_LEAST_CHANGE = 0.08  # in nats a frame
_REACH, _NEAR, _ELSEWHERE = 1, 1.4, 0.7


def landmarks_of(samples: Samples) -> Landmarks:
    levels = band_levels(samples)[0]
    change = np.sqrt((deltas(levels.reshape(len(levels), -1, _BANDS_EACH).mean(2), 2) ** 2).mean(1))
    peaks = (change > shifted(change, -1)) & (change >= shifted(change, 1)) & (change > _LEAST_CHANGE)
    return Landmarks(np.flatnonzero(peaks), _REACH, _NEAR, _ELSEWHERE)


def find_landmarks(audio: Audio, rate: float | None = None) -> Landmarks:
    """The frames near which a phone is likely to begin, for `Sequence(landmarks=...)`."""
    return landmarks_of(samples_of(audio, rate))
