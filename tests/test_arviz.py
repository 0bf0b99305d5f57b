"""Draws from every method, and what ArviZ makes of them."""

import warnings

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from walks import data, system, walk

import hdm_ppl as hdm
from hdm_ppl.methods import GibbsFit

MODEL = ref.random_model(0)
SHORT = ref.draw(MODEL, 6)[0]
NAMES = ["left", "right", "<up>"]
YS = [
    hdm.Sequence(data(3 * stay, stay, np.repeat([0, 1, 2], stay)), channels=["F1", "F2"])
    for stay in (20, 14, 25, 17)
]


@pytest.fixture(autouse=True)
def quiet_pictures():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Dataset.to_array is deprecated")  # in ArviZ's plots
        yield
    plt.close("all")


@pytest.mark.parametrize("method", ["exact", "ep", "kim", "structured", "mixture"])
def test_draws_have_the_methods_own_marginals(method):
    posterior = hdm.smooth(ref.as_system(MODEL), SHORT, method)
    tree = posterior.to_arviz(predictive=False)
    states, x = (posterior.draw(3000)[name][0] for name in ("states", "latent_path"))
    assert_allclose(np.eye(2)[states].mean(0), posterior.state_probs, atol=0.03)
    if method != "kim":  # whose x is exact given its states, and so not quite its own
        assert_allclose(x.mean(0), posterior.mean, atol=0.06)
        assert_allclose(x.var(0), np.diagonal(posterior.cov, 0, 1, 2), rtol=0.15)
    assert tree.posterior.attrs["draw_kind"] == ("exact" if method == "exact" else "variational")
    summary = arviz.summary(tree, var_names="latent_path", round_to="none")
    assert summary["r_hat"].isna().all()
    assert (summary["ess_bulk"] > 200).all()


def test_exact_draws_are_joint():
    states = hdm.smooth(ref.as_system(MODEL), SHORT, "exact").draw(3000)["states"][0]
    steady = ref.enumerate_posterior(MODEL, SHORT, lambda path: len(set(path)) == 1)
    share = np.exp(steady.log_evidence - ref.enumerate_posterior(MODEL, SHORT).log_evidence)
    assert_allclose(np.mean(np.ptp(states, axis=1) == 0), share, atol=0.03)


def test_a_posterior_has_its_prior_and_predictive_groups():
    y = YS[0].y.copy()
    y[5, 1] = np.nan
    tree = hdm.smooth(system(names=NAMES), hdm.Sequence(y, channels=["F1", "F2"])).to_arviz()
    assert tree.smoothed["state"].values.tolist() == NAMES
    near, far = (
        np.abs(tree[f"{group}_predictive"]["y"] - tree.observed_data["y"]) for group in ("posterior", "prior")
    )
    assert near.dims == ("chain", "draw", "time", "channel")
    assert near.mean() < 0.5 < 1 < far.mean()
    assert near.isnull().sum() == near.sizes["draw"]
    assert_allclose((np.diff(tree.prior["states"]) != 0).mean(), 0.04, atol=0.012)
    arviz.plot_ppc_interval(tree, coords={"channel": "F1"})


def test_arviz_works_on_a_sampled_fit_and_leaves_out_whole_sequences():
    fit = hdm.fit(walk, YS, GibbsFit(draws=200, warmup=50, chains=2))
    tree = fit.to_arviz(state_names=NAMES)
    assert arviz.summary(tree, round_to="none").loc["targets[<up>, 1]", "r_hat"] < 1.1
    assert_allclose(tree.prior["rate"].mean(), 0.8, atol=0.03)
    assert tree.prior_predictive["channel"].values.tolist() == ["F1", "F2"]
    for plot in (arviz.plot_trace, arviz.plot_rank, arviz.plot_forest):
        plot(tree, var_names="rate")
    arviz.plot_ppc_dist(tree, num_samples=5)

    last = system(*(fit.draws[name][1, -1] for name in ("rate", "targets")))
    assert tree.log_likelihood["y"].dims == ("chain", "draw", "sequence")
    assert_allclose(tree.log_likelihood["y"][1, -1], [hdm.log_likelihood(last, y) for y in YS])
    with warnings.catch_warnings(action="ignore"):  # so few sequences strain its importance weights
        assert_allclose(arviz.loo(tree).elpd, hdm.cross_validate(walk, YS).elpd, atol=3)


def test_one_sequence_has_no_frames_to_leave_out():
    tree = hdm.fit(walk, YS[0]).to_arviz()
    assert set(tree.children) == {
        "posterior",
        "posterior_predictive",
        "prior",
        "prior_predictive",
        "smoothed",
        "observed_data",
    }
    assert tree.posterior.attrs["draw_kind"] == "point estimate"


def test_names_must_fit_the_states():
    with pytest.raises(ValueError, match="must be 3 different names"):
        system(names=["a", "a", "b"])
