"""Learning with parts beyond the linear ones, and choosing between variants."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import variants
from numpy.testing import assert_allclose

import hdm_ppl as hdm
from hdm_ppl.methods import VEM

ONE = np.eye(1)
CHAIN = hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04)


def approach(variant):
    def model(y):
        rate = numpyro.sample("rate", dist.Beta(4, 2))
        targets = numpyro.sample("targets", dist.Normal(0, 3).expand([2, 1]).to_event(2))
        noise, blur = (numpyro.sample(name, dist.LogNormal(-3, 2)) for name in ("noise", "blur"))
        if variant == "segmental":
            targets = hdm.RandomTargets(
                targets, numpyro.sample("spread", dist.LogNormal(-2, 2)) * ONE, segmental=True
            )
        dynamics = hdm.TargetDynamics(rate * ONE, targets, noise * ONE, order=1 + (variant == "second order"))
        emission = hdm.LinearEmission(ONE, np.zeros(1), blur * ONE)
        hdm.observe("it", hdm.System(CHAIN, dynamics, emission, hdm.Gaussian(np.zeros(1), ONE)), y)

    return model


@pytest.mark.slow
def test_held_out_likelihood_picks_the_true_variant():
    names, truth = (
        ["first order", "second order", "segmental"],
        {"rate": 0.7, "targets": [[-2.0], [2.0]], "noise": 0.002, "blur": 0.05},
    )
    for source in names[1:]:
        params = truth | {"spread": 0.36} if source == "segmental" else truth
        train, held_out = (
            hdm.simulate(approach(source), hdm.Sequence.blank(1000, 1), seed, params).y for seed in (0, 1)
        )
        scores = {
            name: hdm.log_likelihood(
                hdm.fit(approach(name), train, hdm.methods.AutoFit(restarts=1)).system, held_out
            )
            for name in names
        }
        assert scores.pop(source) > max(scores.values()) + 10


def test_closed_forms_for_inputs_lags_and_durations_reach_a_stationary_point(float64):
    """The slope of the exact likelihood, by finite differences, vanishes in every site."""
    rng = np.random.default_rng(0)
    simplex = {"constraint": dist.constraints.simplex}
    start = {
        "matrix": 0.5 * ONE,
        "lag": -0.2 * ONE,
        "to_x": np.array([[[0.5]], [[-0.5]]]),
        "to_y": 0.3 * ONE,
        "y_lag": 0.2 * ONE,
        "bias": np.array([[-1.0], [1.0]]),
        "stays": np.array([[0.3, 0.3, 0.4], [0.5, 0.3, 0.2]]),
    }

    def system(p):
        return hdm.System(
            hdm.DurationChain([0.5, 0.5], 1 - np.eye(2), p["stays"]),
            hdm.LinearDynamics(p["matrix"], p["bias"], 0.3 * ONE, p["to_x"], p["lag"]),
            hdm.LinearEmission(ONE, np.zeros(1), 0.2 * ONE, p["to_y"], p["y_lag"]),
            hdm.Gaussian(np.zeros(1), ONE),
        )

    def model(y):
        hdm.observe(
            "it",
            system({k: numpyro.param(k, v, **simplex if k == "stays" else {}) for k, v in start.items()}),
            y,
        )

    blanks = [hdm.Sequence.blank(7, 1, inputs=3 + rng.normal(size=7)) for _ in range(12)]
    ys = [
        hdm.Sequence(hdm.simulate(system(start), one, seed).y, inputs=one.inputs)
        for seed, one in enumerate(blanks)
    ]
    found = hdm.fit(
        model, ys, VEM(smoother="exact", search=False, tolerance=1e-11, max_iterations=2000)
    ).params

    def evidence(name, change):
        return sum(
            one.log_evidence for one in hdm.smooth(system(found | {name: found[name] + change}), ys, "exact")
        )

    for name, value in found.items():
        change = 1e-5 * rng.normal(size=value.shape)
        change = value * (change - (value * change).sum(1, keepdims=True)) if name == "stays" else change
        assert abs(evidence(name, change) - evidence(name, -change)) < 2e-7, name


def test_radial_basis_functions_are_learned():
    uneven = hdm.MarkovChain(
        [0.5, 0.5], [[0.97, 0.03], [0.1, 0.9]]
    )  # or x and its mirror image would fit alike

    def model(y):
        weights = numpyro.sample("weights", dist.Normal(0, 2).expand([2, 4]).to_event(2))
        basis = hdm.RadialBasis(
            np.linspace(-2, 2.5, 4)[:, None],
            jnp.full(4, numpyro.sample("width", dist.LogNormal(0, 0.5))),
            weights,
        )
        dynamics = hdm.TargetDynamics(0.8 * ONE, [[-1.0], [1.5]], 0.02 * ONE)
        emission = hdm.NonlinearEmission(basis, np.zeros(2), 0.02 * np.eye(2))
        hdm.observe("it", hdm.System(uneven, dynamics, emission, hdm.Gaussian(np.zeros(1), ONE)), y)

    truth = {"weights": [[-2.0, -1, 1, 2], [0, 2, 0, 1]], "width": 1.0}
    fit = hdm.fit(model, hdm.simulate(model, hdm.Sequence.blank(1000, 2), params=truth).y)
    grid, true = (
        np.linspace(-1, 1.5, 11)[:, None],
        hdm.RadialBasis(np.linspace(-2, 2.5, 4)[:, None], np.ones(4), truth["weights"]),
    )
    assert_allclose(jax.vmap(fit.system.emission.function)(grid), jax.vmap(true)(grid), atol=0.2)


def test_streams_are_fitted_without_their_product():
    truth, _ = variants.stream_case(count=6)
    means = np.array([one.targets for one in truth.dynamics])

    def model(y):
        targets = numpyro.sample("targets", dist.Normal(0, 2).expand([6, 2, 1]).to_event(3))
        dynamics = [
            hdm.TargetDynamics(one.matrix, own, one.cov)
            for one, own in zip(truth.dynamics, targets, strict=True)
        ]
        hdm.observe("it", hdm.System(truth.chain, dynamics, truth.emission, truth.start), y)

    y, states, _ = hdm.simulate(truth, 250)
    assert (np.abs(np.mean(np.unravel_index(states, [2] * 6), 1) - 0.5) < 0.47).all()  # every state occurs
    fit = hdm.fit(model, y, hdm.methods.AutoFit(restarts=1))
    assert fit.posteriors[0].method == "factored"
    assert_allclose(np.sort(fit.params["targets"], 1), np.sort(means, 1), atol=0.4)


def test_a_fit_that_diverges_is_not_called_converged():
    def model(y):
        level = numpyro.param("level", 0.0)
        emission = hdm.LinearEmission(None, level * np.ones(1), ONE)
        numpyro.factor("runs away", jnp.exp(level**2) + level)
        hdm.observe("it", hdm.System(hdm.MarkovChain([1.0], ONE), None, emission, None), y)

    fit = hdm.fit(model, np.ones((3, 1)))
    assert not fit.converged
