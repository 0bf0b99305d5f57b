import warnings
from types import SimpleNamespace

import arviz
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy.optimize import minimize
from scipy.stats import invwishart, norm

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import draw_problem
from hdm_ppl.diagnostics.scores import state_scores
from hdm_ppl.methods import VEM, AutoFit

MODEL = ref.random_model(1)
EXACT_EM = VEM(smoother="exact", search=False, tolerance=1e-12, max_iterations=2000)


def system_with(model=MODEL, **changes):
    return ref.as_system(SimpleNamespace(**vars(model) | changes))


def sequences(*lengths, missing=True):
    ys = [ref.draw(MODEL, frames, seed)[0] for seed, frames in enumerate(lengths)]
    if missing:
        ys[0][1, 0] = ys[0][3] = ys[1][0, 1:] = np.nan
    return ys


def exact_evidence(ys, **changes):
    return sum(ref.enumerate_posterior(SimpleNamespace(**vars(MODEL) | changes), y).log_evidence for y in ys)


@pytest.mark.parametrize("missing", [False, True])
def test_closed_forms_reach_a_stationary_point_of_the_exact_posterior(missing):
    """Every kind of block: shared and not, with a prior and without."""
    ys = sequences(5, 4, 5, missing=missing)

    def program(y):
        sites = dict(
            P=numpyro.sample("P", dist.Dirichlet(np.array([3.0, 2])).expand([2]).to_event(1)),
            A=numpyro.sample("A", dist.Normal(0.2, 0.3).expand([2, 2]).to_event(2)),
            a=numpyro.sample("a", dist.Normal(0.1, 0.5).expand([2, 2]).to_event(2)),
            Q=numpyro.sample("Q", dist.InverseWishart(5.0, np.eye(2)).expand([2]).to_event(1)),
            C=numpyro.sample("C", dist.Normal(MODEL.C, 0.4).to_event(3)),
            c=numpyro.param("c", np.zeros(3)),
            R=numpyro.sample("R", dist.InverseWishart(6.0, np.eye(3))),
            m0=numpyro.param("m0", np.zeros(2)),
        )
        hdm.observe("it", system_with(**sites), y)

    def log_posterior(sites):
        prior = np.log(sites["P"] ** [2, 1]).sum() + norm(0.2, 0.3).logpdf(sites["A"]).sum()
        prior += norm(0.1, 0.5).logpdf(sites["a"]).sum() + norm(MODEL.C, 0.4).logpdf(sites["C"]).sum()
        prior += sum(invwishart(5, np.eye(2)).logpdf(Q) for Q in sites["Q"]) + invwishart(
            6, np.eye(3)
        ).logpdf(sites["R"])
        return prior + exact_evidence(
            ys, **{name: np.broadcast_to(value, getattr(MODEL, name).shape) for name, value in sites.items()}
        )

    fit, rng = hdm.fit(program, ys, EXACT_EM), np.random.default_rng(0)
    assert fit.converged
    for name, value in fit.params.items():
        nudge = rng.normal(size=value.shape)
        nudge = 1e-5 * (
            nudge - nudge.mean(1, keepdims=True)
            if name == "P"
            else nudge + nudge.mT
            if name in "QR"
            else nudge
        )
        up, down = (log_posterior(fit.params | {name: value + step}) for step in (nudge, -nudge))
        assert abs(up - down) / 2e-5 < 2e-3, name


def test_tied_masked_and_reparameterised_sites_reach_the_exact_mode():
    ys, mask = sequences(5, 4, 5), np.tril(np.ones((2, 2)))

    def parameters(rate, noise, stay):
        P = stay * np.eye(2) + (1 - stay) * (1 - np.eye(2))
        return dict(P=P, A=rate * mask * np.ones((2, 1, 1)), Q=noise * MODEL.Q, R=noise * MODEL.R)

    def program(y):
        rate = numpyro.param("rate", 0.1)
        noise, stay = (numpyro.sample("noise", dist.Gamma(3, 2)), numpyro.sample("stay", dist.Beta(4, 2)))
        hdm.observe("it", system_with(**parameters(rate, noise, stay)), y)

    def loss(point):
        _, noise, stay = point
        return (
            -exact_evidence(ys, **parameters(*point))
            - 2 * np.log(noise)
            + 2 * noise
            - 3 * np.log(stay)
            - np.log(1 - stay)
        )

    best = minimize(loss, [0.1, 1, 0.6], bounds=[(-2, 2), (0.05, 9), (0.05, 0.95)], tol=1e-12).x
    fit = hdm.fit(program, ys, EXACT_EM)
    assert_allclose([fit.params[name] for name in ("rate", "noise", "stay")], best, atol=1e-3)
    assert (fit.system.dynamics.bias == MODEL.a).all()  # what the program fixes does not move
    assert (fit.system.dynamics.matrix[:, 0, 1] == 0).all()


@pytest.mark.parametrize("method", ["auto", "vem", VEM(smoother="mixture"), VEM(smoother="kim")], ids=str)
def test_slds_from_scratch_nears_the_true_parameters(method):
    system, data = draw_problem("rotations", 5, frames=700, sequences=3)
    ys, truth = [one.y for one in data], np.concatenate([one.states for one in data])
    fit = hdm.fit(hdm.models.slds(4, 2), ys, method)
    ceiling = state_scores(hdm.smooth(system, ys), truth)["accuracy"]
    assert state_scores(fit.posteriors, truth, match=True)["accuracy"] > ceiling - 0.05
    assert fit.converged
    assert (np.diff(fit.history) > 0).all()


@pytest.fixture(scope="module")
def two_regimes():
    model = ref.random_model(
        3, P=[[0.95, 0.05], [0.05, 0.95]], a=[[1, 1], [-1, -1]], C=MODEL.C[0], c=0, R=0.1 * np.eye(3)
    )
    return ref.draw(model, 200)[:2]


def quiet_fit(*arguments, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "states .* got almost no frames")
        return hdm.fit(*arguments, **options)


def assert_valid(fit):
    assert np.isfinite(fit.history).all()
    assert_allclose(fit.system.chain.transition_probs.sum(1), 1)
    for part in (fit.system.dynamics, fit.system.emission):
        assert np.linalg.eigvalsh(part.cov).min() > 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y * [1, 1, 0] + 7,
        lambda y: np.where(np.arange(200)[:, None] // 50 == 1, y[50], y),
        lambda y: y[:, [0, 1, 1]],
        lambda y: y * [1, 1, np.nan],
        lambda y: np.where(np.random.default_rng(0).random(y.shape) < 0.2, np.nan, y),
        lambda y: y[:, :1],
        lambda y: [y[:1], y[:2], y[:20], y],
        lambda y: 0 * y,
        lambda y: y[:3],
    ],
    ids=[
        "constant channel",
        "flat stretch",
        "twin channels",
        "absent channel",
        "holes",
        "one channel",
        "lengths",
        "zeros",
        "three frames",
    ],
)
def test_degenerate_data_give_a_valid_fit(spoil, two_regimes):
    assert_valid(quiet_fit(hdm.models.slds(2, 2), spoil(two_regimes[0])))


@pytest.mark.parametrize(("unit", "level"), [(1e-6, 0), (1e6, 0), (1, 1e7)])
def test_units_do_not_change_the_fit(unit, level, two_regimes):
    y, states = two_regimes
    plain, scaled = (hdm.fit(hdm.models.slds(2, 2), data) for data in (y, y * unit + level))
    assert state_scores(plain.posteriors, states, match=True)["accuracy"] > 0.9
    assert state_scores(scaled.posteriors, plain.posteriors[0].path, match=True)["accuracy"] > 0.99


@pytest.mark.parametrize("last", [0, 1])
def test_a_state_with_no_frames_or_only_the_last_stays_valid_and_is_reported(last, two_regimes):
    def program(y):
        P = numpyro.param("P", MODEL.P, constraint=constraints.simplex)
        Q = numpyro.param("Q", MODEL.Q, constraint=constraints.positive_definite)
        hdm.observe("it", system_with(P=P, Q=Q, A=numpyro.param("A", MODEL.A)), y)

    with pytest.warns(UserWarning, match=r"states \[1\] got almost no frames"):
        fit = hdm.fit(program, hdm.Sequence(two_regimes[0], states=[0] * 199 + [last]))
    assert_valid(fit)


def test_an_iteration_limit_is_not_convergence(two_regimes):
    assert not hdm.fit(
        hdm.models.slds(2, 2), two_regimes[0], AutoFit(max_iterations=1, tolerance=1e-12)
    ).converged


def test_the_same_call_gives_the_same_fit(two_regimes):
    first, second = (hdm.fit(hdm.models.slds(2, 2), two_regimes[0]) for _ in range(2))
    assert (first.history == second.history).all()


def test_what_cannot_be_fitted_is_named(two_regimes):
    y = two_regimes[0]

    def discrete(y):
        hdm.observe("it", system_with(c=numpyro.sample("flag", dist.Bernoulli(0.5)) * jnp.ones(3)), y)

    def shifts_data(y):
        hdm.observe("it", system_with(), y - numpyro.param("shift", 0.0))

    def singular(y):
        hdm.observe("it", system_with(A=numpyro.param("A", MODEL.A), Q=np.diag([1.0, 0])), y)

    def bad_rows(y):
        hdm.observe("it", system_with(P=jnp.ones((2, 2))), y)

    cases = [
        (hdm.models.slds(2, 2), y.T, "transposed"),
        (hdm.models.slds(2, 2), y * np.nan, "no observed entries"),
        (lambda y: None, y, "calls it 0 times"),
        (discrete, y, "'flag' is discrete"),
        (shifts_data, y, r"depend on \['shift'\]"),
        (singular, y, "singular noise"),
        (bad_rows, y, "sums to 2"),
    ]
    for program, data, message in cases:
        with pytest.raises(ValueError, match=message):
            hdm.fit(program, data)


def test_arviz_reads_a_fit_and_a_posterior(two_regimes):
    frame = pd.DataFrame(two_regimes[0], columns=["left", "right", "up"])
    fit = hdm.fit(hdm.models.slds(2, 2), [frame, frame[:50]])
    tree = fit.to_arviz(predictive=False)
    assert tree.posterior["emission_matrix"].dims == ("chain", "draw", "channel", "latent")
    assert_allclose(tree.smoothed["state_probs"][1, :50], fit.posteriors[1].state_probs)
    with warnings.catch_warnings(action="ignore"):  # one draw has no spread
        summary = arviz.summary(tree, round_to="none")
    assert_allclose(summary.loc["emission_bias[right]", "mean"], fit.params["emission_bias"][1])

    posterior = hdm.smooth(fit.system, frame[:20], "gibbs")
    tree = posterior.to_arviz(predictive=False)
    assert tree.posterior["latent_path"].dims == ("chain", "draw", "time", "latent")
    assert_allclose(tree.posterior["latent_path"].mean(("chain", "draw")), posterior.mean, atol=0.1)
    assert arviz.summary(tree, var_names="latent_path", round_to="none")["r_hat"].max() < 1.1
