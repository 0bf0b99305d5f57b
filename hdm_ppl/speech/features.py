"""The front end: spectrograms, LPC cepstra and MFCCs, all on one time grid."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.inference.runtime import compiled, parallel_map
from hdm_ppl.inference.workers import Client, as_finished
from hdm_ppl.io.audio import RATE, Samples, as_audio, read_audio, sampling_rate
from hdm_ppl.speech.grid import Piece, count_frames, frame_times, pieces
from hdm_ppl.speech.spectra import (
    FFT_SIZE,
    FREQUENCIES,
    WINDOW,
    autocorrelator,
    cepstra_of,
    map_spans,
    power_spectra,
)
from hdm_ppl.system.checks import check_count

type Audio = str | Path | np.ndarray

_QUIETEST = 1e-12  # of power, where full scale is 1; far below the rounding of 16 bits


class Features(NamedTuple):
    times: Float[np.ndarray, " T"]  # in seconds
    values: Float[np.ndarray, "T m"]
    frequencies: Float[np.ndarray, " m"] | None = None  # of a spectrogram, in Hz


def samples_of(audio: Audio, rate: float | None, channel: int | None = None) -> Samples:
    if isinstance(audio, str | Path):
        if rate is not None:
            raise ValueError(f"rate is for samples in an array; the file {audio} has its own")
        return read_audio(audio, channel)
    if rate is None:
        raise ValueError("samples in an array need their rate, in Hz")
    return as_audio(audio, rate, channel)


def label_rate(audio: Audio, rate: float | None) -> float:
    """TIMIT's labels count the recording's own samples."""
    return sampling_rate(audio) if isinstance(audio, str | Path) else rate or RATE


def _anchored(given: Any) -> Any:
    """A worker has a folder of its own. Text may name a file, or be a transcript."""
    is_file = isinstance(given, Path) or (
        isinstance(given, str) and Path(given).suffix and os.path.isfile(given)
    )
    return Path(given).absolute() if is_file else given


def each_recording(
    function: Callable,
    audio: Audio | list[Audio],
    rate: float | None,
    channel: int | None,
    client: Client | None,
    **companions: Any,
) -> Any:
    """Call `function(samples, recording, *companions)` on one recording, or on each of a list.

    For a list, each companion is a list with an entry for each recording, or None.
    """
    if not isinstance(audio, list | tuple):
        return each_recording(
            function, [audio], rate, channel, client, **{name: [one] for name, one in companions.items()}
        )[0]
    columns = [[None] * len(audio) if values is None else values for values in companions.values()]
    for name, values in zip(companions, columns, strict=True):
        if isinstance(values, str | Path) or len(values) != len(audio):
            raise ValueError(f"{name} must be a list with an entry for each of the {len(audio)} recordings")
    jobs = list(zip(audio, *columns, strict=True))

    def call(job: tuple) -> Any:
        return function(samples_of(job[0], rate, channel), *job)

    if client is None:
        return parallel_map(call, jobs, float64=False)
    found = dict(as_finished(call, [tuple(map(_anchored, job)) for job in jobs], client))
    return [found[number] for number in range(len(jobs))]


@partial(compiled, static_argnums=2)
def _power(hops: Any, length: Any, window: int) -> Array:
    return map_spans(partial(power_spectra, window=window), hops, length)


_cepstra = compiled(cepstra_of, static_argnums=1)


def _features(samples: Samples, of_power: Callable[[np.ndarray], Any], window: int = WINDOW) -> Features:
    def analyse(piece: Piece) -> np.ndarray:
        return piece.kept(of_power(np.asarray(_power(piece.hops(samples), piece.length, window), float)))

    frames = count_frames(samples)
    return Features(frame_times(frames), np.concatenate(parallel_map(analyse, pieces(frames))))


def spectrogram(audio: Audio, rate: float | None = None, *, window: float = 0.025) -> Features:
    """Power in dB from 0 to 8 kHz, after pre-emphasis. A `window` near 0.005 s hides the harmonics."""
    if not 0.001 <= window <= FFT_SIZE / RATE:
        raise ValueError(f"window is {window!r}; it must be from 0.001 to {FFT_SIZE / RATE} s")
    found = _features(
        samples_of(audio, rate), lambda power: 10 * np.log10(power + _QUIETEST), round(window * RATE)
    )
    return found._replace(frequencies=FREQUENCIES.copy())


def lpc_cepstra(
    audio: Audio, rate: float | None = None, *, count: int = 15, order: int = 10, ceiling: float = 4000
) -> Features:
    """Cepstra 1 to `count` of an all-pole fit below `ceiling`, as `Cepstra(2 * ceiling)` predicts them."""
    check_count("count", count)
    check_count("order", order)
    if not 100 * order <= ceiling <= RATE / 2:
        raise ValueError(
            f"ceiling is {ceiling!r}; at order {order} it must be from {100 * order} to {RATE // 2} Hz"
        )
    matrix = autocorrelator(ceiling, order)
    return _features(samples_of(audio, rate), lambda power: _cepstra(power @ matrix, count))


def mel_filters(count: int) -> Float[np.ndarray, "bins count"]:
    mels = np.log1p(FREQUENCIES / 700)
    return np.maximum(1 - np.abs(mels[:, None] / mels[-1] * (count + 1) - np.arange(1, count + 1)), 0)


def cosine_transform(filters: int, count: int) -> Float[np.ndarray, "filters count"]:
    cosines = np.cos(np.pi * np.outer(np.arange(filters) + 0.5, np.arange(count)) / filters)
    return cosines / np.linalg.norm(cosines, axis=0)


def mfcc(audio: Audio, rate: float | None = None, *, count: int = 13, filters: int = 26) -> Features:
    """The first `count` orthonormal cosine coefficients of log energies in mel bands up to 8 kHz."""
    check_count("count", count)
    check_count("filters", filters)
    if not count <= filters <= 80:
        raise ValueError(f"filters is {filters}; it must be from count, {count}, to 80")
    bands, transform = mel_filters(filters), cosine_transform(filters, count)
    return _features(samples_of(audio, rate), lambda power: np.log(power @ bands + _QUIETEST) @ transform)
