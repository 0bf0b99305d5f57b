"""A cascade formant synthesiser in SciPy, which shares no code with the package."""

import numpy as np
from scipy import signal

# F1 to F3 of a man, near the means of Peterson and Barney but not on the package's targets.
VOWELS = {
    "iy": (300, 2230, 2950),
    "eh": (560, 1760, 2520),
    "aa": (710, 1160, 2510),
    "er": (470, 1380, 1740),
    "uw": (340, 950, 2300),
}


def voice(formants, pitch, rate=16000, seed=0):
    """`formants` has a row every 10 ms. A pitch of zero whispers."""
    rng, count = np.random.default_rng(seed), round(len(formants) * rate / 100)
    source = rng.standard_normal(count)
    if pitch:
        phase = np.cumsum(pitch * (1 + 0.06 * np.sin(np.arange(count) / rate * 7))) / rate
        harmonics = np.arange(1, int(0.47 * rate / pitch))[:, None]
        source = (np.sin(2 * np.pi * harmonics * phase) / harmonics).sum(0) + 0.002 * source
    step = rate // 1000
    for track in np.transpose(formants):
        if track.max() > 0.48 * rate:
            continue
        hertz, past = (
            np.interp(np.arange(0, count, step) / rate * 100, np.arange(len(track)), track),
            np.zeros(2),
        )
        for start, frequency in zip(range(0, count, step), hertz, strict=True):
            radius = np.exp(-np.pi * (50 + 0.035 * frequency) / rate)
            a = np.array([1, -2 * radius * np.cos(2 * np.pi * frequency / rate), radius**2])
            state = [-a[1] * past[1] - a[2] * past[0], -a[2] * past[1]]
            source[start : start + step] = signal.lfilter(
                [a.sum()], a, source[start : start + step], zi=state
            )[0]
            past = source[start : start + step][-2:]
            past = past if len(past) == 2 else np.zeros(2)
    return 0.5 * source / np.abs(source).max()


def utterance(names=tuple(VOWELS), scale=1.0, pitch=115, rate=16000, seed=0, pause=20, each=24):
    """Vowels that glide into each other between two pauses, their F1 to F4 by frame, and their labels."""
    targets = np.repeat([[*VOWELS[name], 3450, 4400, 5400, 6400, 7400] for name in names], each, 0)
    window = signal.windows.hann(11)
    formants = scale * signal.convolve(
        np.pad(targets, ((5, 5), (0, 0)), "edge"), window[:, None] / window.sum(), "valid"
    )
    samples = np.pad(voice(formants, pitch, rate, seed), pause * rate // 100)
    samples += 1e-4 * np.random.default_rng(seed).standard_normal(len(samples))
    labels = [
        ((pause + each * n) / 100, (pause + each * (n + 1)) / 100, name) for n, name in enumerate(names)
    ]
    return samples, np.pad(formants[:, :4], ((pause, pause), (0, 0)), constant_values=np.nan), labels
