"""The methods that give a posterior over a program's sites."""

from functools import partial
from types import SimpleNamespace

import arviz
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
import reference as ref
from numpy.testing import assert_allclose
from numpyro.infer.autoguide import AutoMultivariateNormal
from scipy.optimize import minimize_scalar
from scipy.stats import chisquare, gamma, norm

import hdm_ppl as hdm
from hdm_ppl.inference.learning import draws as fit_draws
from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.methods import GibbsFit, MarginalFit, NUTSFit, SVIFit

MODEL = ref.random_model(1)


def changed(shift, noise, model=MODEL):
    return SimpleNamespace(**vars(model) | {"a": model.a + shift, "R": noise * model.R})


def program(y, model=MODEL):
    shift, noise = numpyro.sample("shift", dist.Normal(0, 0.5)), numpyro.sample("noise", dist.Gamma(6, 6))
    hdm.observe("it", ref.as_system(changed(shift, noise, model)), y)


@pytest.fixture(scope="module")
def by_quadrature():
    ys = [ref.draw(changed(0.3, 1.5), frames, frames)[0] for frames in (5, 4, 3)]
    ys[0][1, 0] = ys[1][2] = np.nan
    shift, noise = np.meshgrid(np.linspace(-1, 1.4, 17), np.linspace(0.2, 3.4, 17))
    evidence = np.vectorize(
        lambda *at: sum(ref.enumerate_posterior(changed(*at), y).log_evidence for y in ys)
    )
    weights = np.exp(evidence(shift, noise)) * norm(0, 0.5).pdf(shift) * gamma(6, scale=1 / 6).pdf(noise)
    means = {"shift": np.average(shift, weights=weights), "noise": np.average(noise, weights=weights)}
    grids = {"shift": shift, "noise": noise}
    return ys, {
        name: (mean, np.average((grids[name] - mean) ** 2, weights=weights) ** 0.5)
        for name, mean in means.items()
    }


@pytest.mark.parametrize(
    "method",
    [
        "gibbs",
        NUTSFit(draws=2000),
        pytest.param(MarginalFit(sample=True, draws=1000), marks=pytest.mark.slow),
    ],
    ids=["gibbs", "nuts", "marginal"],
)
def test_samplers_agree_with_quadrature_on_the_exact_likelihood(method, by_quadrature):
    ys, expected = by_quadrature
    fit = hdm.fit(program, ys, method)
    assert fit.converged
    for name, (mean, sd) in expected.items():
        assert abs(fit.params[name] - mean) < 0.12 * sd
        assert_allclose(fit.draws[name].std(), sd, rtol=0.1)
    assert (arviz.summary(fit.to_arviz(predictive=False), round_to="none")["r_hat"] < 1.03).all()


def test_svi_takes_a_guide_and_an_optimiser(by_quadrature):
    ys, expected = by_quadrature
    fit = hdm.fit(
        program, ys, SVIFit(partial(AutoMultivariateNormal, init_scale=0.2), optax.adam(0.005), steps=2000)
    )
    for name, (mean, sd) in expected.items():
        assert abs(fit.params[name] - mean) < 0.4 * sd
        assert_allclose(fit.draws[name].std(), sd, rtol=0.3)


def test_marginal_finds_the_exact_mode_for_one_state():
    model = ref.random_model(2, K=1)
    y, path, _ = ref.draw(model, 40)
    y[3, 1] = np.nan

    def one_site(y):
        noise = numpyro.param("noise", 2.0, constraint=dist.constraints.positive)
        hdm.observe("it", ref.as_system(changed(0, noise, model)), y)

    best = minimize_scalar(
        lambda noise: -ref.dense_posterior(changed(0, noise, model), y, path)[0], bounds=(0.1, 5)
    )
    fit = hdm.fit(one_site, y, "marginal")
    assert_allclose(fit.params["noise"], best.x, rtol=1e-4)
    assert_allclose(fit.history[-1], -best.fun, atol=1e-7)
    assert fit.converged
    assert fit.evidence_kind == "exact"
    with pytest.raises(ValueError, match="the program has none"):
        hdm.fit(one_site, y, "gibbs")


@pytest.mark.slow
def test_gibbs_passes_simulation_based_calibration():
    like = ref.draw(MODEL, 16)[0]
    like[2, 0] = like[7] = np.nan
    found = hdm.calibrate(program, like, GibbsFit(draws=150, warmup=50, chains=1, thin=8), runs=300)
    for site in ("shift", "noise"):
        assert chisquare(np.histogram(found.ranks[site], 10, (0, 1))[0]).pvalue > 0.01
    assert found.passed


@pytest.mark.parametrize("symmetric", [True, False])
def test_labels_are_aligned_only_where_the_program_is_symmetric(symmetric, float64):
    shared = {name: getattr(MODEL, name)[0] for name in ("A", "Q", "C", "c", "R", "m0", "P0")}

    def targets(y):
        raw = numpyro.sample("raw", dist.Normal(0 if symmetric else MODEL.a, 1).expand([2, 2]).to_event(2))
        P = numpyro.sample("P", dist.Dirichlet(np.ones(2)).expand([2]).to_event(1))
        hdm.observe("it", ref.as_system(SimpleNamespace(**shared, pi=[0.5, 0.5], P=P, a=2 * raw)), y)

    raw, P = np.array([[1.0, 2], [3, 4]]), MODEL.P
    swapped = {"raw": np.array([[raw, raw[::-1]]]), "P": np.array([[P, P[::-1, ::-1]]])}
    overlaps = np.array([[[[9, 1], [0, 5]], [[1, 9], [5, 0]]]])
    aligned = fit_draws.align(
        Reading(targets, np.zeros((3, 3))), swapped, {"P": ("state", "state")}, overlaps
    )
    for name, value in (("raw", raw), ("P", P)):
        assert_allclose(aligned[name], [[value, value]] if symmetric else swapped[name])
