"""The hidden Markov model, the linear system and Hamilton's model, against other packages."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference as ref
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import hdm_ppl as hdm

HAMILTON = runpy.run_path(str(Path(__file__).parents[1] / "models/hamilton.py"))


def test_the_hmm_agrees_with_hmmlearn():
    truth = ref.random_model(3, K=3, C=0, c=2 * np.eye(3))
    y, states, _ = ref.draw(truth, 1000)
    fit = hdm.fit(hdm.models.hmm(3, stickiness=0), y)
    system, (found,) = fit.system, fit.posteriors
    peer = GaussianHMM(3, "full", init_params="", n_iter=200, tol=1e-6)
    peer.startprob_, peer.transmat_ = system.chain.initial_probs, system.chain.transition_probs
    peer.means_, peer.covars_ = system.emission.bias, system.emission.cov
    assert (found.evidence_kind, found.mean.shape) == ("exact", (1000, 0))
    assert_allclose(found.log_evidence, peer.score(y), rtol=1e-12)
    assert_allclose(found.state_probs, peer.predict_proba(y), atol=1e-10)
    assert (found.path == peer.predict(y)).all()
    # Its EM has no priors, so it can gain a little from here; a wrong M step would leave it much more.
    with warnings.catch_warnings(action="ignore"):
        assert peer.fit(y).score(y) - found.log_evidence < 2
    assert pd.crosstab(found.path, states).max().sum() > 950


def test_an_hmm_is_exact_when_an_unreachable_state_fits_best():
    emission = hdm.LinearEmission(None, [[0.0], [40.0]], np.eye(1))
    found = hdm.smooth(
        hdm.System(hdm.MarkovChain([1, 0], [[0.9, 0.1], [0, 1]]), None, emission, None), [40.0, 20.0]
    )
    assert_allclose(found.log_evidence, -800 - 200 - np.log(2 * np.pi))
    assert_allclose(found.state_probs, [[1, 0], [0.9, 0.1]])


def test_the_linear_system_agrees_with_statsmodels():
    truth = ref.random_model(2, K=1)
    y, *_ = ref.draw(truth, 1000)
    y[5] = y[9, 1] = np.nan
    fit = hdm.fit(hdm.models.lds(2), y)
    (found,), dynamics, emission = fit.posteriors, fit.system.dynamics, fit.system.emission
    peer = KalmanSmoother(3, 2, 2, selection=np.eye(2), tolerance=0)
    peer.bind(y)
    peer["transition"], peer["state_intercept"], peer["state_cov"] = (
        dynamics.matrix,
        dynamics.bias,
        dynamics.cov,
    )
    peer["design"], peer["obs_intercept"], peer["obs_cov"] = emission.matrix, emission.bias, emission.cov
    peer.initialize_known(np.zeros(2), np.eye(2))
    expected = peer.smooth()
    assert_allclose(found.log_evidence, expected.llf, rtol=1e-10)
    assert_allclose(found.mean, expected.smoothed_state.T, atol=1e-8)
    assert_allclose(found.cov, expected.smoothed_state_cov.transpose(2, 0, 1), atol=1e-8)
    assert found.log_evidence > hdm.log_likelihood(ref.as_system(truth), y)


def test_the_autoregressive_hmm_recovers_and_forecasts_a_simulation():
    slopes = np.array([[[1.6, -0.9]], [[-0.5, 0.3]]])
    params = {
        "transition_probs": 0.96 * np.eye(2) + 0.02,
        "lag_matrix": slopes,
        "emission_bias": [[0.0], [1.0]],
        "emission_cov": np.full((2, 1, 1), 0.25),
    }
    y = hdm.simulate(hdm.models.arhmm(2, 2, scale=1.0), hdm.Sequence.blank(1000, 1), params=params).y
    fit = hdm.fit(hdm.models.arhmm(2, 2), y)
    order = np.argsort(-fit.params["lag_matrix"][:, 0, 0])
    assert_allclose(fit.params["lag_matrix"][order], slopes, atol=0.1)
    future, emission = hdm.forecast(fit.system, y, 2, draws=20_000), fit.system.emission
    expected = future.state_probs[0] @ (emission.lag_matrix @ y[:-3:-1, 0] + emission.bias)
    assert_allclose(future.mean[0], expected, atol=0.03)


@pytest.mark.parametrize("source", ["simulated", "gnp"])
def test_hamiltons_model_agrees_with_statsmodels(source, request):
    if source == "gnp":
        y = pd.read_csv(request.getfixturevalue("data_folder") / "gnp/gnp.csv")["rgnp"].to_numpy()
    else:
        y = hdm.simulate(HAMILTON["hamilton"], hdm.Sequence.blank(250, 1), params=HAMILTON["TRUTH"]).y[:, 0]
    fit = hdm.fit(HAMILTON["hamilton"], y)
    (found,), params = fit.posteriors, fit.params
    peer = MarkovAutoregression(y, 2, order=4, switching_ar=False)
    values = np.r_[
        params["stay"][0], 1 - params["stay"][1], params["means"], params["variance"], params["slopes"]
    ]
    with warnings.catch_warnings(action="ignore"):
        expected, best = peer.smooth(values), peer.fit()
    assert found.state_probs.shape[1] == 32
    assert_allclose(found.log_evidence, expected.llf, atol=1e-8)
    assert_allclose(
        found.state_probs[4:, :16].sum(1), expected.smoothed_marginal_probabilities[:, 0], atol=1e-8
    )
    assert found.log_evidence > best.llf - 5e-3
    if source == "gnp":
        assert_allclose(found.log_evidence, -181.26339, atol=5e-3)
