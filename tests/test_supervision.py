import itertools

import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import draw_problem

TARGETS = np.array([[1.0, 0], [-1, 1], [0, -1]])
RATES = np.array([np.diag([0.7, 0.8]), np.diag([0.5, 0.9]), np.diag([0.8, 0.6])])
MODEL = ref.random_model(0, 3, A=RATES, a=TARGETS * (1 - np.diagonal(RATES, 0, 1, 2)), Q=0.002 * np.eye(2))
PATH = np.tile(np.repeat([0, 1, 2, 1, 0, 2], 14), 6)


@pytest.mark.parametrize("known", ["all", "some", "transcript"])
def test_known_states_decide_the_numbering(known):
    system, data = draw_problem("rotations", 5, frames=200, sequences=8)

    def supervised(one):
        if known == "transcript":
            return hdm.Sequence(one.y, transcript=[state for state, _ in itertools.groupby(one.states)])
        return hdm.Sequence(
            one.y, states=np.where((np.arange(200) % 20 == 0) | (known == "all"), one.states, -1)
        )

    fit = hdm.fit(hdm.models.slds(4, 2), [supervised(one) for one in data])
    found, ceiling = (
        np.mean([hdm.smooth(each, one.y).path == one.states for one in data]) for each in (fit.system, system)
    )
    assert found > ceiling - 0.04


def test_trajectories_follow_lees_closed_form():
    x = ref.draw(MODEL, len(PATH), path=PATH)[2]
    x[30, 0] = np.nan
    dynamics = hdm.fit_trajectories(hdm.Sequence(x, states=PATH)).dynamics
    for state in range(3):
        steps = [t for t in range(1, len(x)) if PATH[t] == state and t not in (30, 31)]
        new, old, count = x[steps], x[np.subtract(steps, 1)], len(steps)
        rate = (np.outer(new.sum(0), old.sum(0)) / count - new.T @ old) @ np.linalg.inv(
            np.outer(old.sum(0), old.sum(0)) / count - old.T @ old
        )
        target = np.linalg.solve(np.eye(2) - rate, new.sum(0) - rate @ old.sum(0)) / count
        errors = new - old @ rate.T - (np.eye(2) - rate) @ target
        assert_allclose(dynamics.matrix[state], rate)  # 4.13
        assert_allclose(dynamics.targets[state], target)  # 4.14
        assert_allclose(dynamics.cov[state], errors.T @ errors / count)  # 4.15


def test_a_growing_trajectory_gets_a_stable_matrix():
    x = np.exp(0.05 * np.arange(50)) + 0.01 * np.random.default_rng(0).normal(size=50)
    assert_allclose(hdm.fit_trajectories(hdm.Sequence(x, states=[0] * 50)).dynamics.matrix, 0.99)


def test_late_boundaries_are_moved_back_within_blocks():
    x = ref.draw(MODEL, len(PATH), path=PATH)[2]
    late = np.r_[PATH[:3], PATH[:-3]]
    fit = hdm.fit_trajectories(hdm.Sequence(x, states=late), blocks=[[0], [1]], search=5)
    assert fit.converged
    assert (fit.states[0] == PATH).mean() > 0.99
    assert (np.diff(fit.history) > 0).all()
    assert_allclose(fit.dynamics.matrix, RATES, atol=0.04)
    assert_allclose(fit.dynamics.targets, TARGETS, atol=0.1)
    assert not fit.dynamics.matrix[:, 0, 1].any()
    with pytest.raises(ValueError, match="each of the channels"):
        hdm.fit_trajectories(hdm.Sequence(x, states=late), blocks=[[0]])
