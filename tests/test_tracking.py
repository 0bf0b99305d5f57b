"""The trackers, on synthetic voices with known resonances and on real words."""

from functools import cache

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
import soxr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, signal
from voices import VOWELS, utterance

import hdm_ppl as hdm
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.speech import (
    evaluate,
    formant_model,
    formant_system,
    lee_system,
    measure_vowels,
    predict_formants,
)
from hdm_ppl.speech.model import STATE_TARGETS, STATES, BandEmission
from hdm_ppl.speech.smoothing import smooth_from
from hdm_ppl.speech.snakes import b_spline
from hdm_ppl.speech.trajectories import MODELS, target_intervals
from hdm_ppl.system.emission import Emission
from hdm_ppl.system.observe import read_as
from hdm_ppl.system.padded import Frame

RATE = 16000
utterance = cache(utterance)
MAN, CHILD = utterance(), utterance(scale=1.35, pitch=250)


def error(tracks, formants):
    return np.nanmean(np.abs(tracks.frequencies - formants)[:, :3])


def is_sound(tracks):
    values = tracks.to_frame().to_numpy()
    return (
        np.isfinite(values).all() and (values[:, 1:17] > 0).all() and (np.diff(tracks.frequencies) > 0).all()
    )


@pytest.mark.parametrize(("scale", "pitch"), [(0.93, 80), (1.0, 200), (1.17, 210), (1.2, 120), (1.4, 280)])
def test_it_finds_the_formants_and_the_tract_of_any_talker(scale, pitch):
    samples, formants, _ = utterance(scale=scale, pitch=pitch)
    tracks = hdm.track(samples, RATE)
    assert is_sound(tracks)
    assert error(tracks, formants) < 0.14 * pitch
    assert_allclose(tracks.tract_length, 17.5 / scale, rtol=0.06)


@pytest.mark.parametrize("vowel", VOWELS)
def test_a_held_vowel_is_not_taken_for_noise(vowel):
    samples, formants, _ = utterance((vowel,), 1.17, 210, pause=0, each=60)
    assert error(hdm.track(samples, RATE), formants) < 30


def test_intervals_widen_in_silence_and_without_voice():
    hiss = signal.lfilter([1, -1], 1, 0.05 * np.random.default_rng(0).standard_normal(4000))
    tracks = hdm.track(np.concatenate([MAN[0][:-3200], hiss, MAN[0][3200:]]), RATE)
    silence, vowel, fricative = 5, 55, 152
    widening = tracks.frequency_sd[[silence, fricative]] / tracks.frequency_sd[vowel]
    assert (widening > [4, 4, 4, 1.5]).all()  # a hiss is loudest where F4 lies
    assert tracks.presence[[silence, fricative]].max() < 0.1 < 0.9 < tracks.presence[vowel]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: 1e-6 * x,
        lambda x: (3e4 * x).astype(np.int16),
        lambda x: x + 0.4,
        lambda x: np.column_stack([0 * x, x]),
    ],
    ids=["quiet", "integers", "offset", "one dead channel"],
)
def test_what_should_not_matter(change):
    assert_allclose(
        hdm.track(change(MAN[0]), RATE).frequencies[25:135],
        hdm.track(MAN[0], RATE).frequencies[25:135],
        atol=3,
    )


def test_clipping_noise_and_the_telephone():
    samples, formants, _ = MAN
    noise = np.random.default_rng(0).standard_normal(len(samples)) * samples.std() / 10
    band = signal.sosfilt(signal.butter(4, [300, 3400], "bandpass", fs=RATE, output="sos"), samples)
    for audio, rate in (
        (samples.clip(-0.3, 0.3), RATE),
        (samples + noise, RATE),
        (soxr.resample(band, RATE, 8000), 8000),
    ):
        assert error(hdm.track(audio, rate), formants) < 40


@pytest.mark.parametrize("method", ["hdm", "snakes"])
@pytest.mark.parametrize(
    "samples",
    [np.zeros(32000), np.ones(32000), np.eye(1, 32000, 900)[0]],
    ids=["silence", "constant", "click"],
)
def test_no_speech_gives_the_prior(samples, method):
    tracks = hdm.track(samples, RATE, method=method)
    assert is_sound(tracks)
    assert np.median(tracks.presence) < 0.01
    assert (np.median(tracks.frequency_sd, 0) > 50).all()


def test_a_single_frame():
    assert is_sound(hdm.track(MAN[0][8000:8160], RATE))


def test_a_long_recording_follows_its_talkers():
    turns = [MAN] * 3 + [CHILD] * 3 + [MAN] * 2
    tracks = hdm.track(np.concatenate([turn[0] for turn in turns]), RATE)
    changes = np.flatnonzero(np.diff(tracks.tract_length))
    assert_allclose(changes, [3 * 160, 6 * 160], atol=22)
    assert error(tracks, np.concatenate([turn[1] for turn in turns])) < 16


def test_hum_in_a_long_pause_is_not_speech():
    hum = 3e-4 * signal.sawtooth(2 * np.pi * 100 * np.arange(12 * RATE) / RATE)
    tracks = hdm.track(np.concatenate([MAN[0], hum, MAN[0]]), RATE)
    assert tracks.presence[200:1300].max() < 0.1
    assert np.ptp(tracks.tract_length) == 0


def test_pooling_and_a_given_tract_length():
    words = [utterance((vowel,), 1.35, 250)[0] for vowel in ("iy", "aa", "uw")]
    pooled = hdm.track(words, RATE, pool=True)
    (length,) = np.unique([tracks.tract_length for tracks in pooled])
    assert_allclose(length, 17.5 / 1.35, rtol=0.06)
    assert_allclose(
        hdm.track(words[1], RATE, tract_length=length).frequencies, pooled[1].frequencies, rtol=1e-5
    )


def test_the_residual_learns_a_coloured_channel():
    """A resonant microphone puts a false peak between F2 and F3 of every vowel."""
    samples = np.tile(MAN[0], 3)
    coloured = samples + 0.8 * signal.lfilter(*signal.iirpeak(2000, 5, RATE), samples)
    system, found = formant_system(), []
    for audio in (samples, coloured):
        tracks = hdm.track(audio, RATE, tract_length=17.5)
        assert error(tracks, np.tile(MAN[1], (3, 1))) < 15
        found.append(smoothed(system, tracks, 5).residual)
    assert np.argmax(found[1] - found[0]) == 2000 // (4900 / 24)


_smooth_from = compiled(smooth_from)


def smoothed(system, tracks, rounds):
    data = tracks.sequence.padded(512)
    logs = np.log(np.hstack([tracks.frequencies, tracks.bandwidths]) * tracks.tract_length[:, None] / 17.5)
    guess = np.pad(logs, ((0, 512 - len(logs)), (0, 0)), "edge")
    return _smooth_from(system, data, guess, np.zeros(8), rounds)


def test_the_tracks_are_the_posterior_of_the_declared_program():
    tracks = hdm.track(CHILD[0], RATE)
    mean, variance, residual = map(np.asarray, smoothed(formant_system(), tracks, 60))
    assert_allclose(
        np.exp(mean[20:140, :3]) * 17.5 / tracks.tract_length[0], tracks.frequencies[20:140, :3], rtol=0.03
    )
    declared = []
    numpyro.handlers.substitute(read_as(formant_model, declared.append), {"residual": residual})(
        tracks.sequence
    )
    posterior = hdm.smooth(declared[0].system, tracks.sequence)
    assert_allclose(posterior.mean[:, :4], mean[:160, :4], atol=0.005)
    assert_allclose(np.diagonal(posterior.cov, 0, 1, 2)[:, :4], variance[:160, :4], rtol=0.05)


def test_the_emissions_tangent_against_autodiff(float64):
    rng = np.random.default_rng(0)
    emission, x = BandEmission(rng.normal(size=24)), np.log(STATE_TARGETS[3]) + 0.1 * rng.normal(size=8)
    frame = Frame(rng.normal(size=24), rng.random(24) < 0.8, rng.random(24))
    found = jax.jit(emission.tangent)(x, frame)
    value, gradient = jax.jit(jax.value_and_grad(lambda x: Emission.log_density(emission, x, frame)))(x)
    slopes = np.asarray(jax.jit(jax.jacfwd(emission.mean))(x, frame))[frame.seen]
    for ours, theirs in zip(found[1:], (value, gradient, slopes.T @ slopes), strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def test_labels_carry_the_tracks_where_nothing_is_heard():
    samples, formants, labels = MAN
    samples = np.where((np.arange(len(samples)) // 160 - 68) // 24 == 0, 0, samples)  # the third vowel
    alone, labelled = (hdm.track(samples, RATE, labels=given) for given in (None, labels))
    assert (
        abs(labelled.frequencies - formants)[84, :2] < abs(alone.frequencies - formants)[84, :2] / 2
    ).all()
    wrong = [(start, end, "iy") for start, end, _ in labels]
    assert error(hdm.track(MAN[0], RATE, labels=wrong), formants) < 15


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": [(0, 9, "aa")]}, "labels run to 9 s, but the audio ends at 1.6"),
        ({"labels": [(0, 1, "hello")]}, "'hello', are not ARPAbet or IPA"),
        ({"labels": []}, "no labels"),
        ({"method": "burg"}, "one of hdm, snakes, lee"),
        ({"tract_length": 0.17}, "from 11 to 22 cm"),
        ({"method": "lee", "pool": True}, "fixed settings"),
    ],
)
def test_bad_options(options, cause, no_compiling):
    with pytest.raises(ValueError, match=cause):
        hdm.track(MAN[0], RATE, **options)


def test_snakes():
    assert_allclose(
        b_spline(u := np.linspace(-2, 2, 41)), interpolate.BSpline.basis_element(range(-2, 3))(u), atol=1e-12
    )
    for (samples, formants, _), pitch in ((MAN, 115), (CHILD, 250)):
        tracks = hdm.track(samples, RATE, method="snakes")
        assert is_sound(tracks)
        assert error(tracks, formants) < pitch / 4  # ridges lean towards harmonics
    assert_array_equal(tracks.frequencies, hdm.track(samples, RATE, method="snakes").frequencies)


def test_lees_preset_is_his_and_suits_only_men():
    dynamics = lee_system(np.ones(15)).dynamics
    assert_allclose(np.diag(dynamics.matrix), [0.95] * 4 + [0.1] * 4)
    assert_allclose(dynamics.targets / 1e3, [0.5, 1.5, 2.5, 3.5, 0.2, 0.3, 0.3, 0.3])
    assert_allclose(np.diag(dynamics.cov) / 1e6, [0.04] * 4 + [0.01] * 4)
    man, child = (hdm.track(voice[0], RATE, method="lee") for voice in (MAN, CHILD))
    assert np.nanmedian(abs(man.frequencies - MAN[1])) < 40
    assert error(child, CHILD[1]) > 200


def test_the_rules_for_targets():
    labels = ["h#", "b", "iy", "b", "aa", "k", "hh", "ae", "g", "ey", "m", "ay", "sp", "ih", "xx", "ng"]
    targets = target_intervals([hdm.speech.Interval(n, n + 1, label) for n, label in enumerate(labels)])
    assert (
        " ".join(one.label for one in targets) == "rest b_f iy b aa k_f ae ae g_f eh iy m aa iy ih ih rest ng"
    )
    assert targets[12][:2] == (11, 11.5)


@pytest.mark.parametrize("model", MODELS)
def test_predicted_trajectories_follow_lees_equations(model):
    order, rate, exponent = MODELS[model]
    edges, targets = [0, 10, 30, 44], [STATE_TARGETS[STATES[name], 1] for name in ("aa", "iy", "uw", "uw")]
    path = [targets[0]] * 2
    for frame in range(1, 44):
        phone = np.searchsorted(edges if exponent else [0, 5, 20, 44], frame, "right") - 1
        target = targets[phone]
        if exponent:
            share = (frame + 1 - edges[phone]) / (edges[phone + 1] - edges[phone])
            target += share**exponent * (targets[phone + 1] - target)
        moved = rate * path[-1] if order == 1 else 2 * rate * path[-1] - rate**2 * path[-2]
        path.append(moved + (1 - rate) ** order * target)
    tracks = predict_formants([(0, 0.1, "aa"), (0.1, 0.3, "iy"), (0.3, 0.44, "uw")], model, tract_length=14)
    assert_allclose(tracks.frequencies[:, 1], 1.25 * np.array(path[1:]), rtol=1e-4)


def test_measuring_and_scoring():
    tracks = hdm.track(MAN[0], RATE)
    table = measure_vowels(tracks, [(0, 0.2, "s"), (0.2, 0.44, "IY1")], [0.25, 0.5])
    assert_allclose(
        table[["time", "F2"]], [[0.26, tracks.frequencies[26, 1]], [0.32, tracks.frequencies[32, 1]]]
    )
    reference = pd.DataFrame(
        {"time": [0.3, 0.4, 0.5], "F1": tracks.frequencies[[30, 40, 50], 0] + [3, np.nan, -400]}
    )
    assert_allclose(
        evaluate(tracks, reference).loc["F1"], [2, 0, 201.5, np.hypot(3, 400) / 2**0.5, 198.5, 0.5]
    )
    with pytest.raises(ValueError, match="the reference has the time 300 s"):
        evaluate(tracks, reference.assign(time=[300, 400, 500]))


def test_hillenbrands_held_out_talkers(data_folder):
    """The limits are half of Praat's error over all the words, and Praat's own in each group."""
    table = pd.read_csv(data_folder / "hillenbrand/formants.csv")
    words = {name: rows for name, rows in table.groupby("file") if int(name[1:3]) % 4 == 3}
    tracks = dict(
        zip(words, hdm.track([data_folder / f"hillenbrand/audio/{name}.flac" for name in words]), strict=True)
    )
    for groups, limit in {"mwbg": 33, "m": 38, "w": 67, "b": 73, "g": 108}.items():
        names = [name for name in words if name[0] in groups]
        scores = evaluate([tracks[name] for name in names], [words[name] for name in names]).loc["F1-F3"]
        assert scores["mean_absolute_error"] < limit
        assert 0.85 < scores["coverage_90"] < 0.95
