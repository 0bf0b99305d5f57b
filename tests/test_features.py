"""The front end, against SciPy."""

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy import fft, linalg, signal
from voices import utterance

import hdm_ppl as hdm
from hdm_ppl.speech import lpc_cepstra, mfcc, read_audio, spectrogram

SAMPLES = np.random.default_rng(0).standard_normal(16000).astype(np.float32)
SAMPLES = signal.lfilter([0.01], [1, -1.2, 0.8], SAMPLES)
SAMPLES -= SAMPLES.mean()


def windowed(samples, frame):
    emphasised = signal.lfilter([1, -0.97], 1, samples)
    return emphasised[160 * frame - 200 : 160 * frame + 200] * signal.windows.hamming(400)


def test_one_second_has_one_grid():
    for times in (
        *(one(SAMPLES, 16000).times for one in (spectrogram, lpc_cepstra, mfcc)),
        hdm.track(SAMPLES, 16000).times,
    ):
        assert_allclose(times, np.arange(100) / 100)


def test_a_click_is_loudest_at_its_own_time_across_pieces():
    samples = np.zeros(12 * 16000)
    samples[160 * (frames := np.array([0, 399, 404, 800, 1199]))] = 1
    level = spectrogram(samples, 16000, window=0.025).values.mean(1)
    assert sorted(level.argsort()[-5:]) == list(frames)


def test_spectrogram_and_mfcc():
    power = np.abs(fft.rfft(windowed(SAMPLES, 40), 512)) ** 2
    found = spectrogram(SAMPLES, 16000)
    assert_allclose(found.values[40], 10 * np.log10(power), atol=0.01)
    mels = 2595 * np.log10(1 + found.frequencies / 700)
    edges = np.linspace(0, mels[-1], 28)
    energies = [power @ np.interp(mels, edges[band : band + 3], [0, 1, 0]) for band in range(26)]
    assert_allclose(mfcc(SAMPLES, 16000).values[40], fft.dct(np.log(energies), norm="ortho")[:13], atol=1e-3)


def test_lpc_cepstra_are_those_of_the_poles():
    frame = windowed(SAMPLES, 40)
    lags = np.correlate(frame, frame, "full")[399:410] * np.r_[1.0001, np.ones(10)]
    poles = np.roots([1, *-linalg.solve_toeplitz(lags[:-1], lags[1:])])
    expected = [(poles**order).sum().real / order for order in range(1, 16)]
    assert_allclose(lpc_cepstra(SAMPLES, 16000, ceiling=8000).values[40], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 96000, "PCM_24"),
        ("a.WAV", 44100, "FLOAT"),
        ("a.flac", 22050, "PCM_16"),
        ("a.sph", 8000, "PCM_16"),
    ],
)
def test_rates_and_formats(name, rate, subtype, tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 700 * np.arange(7 * rate) / rate)

    soundfile.write(tmp_path / name, tone(rate), rate, subtype, format="NIST" if name == "a.sph" else None)
    assert_allclose(read_audio(tmp_path / name)[200:-200], tone(16000)[200:-200], atol=1e-3)


def test_channels_do_not_cancel(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.column_stack([SAMPLES, -SAMPLES]), 16000, "FLOAT")
    assert_allclose(read_audio(tmp_path / "a.wav"), SAMPLES, atol=1e-7)
    assert_allclose(read_audio(tmp_path / "a.wav", channel=2), -SAMPLES, atol=1e-7)
    with pytest.raises(ValueError, match="no channel 3"):
        read_audio(tmp_path / "a.wav", channel=3)


def test_cut_off_files(tmp_path):
    samples = utterance()[0]
    for name in ("a.wav", "a.flac"):
        soundfile.write(path := tmp_path / name, samples, 16000)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    kept = read_audio(tmp_path / "a.wav")
    assert len(kept) > 0.49 * len(samples)
    assert_allclose(kept, samples[: len(kept)], atol=1e-4)
    with pytest.raises(ValueError, match=r"a\.flac: it is damaged, cut off"):
        read_audio(tmp_path / "a.flac")


@pytest.mark.parametrize(
    ("audio", "rate", "cause"),
    [
        (np.zeros(100), 16000, "less than one frame"),
        (np.zeros(0), 44100, "less than one frame"),
        (np.r_[SAMPLES, np.nan], 16000, "NaN or infinite"),
        (np.zeros((2, 16000)), 16000, "samples by channels"),
        (SAMPLES, None, "need their rate"),
        (SAMPLES, 16, "sampling rate is 16 Hz"),
        (np.broadcast_to(np.float32(0), 7 * 3600 * 8000), 8000, "7.0 hours"),
    ],
)
def test_bad_audio(audio, rate, cause, no_compiling):
    with pytest.raises(ValueError, match=cause):
        hdm.track(audio, rate)
