"""Recordings with reference formants: real words, synthetic sentences, and degraded copies of both."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile
import soxr
from parselmouth.praat import call
from scipy import ndimage, signal

from hdm_ppl.speech.targets import TARGETS

DATA = Path(os.environ.get("HDM_DATA", "../shared/data"))
RATE = 16000
# Each group's resonances relative to a man's, and its pitch in Hz.
VOICES = {"men": (1.0, 115), "women": (1.16, 210), "boys": (1.24, 235), "girls": (1.29, 240)}
VOWELS = ["aa", "ae", "ah", "ao", "ax", "eh", "er", "ih", "iy", "uh", "uw"]
# Levels of voicing and of frication, in dB.
CONSONANTS = {
    **dict.fromkeys(["l", "r", "w", "y"], (86, 0)),
    **dict.fromkeys(["m", "n"], (80, 0)),
    **dict.fromkeys(["b", "d", "g"], (62, 0)),
    **dict.fromkeys(["v", "z"], (72, 45)),
    **dict.fromkeys(["s", "sh", "f"], (0, 55)),
    **dict.fromkeys(["p", "t", "k"], (0, 0)),
}


class Recording(NamedTuple):
    group: str
    talker: str
    samples: np.ndarray
    rate: int
    times: np.ndarray
    formants: np.ndarray  # F1 to F3 at those times
    phones: list[tuple[float, float, str]] | None = None


def words(held_out: bool) -> list[Recording]:
    """Settings were chosen on talkers 1, 5, 9, ... of each group; 3, 7, 11, ... are held out."""
    found, groups = [], {group[0]: group for group in VOICES}
    for name, rows in pd.read_csv(DATA / "hillenbrand/formants.csv").groupby("file"):
        if (int(name[1:3]) % 4 == 3) == held_out:
            audio = soundfile.read(DATA / f"hillenbrand/audio/{name}.flac")
            reference = rows["time"].to_numpy(), rows[["F1", "F2", "F3"]].to_numpy()
            found.append(Recording(groups[name[0]], name[:3], *audio, *reference))
    return found


def sentence(seed: int) -> Recording:
    """Ten syllables from Praat's Klatt synthesiser, scored in its vowels, liquids and glides.

    Every talker and token departs from the phone targets at random, and moves between them
    by a rule that the tracker does not have.
    """
    rng = np.random.default_rng(seed)
    group = list(VOICES)[seed % len(VOICES)]
    scale, pitch = VOICES[group] * rng.lognormal(0, [0.04, 0.13])
    if seed % 5 == 0:  # a pitch that says nothing about the talker's size
        pitch = np.exp(rng.uniform(np.log(85), np.log(280)))
    names = [str(rng.choice(kind)) for _ in range(10) for kind in (list(CONSONANTS), VOWELS)]
    edges = 0.15 + np.cumsum([0, *(rng.uniform(0.06, 0.2 if name in VOWELS else 0.1) for name in names)])
    times = np.arange(0, edges[-1] + 0.15, 0.005)
    phone = (np.searchsorted(edges, times) - 1).clip(0, len(names) - 1)
    higher = np.arange(3450, 7600 / scale, 1000)
    aims = np.array([[*TARGETS[name][:3], *higher] for name in names])
    aims *= rng.lognormal(0, 0.04, aims.shape[1]) * rng.lognormal(0, 0.04, aims.shape)
    for column in range(1, aims.shape[1]):
        aims[:, column] = np.maximum(aims[:, column], aims[:, column - 1] + 220)
    formants = scale * ndimage.gaussian_filter1d(aims[phone], 4, axis=0)
    bandwidths = scale * np.array([[*TARGETS[name][3:], *(0.07 * higher)] for name in names])[phone]
    spoken = (times > edges[0]) & (times < edges[-1])
    voicing, frication = (np.array([CONSONANTS.get(name, (90.0, 0)) for name in names])[phone].T) * spoken
    melody = pitch * np.exp(0.12 * np.sin(5 * times + rng.uniform(0, 7)) - 0.05 * (times - 1))

    grid = call("Create KlattGrid", "sentence", 0, times[-1], aims.shape[1], 0, 0, 1, 0, 0, 0)
    call(grid, "Add frication formant frequency point", 1, 0, 5000)
    call(grid, "Add frication formant bandwidth point", 1, 0, 2000)
    call(grid, "Add frication formant amplitude point", 1, 0, 0)
    call(grid, "Add open phase point", 0, rng.uniform(0.4, 0.8))
    call(grid, "Add breathiness amplitude point", 0, rng.uniform(10, 40))
    for frame, time in enumerate(times):
        call(grid, "Add pitch point", time, melody[frame])
        call(grid, "Add voicing amplitude point", time, voicing[frame])
        call(grid, "Add frication amplitude point", time, frication[frame])
        for number, (frequency, bandwidth) in enumerate(zip(formants[frame], bandwidths[frame], strict=True)):
            call(grid, "Add oral formant frequency point", number + 1, time, min(frequency, 7800))
            call(grid, "Add oral formant bandwidth point", number + 1, time, bandwidth)
    sound = call(
        grid, "To Sound (special)", 0, 0, RATE, *["yes"] * 6, "Powers in tiers",
        "yes", "yes", "yes", "Cascade", 1, aims.shape[1], *[0] * 12, 1, 1, "yes",
    )  # fmt: skip
    samples = 0.5 * sound.values[0] + 1e-4 * rng.standard_normal(sound.n_samples)
    scored = ndimage.minimum_filter1d(voicing, 3) >= 86
    phones = list(zip(edges[:-1], edges[1:], names, strict=True))
    return Recording(group, str(seed), samples, RATE, times[scored], formants[scored, :3], phones)


def sentences(held_out: bool) -> list[Recording]:
    return [sentence(seed) for seed in (range(1000, 1080) if held_out else range(40))]


def in_noise(recording: Recording, seed: int) -> Recording:
    """White noise 10 dB below the recording's mean power."""
    noise = np.random.default_rng(seed).standard_normal(len(recording.samples))
    return recording._replace(samples=recording.samples + noise * recording.samples.std() * 10**-0.5)


def by_telephone(recording: Recording, _: int) -> Recording:
    """300 to 3,400 Hz, at 8 kHz."""
    band = signal.butter(4, [300, 3400], "bandpass", fs=recording.rate, output="sos")
    samples = soxr.resample(signal.sosfiltfilt(band, recording.samples), recording.rate, 8000)
    return recording._replace(samples=samples, rate=8000)


CONDITIONS = {"clean": lambda recording, _: recording, "noise": in_noise, "telephone": by_telephone}
