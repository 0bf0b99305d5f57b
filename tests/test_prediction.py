import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose

import hdm_ppl as hdm

MODEL = ref.random_model(1)
SYSTEM = ref.as_system(MODEL)


def test_the_online_filter_equals_filtering_each_prefix():
    y, *_ = ref.draw(MODEL, 12)
    online = hdm.OnlineFilter(SYSTEM)
    for t, frame in enumerate(y):
        with pytest.raises(ValueError, match="infinite"):
            online.update([np.inf, 0, 0])
        found, expected = online.update(frame), ref.kim(MODEL, y[: t + 1])
        for field in ("state_probs", "mean", "cov"):
            assert_allclose(getattr(found, field), getattr(expected, field)[-1], atol=1e-10)
        assert_allclose(online.log_likelihood, expected.log_evidence)
    assert_allclose(hdm.log_likelihood(SYSTEM, [y, y]), 2 * online.log_likelihood)
    assert online.update([np.nan] * 3).log_density == pytest.approx(0, abs=1e-12)


def test_imputation_has_the_moments_of_the_exact_predictive_density():
    y, *_ = ref.draw(MODEL, 4)
    y[2] = y[0, 0] = y[1, 1] = np.nan
    grid, densities = np.linspace(-18, 14, 81), []
    for value in grid:
        trial = y.copy()
        trial[1, 1] = value
        densities.append(np.exp(ref.enumerate_posterior(MODEL, trial).log_evidence))
    filled, sd = hdm.impute(SYSTEM, y)
    assert_allclose(filled[1, 1], np.average(grid, weights=densities), atol=1e-6)
    assert_allclose(sd[1, 1] ** 2, np.average((grid - filled[1, 1]) ** 2, weights=densities), atol=1e-6)
    seen = ~np.isnan(y)
    assert (filled[seen] == y[seen]).all()
    assert ((sd > 0) == ~seen).all()


def test_forecasts_are_calibrated_mixtures():
    model = ref.random_model(1, P=[[0.8, 0.2], [0.2, 0.8]], c=[[6, 0, 0], [-6, 0, 0]])
    ys = np.array([ref.draw(model, 20, seed)[0] for seed in range(300)])
    forecasts = hdm.forecast(ref.as_system(model), ys[:, :15], 5)
    for level in (0.5, 0.9):
        low, high = np.stack([one.interval(level) for one in forecasts], 1)
        assert_allclose(((low < ys[:, 15:]) & (ys[:, 15:] < high)).mean((0, 1)), level, atol=0.045)
    first = forecasts[0]
    assert (np.abs(first.draws[:, -1, 0] - first.mean[-1, 0]) < 1).mean() < 0.05  # two modes, not one
    assert_allclose(first.draws.mean(0), first.mean, atol=0.4)
    assert_allclose(first.draws.var(0), np.diagonal(first.cov, 0, 1, 2), rtol=0.15)
    assert_allclose(first.state_probs[1], first.state_probs[0] @ model.P)


def test_a_forecast_continues_from_the_end_of_a_transcript():
    y, *_ = ref.draw(MODEL, 6)
    assert_allclose(hdm.forecast(SYSTEM, hdm.Sequence(y, transcript=[0, 1]), 5).state_probs[0], MODEL.P[1])
