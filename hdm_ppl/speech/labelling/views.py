"""A stretch of a recording, reduced to what a screen can show."""

import io
from typing import Any, NamedTuple

import numpy as np
import soundfile
from matplotlib.image import imsave

from hdm_ppl.io.audio import RATE, Samples
from hdm_ppl.io.parameters import Parameters
from hdm_ppl.speech.spectra import FFT_SIZE, FREQUENCIES
from hdm_ppl.speech.tracks import Tracks

_WINDOW, _DEPTH_DB = 112, 55  # samples: wide-band, so that harmonics merge


class View(NamedTuple):
    start: float
    end: float
    width: int  # in pixels

    def edges(self, samples: Samples) -> np.ndarray:
        return (
            (np.linspace(self.start, self.end, self.width + 1) * RATE).astype(int).clip(0, len(samples) - 1)
        )

    def rows(self, times: np.ndarray) -> slice:
        first, last = np.searchsorted(times, [self.start, self.end])
        return slice(max(first - 1, 0), last + 1, max(1, (last - first) // self.width))


def _listed(values: np.ndarray) -> Any:
    return np.where(np.isfinite(values), values.round(4), None).tolist()  # type: ignore[call-overload]


def waveform(samples: Samples, view: View) -> list:
    """The least and the greatest sample of each column."""
    edges = view.edges(samples)
    part = samples[edges[0] : edges[-1] + 1]
    return [
        _listed(each.reduceat(part, edges[:-1] - edges[0]).astype(float)) for each in (np.minimum, np.maximum)
    ]


def spectrogram_png(samples: Samples, view: View, top: float) -> bytes:
    edges = view.edges(samples)
    spans = samples[
        ((edges[:-1] + edges[1:])[:, None] // 2 + np.arange(_WINDOW + 1) - _WINDOW // 2).clip(
            0, len(samples) - 1
        )
    ]
    spectra = np.abs(np.fft.rfft(np.diff(spans) * np.hanning(_WINDOW), FFT_SIZE))[:, top >= FREQUENCIES]
    decibels = 20 * np.log10(spectra.T + 1e-9)
    darkest = max(decibels.max(), -60)
    imsave(
        buffer := io.BytesIO(),
        decibels,
        darkest - _DEPTH_DB,
        darkest,
        "Greys",
        "png",
        "lower",
        pil_kwargs={"compress_level": 1},
    )
    return buffer.getvalue()


def sound_wav(samples: Samples, view: View) -> bytes:
    part = samples[round(view.start * RATE) : round(view.end * RATE)]
    soundfile.write(buffer := io.BytesIO(), part.clip(-1, 1), RATE, format="WAV")
    return buffer.getvalue()


def formants(tracks: Tracks, view: View) -> dict[str, Any]:
    rows = view.rows(tracks.times)
    return {
        "times": _listed(tracks.times[rows]),
        "values": _listed(tracks.frequencies[rows].T),
        "presence": _listed(tracks.presence[rows]),
    }


def traces(recording: Parameters, view: View) -> dict[str, Any]:
    rows = view.rows(recording.times)
    return {"times": _listed(recording.times[rows]), "values": _listed(recording.values[rows].T)}
