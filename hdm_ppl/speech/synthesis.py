"""`synthesize`: from phones and their durations to trajectories, cepstra and a waveform (Lee 4.4)."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Complex, Float

from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.io.audio import RATE, Samples, write_audio
from hdm_ppl.io.intervals import Interval, as_tier
from hdm_ppl.speech.grid import HOP, interval_numbers
from hdm_ppl.speech.model import TRACT_CM
from hdm_ppl.speech.phones import ASPIRATE, NASALS, VOICELESS, VOWELS, as_intervals, is_silence, phone_of
from hdm_ppl.speech.tracks import Tracks
from hdm_ppl.speech.tract import checked_scale
from hdm_ppl.speech.trajectories import predict_formants
from hdm_ppl.system.checks import check_count
from hdm_ppl.system.resonances import Cepstra

MOST_MINUTES = 30

_LONGEST_PHONE = 10  # seconds
_RATE_OF_APPROACH = 0.55  # quicker than read speech, in which vowels fall short of their targets
_CEILING = 4000  # of the cepstra, for a man
_HIGHER = np.array([4500.0, 5500, 6500, 7500])  # a man's resonances above F4, which do not move
_FFT_SIZE, _FRAMES_AT_ONCE = 1024, 512
_HERTZ = np.fft.rfftfreq(_FFT_SIZE, 1 / RATE)
_ROOM = 1e-3  # noise, beside a vowel's 1


class _Sources(NamedTuple):
    """Amplitudes, and the band of the friction in Hz."""

    voice: float = 0
    murmur: float = 0  # the voice, heard through the nose or the cheeks
    breath: float = 0
    friction: float = 0
    center: float = 4000
    width: float = 4000


# The noise at each place of articulation: its amplitude, centre and width.
_NOISES = {
    phone: noise
    for phones, noise in {
        "f v": (0.04, 4500, 4000),
        "th dh": (0.035, 6000, 3000),
        "s z": (0.3, 6000, 1200),
        "sh zh ch jh": (0.35, 3300, 1100),
        "p b": (0.12, 700, 1200),
        "t d": (0.22, 4300, 1300),
        "k g": (0.22, 2000, 500),
    }.items()
    for phone in phones.split()
}
_CLOSURES = {"p": 0.55, "t": 0.5, "k": 0.5, "b": 0.75, "d": 0.75, "g": 0.7, "ch": 0.4, "jh": 0.4}
_BURST = 0.25  # like the closures, a share of the phone
_GLIDES = frozenset({"l", "el", "r", "w", "y"})


def _sources(phone: str | None, progress: float) -> _Sources:
    if phone not in _NOISES:
        voice = 1.0 if phone in VOWELS else 0.6 if phone in _GLIDES else 0.08 * (phone in NASALS)
        return _Sources(voice, 0.5 * (phone in NASALS), 0.12 * (phone == ASPIRATE))
    voiced, release, (level, center, width) = phone not in VOICELESS, _CLOSURES.get(phone, 0), _NOISES[phone]
    if progress < release:
        return _Sources(murmur=0.1 * voiced)
    if release and phone not in ("ch", "jh") and progress > release + _BURST:
        return _Sources(voice=0.5 * voiced, breath=0.12 * (not voiced))
    return _Sources(0.08 * voiced, 0.2 * voiced, 0, level * (0.6 if voiced else 1), center, width)


def _resonator(frequency: Any, bandwidth: Any) -> Complex[np.ndarray, "*T bins"]:
    pole, delay = (
        np.exp(np.pi * (2j * frequency - bandwidth) / RATE)[..., None],
        np.exp(-2j * np.pi * _HERTZ / RATE),
    )
    return np.abs(1 - pole) ** 2 / ((1 - pole * delay) * (1 - pole.conj() * delay))


def _unit(response: np.ndarray) -> np.ndarray:
    return response / np.sqrt((np.abs(response) ** 2).mean(-1, keepdims=True))


def _pulses(count: int, pitch: float) -> Samples:
    """Of unit power and with a flat spectrum. The pitch falls by a fifth over the whole."""
    hertz = pitch * np.linspace(1.1, 0.9, count)
    phase, harmonics = np.pi * (np.cumsum(hertz / RATE) % 1) + 1e-9, int(RATE / 2 / hertz.max())
    return (np.sin((2 * harmonics + 1) * phase) / np.sin(phase) - 1) / np.sqrt(2 * harmonics)


def _waveform(tracks: Tracks, sources: _Sources, scale: float, pitch: float, seed: int) -> Samples:
    """Each frame filters 20 ms of pulses and of noise, and the results are added where they overlap."""
    count, random = (len(tracks) + 1) * HOP, np.random.default_rng(seed)
    noise = random.standard_normal(count, np.float32)
    excitations = [
        np.lib.stride_tricks.sliding_window_view(one, 2 * HOP)[::HOP]
        for one in (_pulses(count, pitch) if pitch else random.standard_normal(count), noise)
    ]
    higher = np.prod([_resonator(hertz, 0.08 * hertz) for hertz in scale * _HIGHER if hertz < RATE / 2], 0)
    glottis, muffled = (
        1 / (1 + 1j * _HERTZ / 200),
        _unit(_resonator(np.array(250 * scale), 150) / (1 + _HERTZ / 900)),
    )
    samples, window = np.zeros(count + _FFT_SIZE), np.hanning(2 * HOP + 1)[:-1]
    for start in range(0, len(tracks), _FRAMES_AT_ONCE):
        at = slice(start, start + _FRAMES_AT_ONCE)
        voice, murmur, breath, friction, center, width = (np.asarray(values)[at, None] for values in sources)
        tract = higher * _resonator(tracks.frequencies[at], tracks.bandwidths[at]).prod(1)
        band = _unit(1 / (1 + ((_HERTZ - scale**0.5 * center) / width) ** 4))
        filters = (
            voice * _unit(tract * glottis) + murmur * muffled,
            breath * _unit(tract / (1 + _HERTZ / 1000)) + friction * band + _ROOM,
        )
        spectra = np.add.reduce(
            [
                one * np.fft.rfft(window * source[at], _FFT_SIZE)
                for one, source in zip(filters, excitations, strict=True)
            ]
        )
        for frame, piece in enumerate(np.fft.irfft(spectra), start):
            samples[frame * HOP :][:_FFT_SIZE] += piece
    samples = samples[HOP:count]
    return (0.5 * samples / max(np.abs(samples).max(), 1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Synthesis:
    labels: list[Interval]
    tracks: Tracks
    cepstra: Float[np.ndarray, "T 15"]  # of the tracks, for a band of 4 kHz times the talker's scale
    samples: Samples
    rate: int = RATE

    def save(self, path: str | Path) -> None:
        """The waveform, in the format that the suffix names."""
        write_audio(path, self.samples)

    def save_cepstra(self, path: str | Path) -> None:
        self.tracks.save_columns(path, "c", self.cepstra)


_cepstra_of: Any = compiled(jax.vmap(Cepstra(2 * _CEILING)))


def _timed(phones: Any) -> list[Interval]:
    if isinstance(phones, str | Path):
        return as_intervals(phones)
    phones = list(phones)
    if not all(len(one) == 2 for one in phones):
        return as_tier(phones)
    if wrong := [one for one in phones if not 0 < one[1] < np.inf]:
        raise ValueError(
            f"the phone {wrong[0][0]!r} needs a positive duration in seconds, not {wrong[0][1]!r}"
        )
    edges = pairwise(round(time, 9) for time in accumulate((seconds for _, seconds in phones), initial=0.0))
    return [Interval(*span, label) for span, (label, _) in zip(edges, phones, strict=True)]


def check_voice(pitch: float, tract_length: float, seed: int) -> None:
    checked_scale(tract_length)
    check_count("seed", seed, 0)
    if pitch != 0 and not 50 <= pitch <= 600:
        raise ValueError(f"pitch is {pitch!r}; it must be from 50 to 600 Hz, or 0 for a whisper")


def synthesize(
    phones: Any, *, pitch: float = 110, tract_length: float = TRACT_CM, seed: int = 0
) -> Synthesis:
    """Speak phones in a plain formant voice.

    Args:
        phones: (phone, seconds) for each, (start, end, phone) for each, or a label file.
        pitch: in Hz; 0 whispers.
        tract_length: in cm. The default is a man's.
        seed: for the noise.
    """
    check_voice(pitch, tract_length, seed)
    tier, scale = _timed(phones), checked_scale(tract_length)
    if unknown := sorted({one.label for one in tier if phone_of(one.label) is None}):
        raise ValueError(f"these labels are not ARPAbet or IPA phones of English: {' '.join(unknown)}")
    if tier and tier[-1].end > 60 * MOST_MINUTES:
        raise ValueError(f"the phones last {tier[-1].end:g} s; the limit is {MOST_MINUTES} minutes")
    if slow := [one for one in tier if one.end - one.start > _LONGEST_PHONE and not is_silence(one.label)]:
        raise ValueError(
            f"the phone {slow[0].label!r} lasts over {_LONGEST_PHONE} s; are its times in seconds?"
        )
    tracks = predict_formants(tier, "D", tract_length=tract_length, rate=_RATE_OF_APPROACH)
    rows = [
        _sources(phone_of(one.label), (time - one.start) / (one.end - one.start))
        if number >= 0
        else _Sources()
        for time, number in zip(tracks.times, interval_numbers(tier, tracks.times), strict=True)
        for one in [tier[number]]
    ]
    hertz = np.hstack([tracks.frequencies, tracks.bandwidths]) / scale
    cepstra = np.asarray(_cepstra_of(np.resize(hertz, (bucket(len(hertz)), 8))), float)[: len(hertz)]
    samples = _waveform(tracks, _Sources(*np.transpose(rows)), scale, pitch, seed)
    return Synthesis(tier, tracks, cepstra, samples[: round(tier[-1].end * RATE)])
