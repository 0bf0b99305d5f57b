"""The experiments of Lee (2004), chapter 9. Lee gives precisions; the package takes covariances."""

from types import SimpleNamespace

import numpy as np
import numpyro
import pytest
import reference as ref
from numpy.testing import assert_allclose
from numpyro.distributions import constraints

import hdm_ppl as hdm
from hdm_ppl.methods import VEM, Mixture

SCALAR = dict(n=1, m=1, m0=1.5, P0=1e-8, A=0.8, a=0.4, C=2, c=-1.5, Q=1e-4)
VECTOR = dict(
    n=2, m=4, m0=[0.5, 1.5], P0=1e-6 * np.eye(2), A=np.diag([0.6, 0.9]), a=[0.4, 0.2],
    C=[[1, 0], [0.8, 0.2], [0.2, 0.8], [0, 1]], c=[-2, -1, 0, 1], Q=1e-4 * np.eye(2), R=1e-3 * np.eye(4),
)  # fmt: skip


@pytest.mark.parametrize(
    ("settings", "variance_ratio"),
    [(SCALAR | {"R": 1e-4}, (0.9, 1)), (SCALAR | {"R": 1e-2}, (0.1, 0.5)), (VECTOR, (0.2, 0.8))],
    ids=["Fig. 9.3", "Fig. 9.4", "Fig. 9.5"],
)
def test_factorised_smoother_has_kalmans_means_and_smaller_variances(settings, variance_ratio):
    model = ref.random_model(0, K=1, **settings)
    y, *_ = ref.draw(model, 50)
    kalman, variational = (hdm.smooth(ref.as_system(model), y, method) for method in ("exact", "mixture"))
    assert_allclose(variational.mean, kalman.mean, rtol=0, atol=1e-9)  # Lee reports 1e-5
    (A,), (C,), (B,), (D,) = model.A, model.C, np.linalg.inv(model.Q), np.linalg.inv(model.R)
    assert_allclose(np.linalg.inv(variational.cov[25]), C.T @ D @ C + B + A.T @ B @ A)  # 9.24
    assert_allclose(np.linalg.inv(variational.cov[-1]), C.T @ D @ C + B)  # 9.26
    ratios = np.diagonal(variational.cov, axis1=1, axis2=2) / np.diagonal(kalman.cov, axis1=1, axis2=2)
    assert (ratios <= 1).all()  # also in Fig. 9.5, where the thesis's text has it the other way
    assert (variance_ratio[0] < ratios[25]).all()
    assert (ratios[25] < variance_ratio[1]).all()


def four_states(state_noise=1.0, channel_noise=1.0):
    """Section 9.6. The thesis gives no start, durations or noise levels for its panels."""
    return SimpleNamespace(
        pi=np.full(4, 0.25),
        P=np.full((4, 4), 0.25),
        A=np.reshape([0.7, 0.8, 0.9, 0.6], (4, 1, 1)),
        a=np.reshape([0.6, 0.5, 0.18, 0.88], (4, 1)),
        Q=state_noise / np.reshape([1000, 4000, 694.4, 1563], (4, 1, 1)),
        C=np.array([[0.8, 0.3, 0.2], [1, 0.2, 0.1], [0.5, 0.4, 0.2], [0.1, 0.7, 0.8]])[..., None],
        c=np.array([[-3.0, -2, -1], [-1, 0, 1], [0, 1, 2], [1, 2, 3]]),
        R=np.tile(channel_noise * np.eye(3) / 100, (4, 1, 1)),
        m0=np.full((4, 1), 1.5),
        P0=np.full((4, 1, 1), 0.01),
    )


PATH = np.repeat([0, 1, 2, 3], 40)


@pytest.mark.parametrize("start", ["targets", "ep"])
def test_fig_9_7_states_are_recovered_at_every_noise_level(start):
    errors = []
    for noises in ((1, 1), (10, 1), (1, 10), (10, 10)):
        model = four_states(*noises)
        y, _, x = ref.draw(model, len(PATH), path=PATH)
        system = ref.as_system(model)
        found = hdm.smooth(system, y, Mixture(start=start))
        assert (found.path == PATH).all()
        given_path = hdm.smooth(system, hdm.Sequence(y, states=PATH))
        assert np.abs(found.mean - given_path.mean).mean() < 0.002
        errors.append(np.sqrt(np.mean((found.mean - x) ** 2)))
    assert errors[0] < min(errors[1:3]) <= max(errors[1:3]) < errors[3] < 0.15
    assert errors[0] < 0.05


def test_fig_9_8_offsets_and_channel_noise_are_learned():
    model = four_states()
    path = np.tile(PATH, 6)
    y, _, x = ref.draw(model, len(path), path=path)

    def program(y):
        c = numpyro.param("c", model.c - 1)
        R = numpyro.param("R", 2 * model.R, constraint=constraints.positive_definite)
        hdm.observe("lee", ref.as_system(SimpleNamespace(**vars(model) | {"c": c, "R": R})), y)

    fit = hdm.fit(program, y, VEM(smoother="mixture", search=False))
    assert fit.converged
    assert (np.diff(fit.history) > 0).all()
    assert_allclose(fit.params["c"], model.c, atol=0.06)
    assert_allclose(fit.params["R"], model.R, atol=0.003)
    assert (fit.posteriors[0].path == path).all()
    assert np.sqrt(np.mean((fit.posteriors[0].mean - x) ** 2)) < 0.06
