"""What a recogniser measures in a recording."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from hdm_ppl.inference.precompiled import precompiled
from hdm_ppl.inference.workers import Shards
from hdm_ppl.io.audio import Samples
from hdm_ppl.speech.features import cosine_transform, mel_filters
from hdm_ppl.speech.grid import count_frames, pieces
from hdm_ppl.speech.model import REST, STATE_TARGETS, TRACT_CM
from hdm_ppl.speech.spectra import Hops, map_spans, power_spectra
from hdm_ppl.speech.tracker import track_samples

CEPSTRA, FORMANTS, RESIDUALS = 20, 3, 4
NEUTRAL = STATE_TARGETS[REST, :FORMANTS]

_CHUNK = 192
_FILTERS = 40
_REACHES = 3, 2  # in frames to either side, of the deltas and of their deltas
# Powers, relative to that of loud speech.
_FLOOR, _SPEECH, _MOST_NOISE = 1e-4, 1e-2, 1e-2
_PRIOR_FRAMES = 200  # of the corpus's mean, so that a short word is not normalised away


class Measurements(NamedTuple):
    cepstra: Float[np.ndarray, "T CEPSTRA"]
    is_speech: Bool[np.ndarray, " T"]
    x: Float[np.ndarray, "T FORMANTS"] | None = None
    residuals: Float[np.ndarray, "T RESIDUALS"] | None = None


class Frames(NamedTuple):
    """x is the tracker's F1 to F3, as logs relative to a neutral tract of the talker's length."""

    y: Float[np.ndarray, "T m"]
    x: Float[np.ndarray, "T FORMANTS"] | None

    def cut(self, frames: slice) -> "Frames":
        return Frames(self.y[frames], None if self.x is None else self.x[frames])


@precompiled
def _band_powers(hops: Hops, length: Array) -> Float[Array, "T filters"]:
    return map_spans(lambda spans: power_spectra(spans) @ mel_filters(_FILTERS), hops, length)


def band_levels(samples: Samples) -> tuple[Float[np.ndarray, "T filters"], Bool[np.ndarray, " T"]]:
    """The log power in mel bands, whatever the recording's gain, and the frames that stand out as speech."""
    peak = max(samples.max(initial=0), -samples.min(initial=0), 1e-30)
    parts = pieces(count_frames(samples))
    bands = np.concatenate([one.kept(_band_powers(one.hops(samples) / peak, one.length)) for one in parts])
    power = bands.mean(1)
    noise, top = np.quantile(power, [0.05, 0.999])
    loud = max(np.quantile(power[power >= _FLOOR * top], 0.95), noise / _MOST_NOISE, 1e-12)
    return np.log(bands / np.float32(loud) + _FLOOR), power > max(_SPEECH * loud, 4 * noise)


def measure(samples: Samples, formants: bool, residuals: bool) -> Measurements:
    levels, is_speech = band_levels(samples)
    found = Measurements(levels @ cosine_transform(_FILTERS, CEPSTRA).astype(np.float32), is_speech)
    if not (formants or residuals):
        return found
    tracks = track_samples(samples, None, "hdm", None)
    x = np.log(tracks.frequencies[:, :FORMANTS] * tracks.tract_length[:, None] / TRACT_CM / NEUTRAL)
    return found._replace(
        x=x.astype(np.float32) if formants else None,
        residuals=tracks.residuals[:, :RESIDUALS] if residuals else None,
    )


def chunks(frames: int) -> list[slice]:
    """Even runs of frames, whose products stay in the processor's cache."""
    count = -(-frames // _CHUNK)
    return [slice(frames * number // count, frames * (number + 1) // count) for number in range(count)]


def shifted(values: np.ndarray, frames: int) -> np.ndarray:
    """Entry t is entry t + `frames`, or the nearest that there is."""
    return values.take(np.arange(len(values)) + frames, 0, mode="clip")


def deltas(values: Float[np.ndarray, "T m"], reach: int) -> Float[np.ndarray, "T m"]:
    """The slope of the line through the frames within `reach`."""
    lags = range(1, reach + 1)
    rises = np.add.reduce([lag * (shifted(values, lag) - shifted(values, -lag)) for lag in lags])
    return rises / (2 * sum(lag**2 for lag in lags))


def _power_sums(rows: Callable[[Measurements], np.ndarray], shard: list[Measurements]) -> tuple:
    values = np.concatenate(list(map(rows, shard)), dtype=float)
    return len(values), values.sum(0), (values**2).sum(0)


class FrontEnd(NamedTuple):
    """Takes a channel's colour out of the cepstra, adds deltas, and scales to the corpus."""

    speech_mean: Float[np.ndarray, " CEPSTRA"]
    center: Float[np.ndarray, " m"]
    scale: Float[np.ndarray, " m"]

    @staticmethod
    def of(corpus: Shards) -> "FrontEnd":
        """From shards of measurements."""
        count, total, _ = corpus.total(partial(_power_sums, lambda one: one.cepstra[one.is_speech]))
        if not count:
            raise ValueError("the recordings hold no speech")
        plain = FrontEnd(np.float32(total / count), np.zeros(1, "f4"), np.ones(1, "f4"))
        count, total, squares = corpus.total(partial(_power_sums, lambda one: plain.frames(one).y))
        center, scale = total / count, np.sqrt((squares / count - (total / count) ** 2).clip(0)) + 1e-6
        return plain._replace(center=center.astype(np.float32), scale=scale.astype(np.float32))

    @property
    def has_residuals(self) -> bool:
        return len(self.center) > 3 * CEPSTRA

    def frames(self, found: Measurements) -> Frames:
        speech = found.cepstra[found.is_speech] - self.speech_mean
        columns = [found.cepstra - speech.sum(0) / (len(speech) + _PRIOR_FRAMES)]
        for reach in _REACHES:
            columns.append(deltas(columns[-1], reach))
        y = np.hstack(columns if found.residuals is None else [*columns, found.residuals])
        return Frames((y - self.center) / self.scale, found.x)
