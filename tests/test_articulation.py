"""Articulatory data. One sentence is real; the rest is simulated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from hdm_ppl import speech
from hdm_ppl.speech.articulation.positions import CHANNELS

PHONES = "aa", "iy", "m", "s"
TARGETS = np.array([[3.0, -4], [-3, 4], [4, 3], [-4, -2]])


def simulate(seed, lead=3):
    """Two articulators, and labels that come `lead` frames after their switches."""
    rng = np.random.default_rng(seed)
    order, lengths = np.cumsum(rng.integers(1, 4, 12)) % 4, rng.integers(8, 16, 12)
    x = [TARGETS[order[0]]]
    for state in order.repeat(lengths)[1:]:
        x.append(0.8 * x[-1] + 0.2 * TARGETS[state] + 0.1 * rng.normal(size=2))
    edges = np.concatenate([[0], lengths.cumsum()[:-1] + lead - 0.5, [len(x)]]) / 100
    labels = [(start, end, PHONES[state]) for start, end, state in zip(edges, edges[1:], order, strict=False)]
    fine = np.arange(5 * len(x) - 2) / 500  # each frame's value is held for its 10 ms
    return speech.Parameters(fine, np.repeat(x, 5, 0)[2:], ("a", "b")), np.array(x), labels


def sound(x, seed):
    clean = np.column_stack(
        [np.tanh(x[:, 0] / 2) + 0.1 * x[:, 0], 0.3 * x[:, 1] + np.cos(x[:, 0]), np.cos(x[:, 1])]
    )
    return clean + 0.05 * np.random.default_rng(seed).normal(size=clean.shape)


def test_microbeam_pellets_lost_and_relative_to_the_jaw(tmp_path):
    rows = np.column_stack([6866 * np.arange(1, 31), np.tile(1000 * np.arange(16), (30, 1))])
    rows[10:13, 5:7] = 1_000_000
    np.savetxt(path := tmp_path / "tp001.txy", rows, "%d", "\t", "\r\n")
    found = speech.jaw_relative(speech.read_articulation(path))
    assert found.channels == CHANNELS
    assert_allclose(found.times[:2], [0.006866, 0.013732])
    assert_allclose(found.values[0], [12, 13, 0, 1, -10, -10, -8, -8, -2, -2])
    lost = np.isnan(speech.on_frames(found, 24))
    assert np.flatnonzero(lost[:, 0]).tolist() == [0, 22, 23]
    assert np.flatnonzero(lost[:, 6] & ~lost[:, 0]).tolist() == [7, 8, 9, 10]
    np.savetxt(path, rows[:, :-1], "%d", "\t")
    with pytest.raises(ValueError, match="16 columns"):
        speech.read_articulation(path)


def test_tables_and_est_tracks_give_the_same_positions(tmp_path):
    texts = {
        "named.csv": "time;tt_x;tt_y\n0;1,5;2\n0,005;;\n0,01;3;4\n",
        "bare.txt": "0\t1.5 2\n0.005\tNaN NaN\n0.01\t3 4\n",
        "est.ema": "EST_File Track\nDataType ascii\nNumFrames 3\nNumChannels 2\nBreaksPresent true\n"
        "EST_Header_End\n0 1 1.5 2\n0.005 0 9 9\n0.01 1 3 4\n",
        "timeless.txt": "1.5 2\nNaN NaN\n3 4\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
        found = speech.read_articulation(tmp_path / name, ["x", "y"], 200 if name == "timeless.txt" else None)
        assert_allclose(np.column_stack(found[:2]), [[0, 1.5, 2], [0.005, np.nan, np.nan], [0.01, 3, 4]])
    with pytest.raises(ValueError, match="give the rate"):
        speech.read_articulation(tmp_path / "timeless.txt")
    with pytest.raises(ValueError, match="no channel jaw_x"):
        speech.jaw_relative(found)
    features = speech.source_features([(0, 0.02, "s"), (0.02, 0.04, "m"), (0.04, 0.05, "aa")], 6, 1)
    assert features.T.tolist() == [[0, 0, 1, 1, 1, 0], [0, 0, 1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("kind", "options"),
    [("radial", {}), ("radial", {"members": 3}), ("perceptron", {"members": 2, "ensemble": "boosting"})],
)
def test_networks_learn_what_a_line_cannot(kind, options):
    x, new = np.random.default_rng(0).uniform(-4, 4, (2, 600, 2))
    y, truth = sound(x, 0), sound(new, 1)
    x[5, 0] = np.nan
    line, network = (
        speech.fit_mapping(x + 50, y, "linear"),
        speech.fit_mapping(x + 50, y, kind, units=30, **options),
    )
    design = np.column_stack([np.delete(x, 5, 0), np.ones(599)])
    assert_allclose(
        line(new + 50),
        np.column_stack([new, np.ones(600)]) @ np.linalg.lstsq(design, np.delete(y, 5, 0))[0],
        atol=1e-6,
    )
    assert_allclose(network.r_values(new + 50, truth), stats.pearsonr(network(new + 50), truth).statistic)
    assert line.r_values(new + 50, truth)[2] < 0.2
    assert network.r_values(new + 50, truth).min() > 0.97


def test_dynamics_leads_and_inversion():
    recordings, xs, labels = zip(*map(simulate, range(7)), strict=True)
    recordings[0].values[100:140, 0] = np.nan
    fit = speech.fit_articulators(list(recordings[:6]), labels[:6])
    assert fit.phones == PHONES
    assert np.mean(np.isclose(np.concatenate(fit.leads), 0.03)) > 0.85
    assert_allclose(fit.dynamics.targets, TARGETS, atol=0.4)
    assert np.std(fit.fitted[1] - xs[1]) < 0.3
    assert [one.label for one in fit.labels[1]] == [label for *_, label in labels[1]]
    mapping = speech.fit_mapping(list(xs[:6]), [sound(x, seed) for seed, x in enumerate(xs[:6])], units=30)
    found = fit.invert(mapping, sound(xs[6], 6), labels[6])
    assert np.median(np.abs(found.mean - xs[6])) < 0.15


def test_the_real_sentence(data_folder):
    recording = speech.read_articulation(data_folder / "mocha" / "fsew0_001.ema")
    means = dict(zip(recording.channels, recording.values.mean(0), strict=True))
    assert means["ul_x"] < means["tt_x"] < means["tb_x"] < means["td_x"] < means["v_x"] < 70
    assert means["ll_y"] < means["ul_y"] < means["bn_y"]
    fits = [
        speech.fit_articulators(
            speech.jaw_relative(recording), data_folder / "mocha" / "fsew0_001.lab", ahead=ahead
        )
        for ahead in (True, False)
    ]
    errors = [np.std(fit.fitted[0] - fit.positions[0]) for fit in fits]
    assert errors[0] < errors[1] < fits[0].positions[0].std(0).mean()
    assert fits[0].leads[0].min() >= 0
