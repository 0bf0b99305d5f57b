"""Inputs that break other smoothers, for every method that they apply to."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose

import hdm_ppl as hdm
from hdm_ppl.methods import Gibbs

DETERMINISTIC = ["auto", "exact", "ep", "kim", "structured", "mixture"]
ALL = [*DETERMINISTIC, "gibbs", "svi", "nuts"]
every_method = pytest.mark.parametrize("method", ALL)


def changed(model, **changes):
    return SimpleNamespace(**vars(model) | changes)


def slack(method, exact=1e-7):
    return exact if method in (*DETERMINISTIC, "gibbs") else 0.15


@pytest.fixture
def model():
    return ref.random_model(1)


@pytest.fixture
def y(model):
    return ref.draw(model, 10)[0]


@every_method
def test_missing_entries_and_frames_are_integrated_out(method, model, y):
    y[1, 0] = y[4:7] = np.nan
    found, exact = hdm.smooth(ref.as_system(model), y, method), ref.enumerate_posterior(model, y)
    mean_field = method in ("structured", "mixture", "svi", "kim")
    assert np.abs(found.state_probs - exact.state_probs).mean() < (0.15 if mean_field else 0.03)
    assert np.abs(found.mean - exact.mean).mean() < (0.15 if mean_field else 0.03)


@every_method
def test_a_channel_missing_throughout_is_a_model_without_it(method, model, y):
    y[:, 2] = np.nan
    smaller = changed(model, C=model.C[:, :2], c=model.c[:, :2], R=model.R[:, :2, :2])
    found, expected = (
        hdm.smooth(ref.as_system(model), y, method),
        hdm.smooth(ref.as_system(smaller), y[:, :2], method),
    )
    ref.assert_same(found, expected, slack(method))


@every_method
def test_nothing_observed_gives_a_finite_result(method, model):
    found = hdm.smooth(ref.as_system(model), hdm.Sequence.blank(10, 3), method)
    assert_allclose(found.state_probs.sum(1), 1)
    if method in ("auto", "exact", "ep", "kim"):
        assert_allclose(found.log_evidence, 0, atol=1e-10)
        assert_allclose(found.state_probs[3], model.pi @ np.linalg.matrix_power(model.P, 3))


def test_gradients_stay_finite_with_missing_entries_and_forbidden_moves(float64, y):
    from numpyro.infer.util import log_density

    model = ref.random_model(1, pi=[1, 0], P=[[0.9, 0.1], [0, 1]])
    y[1, 0] = y[4:7] = y[:, 2] = np.nan

    def density(system, x):
        return log_density(
            hdm.sum_out_states(lambda: hdm.observe("it", system, y)), (), {}, {"it_latent": x}
        )[0]

    system, x = ref.as_system(model), np.ones((10, 2))
    gradients = jax.jit(jax.grad(density, (0, 1)))(system, x)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    for name, gradient in (
        ("C", gradients[0].emission.matrix),
        ("R", gradients[0].emission.cov),
        ("Q", gradients[0].dynamics.cov),
    ):
        nudge = np.zeros_like(gradient)
        nudge[1, 1, 1] = 1e-6
        up, down = (
            density(ref.as_system(changed(model, **{name: getattr(model, name) + step})), x)
            for step in (nudge, -nudge)
        )
        assert_allclose(gradient[1, 1, 1], (up - down) / 2e-6, rtol=1e-5)


@every_method
def test_variance_in_a_gap_and_kalman_means_for_one_state(method):
    model = ref.random_model(0, 1, 1, 1, A=0.9, a=0, Q=0.19, C=1, c=0, R=0.1, m0=0, P0=1)
    y, path, _ = ref.draw(model, 60)
    y[15:45] = np.nan
    found = hdm.smooth(ref.as_system(model), y, method)
    assert_allclose(found.mean, ref.dense_posterior(model, y, path)[1], atol=slack(method))
    assert_allclose(found.cov[30, 0, 0], 0.105 if method == "mixture" else 0.93, atol=slack(method, 0.005))


@pytest.mark.parametrize(
    "method", ["auto", "ep", "kim", "structured", "mixture", Gibbs(sweeps=20, warmup=5)], ids=str
)
def test_unequal_lengths_equal_separate_calls(method, model):
    ys = [ref.draw(model, frames, frames)[0] for frames in (1, 2, 20, 3000)]
    for y, found in zip(ys, hdm.smooth(ref.as_system(model), ys, method), strict=True):
        assert len(found.path) == len(y)
        ref.assert_same(found, hdm.smooth(ref.as_system(model), y, method), 0)


@every_method
def test_one_and_two_frames(method, model, y):
    for found in hdm.smooth(ref.as_system(model), [y[:1], y[:2]], method):
        exact = ref.enumerate_posterior(model, y[: len(found.path)])
        ref.assert_same(found, exact, 1e-9 if method in ("auto", "exact") else 0.2, ("state_probs", "mean"))


@every_method
def test_an_unreachable_state_that_fits_best(method):
    model = ref.random_model(
        0,
        pi=[1, 0],
        P=[[0.9, 0.1], [0, 1]],
        C=0,
        c=[[40, 0, 0], [0, 0, 0]],
        R=np.eye(3),
        A=0,
        a=0,
        m0=0,
        Q=np.eye(2),
        P0=np.eye(2),
    )
    found = hdm.smooth(ref.as_system(model), np.array([[0, 0, 0], [20, 0, 0]]), method)
    assert_allclose(found.state_probs, [[1, 0], [0.9, 0.1]], atol=1e-9)
    if found.evidence_kind != "none":
        assert_allclose(found.log_evidence, -800 - 200 - 3 * np.log(2 * np.pi), atol=slack(method))


@every_method
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_change_nothing(method, unit, model, y):
    scaled = changed(model, **{name: getattr(model, name) * unit for name in ("a", "c", "m0")})
    scaled = changed(scaled, **{name: getattr(model, name) * unit**2 for name in ("Q", "R", "P0")})
    found, expected = (
        hdm.smooth(ref.as_system(scaled), y * unit, method),
        hdm.smooth(ref.as_system(model), y, method),
    )
    assert_allclose(found.state_probs, expected.state_probs, atol=slack(method))
    assert_allclose(found.mean / unit, expected.mean, atol=slack(method))
    assert_allclose(found.cov / unit**2, expected.cov, atol=slack(method))


@every_method
def test_data_far_from_zero_keep_their_digits(method, model, y):
    shift = np.array([1e7, -3e7])
    moved = changed(
        model, a=model.a + shift - model.A @ shift, m0=model.m0 + shift, C=np.tile(model.C[0], (2, 1, 1))
    )
    y[3] = np.nan
    found = hdm.smooth(ref.as_system(moved), y + model.C[0] @ shift, method)
    expected = hdm.smooth(ref.as_system(changed(model, C=moved.C)), y, method)
    ref.assert_same(found, expected, slack(method, 1e-5), ("state_probs", "cov", "log_evidence"))
    assert_allclose(found.mean - shift, expected.mean, atol=slack(method, 1e-5))


@every_method
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_very_wide_start_and_narrow_types(method, dtype):
    # The offsets leave no doubt about the states, so every method should give the Kalman answer.
    model = ref.random_model(
        1, P0=1e6 * np.eye(2), R=0.01 * np.eye(3), C=np.eye(3, 2), c=[[0, 0, 0], [0, 0, 9]]
    )
    path = np.repeat([0, 1], 4)
    y = ref.draw(changed(model, P0=model.Q), 8, path=path)[0].round().astype(dtype)
    found = hdm.smooth(ref.as_system(model), y, method)
    exact = ref.enumerate_posterior(model, y.astype(float))
    assert (found.path == exact.path).all()
    assert_allclose(found.mean, exact.mean, atol=0.02 if method in ("svi", "nuts") else 1e-5)
    assert_allclose(
        found.cov, exact.cov, rtol=0, atol=0.005 if method in ("svi", "nuts", "mixture") else 1e-6
    )


@pytest.mark.parametrize("method", ["auto", "ep", "kim", "gibbs"])
@pytest.mark.parametrize("noise", [0, [[0.3, 0], [0, 0]], [[0.1, 0.2], [0.2, 0.4]]])
def test_singular_noise_on_a_long_sequence(method, noise):
    model = ref.random_model(
        2, Q=noise, P0=0, A=[[0.6, 0.2], [0, 0.5]], a=[[1, 1], [-1, -1]], R=0.2 * np.eye(3)
    )
    y, states, x = ref.draw(model, 250)
    found = hdm.smooth(ref.as_system(model), y, method)
    assert (found.path == states).mean() > 0.95
    if method == "kim" and not np.diagonal(model.Q[0]).all():  # no noise ever reaches x[1]
        assert not found.converged
    else:
        assert np.linalg.eigvalsh(found.cov).min() > -1e-9
        assert np.abs(found.mean - x).mean() < 0.2
        assert found.converged


@pytest.mark.parametrize("method", ["structured", "mixture", "svi", "nuts"])
def test_singular_noise_is_refused_with_a_method_that_works(method, model, y, no_compiling):
    with pytest.raises(ValueError, match=r"LinearDynamics.cov is singular.*'auto'"):
        hdm.smooth(ref.as_system(changed(model, Q=np.diag([1.0, 0]))), y, method)


def test_overflow_is_an_error_not_a_result(model):
    with pytest.raises(FloatingPointError, match="unstable"):
        hdm.smooth(ref.as_system(changed(model, A=1e3 * np.eye(2))), hdm.Sequence.blank(200, 3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"P": [[0.5, 0.5], [0.5, 0.4]]}, "row 1 of MarkovChain.transition_probs sums to 0.9"),
        ({"pi": [1.5, -0.5]}, "initial_probs has a negative probability"),
        ({"Q": [[1, 2], [2, 1]]}, "LinearDynamics.cov is not positive semi-definite"),
        ({"Q": np.diag([1e6, -1e-6])}, "LinearDynamics.cov is not positive semi-definite"),
        ({"P0": [[1, 0], [0.5, 1]]}, "Gaussian.cov is not symmetric"),
        ({"R": np.ones((3, 3))}, "LinearEmission.cov is singular"),
        ({"A": np.full((2, 2), np.nan)}, "LinearDynamics.matrix contains NaN"),
        ({"a": np.zeros((3, 2))}, r"bias of shape \(3, 2\) has a state axis of size 3"),
        ({"C": np.zeros((2, 3))}, "channel axis"),
        ({"Q": [0.1, 0.1]}, r"cov has shape \(2,\); its axes must be \(latent, latent\)"),
    ],
)
def test_bad_parameters_are_named(changes, message, model, y, no_compiling):
    with pytest.raises(ValueError, match=message):
        hdm.smooth(ref.as_system(changed(model, **changes)), y)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: np.where(y == y[4, 1], np.inf, y), "y is infinite at frame 4, channel 1"),
        (lambda y: y.T, r"y has shape \(3, 10\).*transposed"),
        (lambda y: [y, y.T], "10 channels in sequence 1"),
        (lambda y: y[:0], "at least one"),
        (lambda y: [], "at least one"),
        (lambda y: y * 1j, "y is complex"),
        (lambda y: [["a", "b", "c"]], "y is not a rectangular array of numbers"),
        (lambda y: hdm.Sequence(y[:2], transcript=[0, 1, 0]), "transcript has 3 states, but y has 2 frames"),
        (lambda y: hdm.Sequence(y, transcript=[0, 0]), "twice in a row"),
        (lambda y: hdm.Sequence(y, transcript=[1, 0]), "probability zero to the transcript"),
        (lambda y: hdm.Sequence(y, states=[0, 1]), "states has 2 entries"),
        (lambda y: hdm.Sequence(y, states=[2] * 10), "states names state 2"),
        (lambda y: hdm.Sequence(y, states=[0.5] * 10), "whole numbers"),
        (
            lambda y: hdm.Sequence(y, states=[1, -1, 0] + [-1] * 7),
            "probability zero to the states, by frame 2",
        ),
    ],
)
def test_bad_data_are_named(spoil, message, model, y, no_compiling):
    system = ref.as_system(changed(model, P=[[0.9, 0.1], [0, 1]]))
    with pytest.raises(ValueError, match=message):
        hdm.smooth(system, spoil(y))


def test_bad_methods_are_named(model, y, no_compiling):
    with pytest.raises(ValueError, match="unknown method 'kalman'; choose from auto, exact"):
        hdm.smooth(ref.as_system(model), y, "kalman")
    with pytest.raises(ValueError, match=r"Gibbs\.sweeps is 0"):
        Gibbs(sweeps=0)
    with pytest.raises(ValueError, match=r"Mixture\.decoder is 'best'"):
        hdm.methods.Mixture(decoder="best")
