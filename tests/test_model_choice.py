"""One-step scores, cross-validation and simulation-based calibration."""

import arviz
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy.stats import norm
from walks import system

import hdm_ppl as hdm
from hdm_ppl.methods import GibbsFit


def test_one_step_predictions_agree_with_dense_algebra():
    model = ref.random_model(2, K=1)
    y, path, _ = ref.draw(model, 9)
    y[3, 1] = y[5] = np.nan
    found = hdm.one_step_ahead(ref.as_system(model), y)
    for frame in range(len(y)):
        assert_allclose(
            found.log_density[: frame + 1].sum(),
            ref.dense_posterior(model, y[: frame + 1], path[: frame + 1])[0],
        )
        _, mean, cov = ref.dense_posterior(model, np.vstack([y[:frame], np.nan * y[0]]), path[: frame + 1])
        assert_allclose(found.mean[frame], model.C[0] @ mean[-1] + model.c[0])
        assert_allclose(found.sd[frame] ** 2, np.diag(model.C[0] @ cov[-2:, -2:] @ model.C[0].T + model.R[0]))
    assert (np.isnan(found.innovations) == np.isnan(y)).all()


def test_under_a_nonlinear_emission_later_frames_change_nothing():
    parts = system()
    counts = hdm.System(
        parts.chain, parts.dynamics, hdm.PoissonEmission(0.7 * np.eye(2), np.ones(2)), parts.start
    )
    y = hdm.simulate(counts, 40).y
    whole, changed = hdm.one_step_ahead(counts, [y, np.vstack([y[:20], y[:20] + 9])])
    assert_allclose(whole.log_density[:20], changed.log_density[:20], atol=1e-3)


def level(y, prior=1.0, noise=1.0):
    mean = numpyro.sample("mean", dist.Normal(0, prior).expand([1]).to_event(1))
    emission = hdm.LinearEmission(None, mean, noise**2 * np.eye(1))
    hdm.observe("it", hdm.System(hdm.MarkovChain([1.0], [[1.0]]), None, emission, None), y)


def test_held_out_scores_use_only_the_other_sequences_or_the_past():
    ys = [np.random.default_rng(seed).normal(seed, size=(40, 1)) for seed in range(3)]
    expected = [norm(sum(map(np.sum, ys[:n] + ys[n + 1 :])) / 81).logpdf(y).sum() for n, y in enumerate(ys)]
    assert_allclose((by_sequence := hdm.cross_validate(level, ys)).elpd_i, expected, rtol=1e-6)
    y = np.vstack(ys)
    expected = sum(norm(y[:cut].sum() / (cut + 1)).logpdf(y[cut : cut + 30]).sum() for cut in (60, 90))
    assert_allclose(hdm.cross_validate(level, y, folds=2).elpd, expected, rtol=1e-6)
    other = hdm.cross_validate(lambda y: level(y, noise=3.0), [y for y in ys])
    assert arviz.compare({"a": by_sequence, "b": other}, method="BB-pseudo-BMA").shape[0] == 2
    with pytest.raises(ValueError, match="needs 40 frames"):
        hdm.cross_validate(level, y[:30])
    with pytest.raises(ValueError, match="different data"):
        hdm.compare_models({"a": level, "b": lambda y: level(2 * y)}, y)


@pytest.mark.filterwarnings("ignore:Dataset.to_array")
def test_the_size_that_made_the_data_is_chosen():
    rng = np.random.default_rng(0)
    ys = [
        3.0 * np.repeat(rng.integers(2, size=10), 20)[:, None] + rng.normal(size=(200, 1)) for _ in range(4)
    ]
    ranking = hdm.choose_size(ys, states=[1, 2, 3], state_dims=[0], folds=2)
    assert ranking.choice == (2, 0)
    assert ranking.table.loc[(1, 0), "elpd_diff"] < -100
    assert ranking.table["parameters"].sort_index().tolist() == [2, 7, 14]


def test_calibration_passes_a_right_model_and_names_the_fault_of_a_wrong_one():
    blank, method = hdm.Sequence.blank(10, 1), GibbsFit(draws=50, warmup=50, chains=1)
    assert hdm.calibrate(level, blank, method, runs=40).passed
    wrong = hdm.calibrate(level, blank, method, runs=40, truth=lambda y: level(y, noise=4.0))
    assert wrong.table.loc["mean[0]", "verdict"] == "too narrow"
    assert len(wrong.plot().axes[0].lines) == 2
    with pytest.raises(ValueError, match="point estimate"):
        hdm.calibrate(level, blank, "auto")
