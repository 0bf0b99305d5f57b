"""Each finding fires on a model that is broken for the purpose, and none on a sound one."""

from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from walks import TARGETS, data, system, walk

import hdm_ppl as hdm
from hdm_ppl.inference.learning.fit import refit
from hdm_ppl.methods import AutoFit, Gibbs, SVIFit

Y = data()
EVENLY = np.tile(np.repeat([0, 1, 2], 25), 3)


def found(result, checks=None):
    return {one.check: one.message for one in hdm.diagnose(result, checks)}


@pytest.fixture(scope="module")
def fit():
    return hdm.fit(walk, Y)


@pytest.mark.parametrize("seed", range(4))
def test_sound_fits_are_quiet(fit, seed):
    ys = [hdm.Sequence(data(250, 10 * seed + part)) for part in range(1 + 2 * (seed % 2))]
    diagnosis = hdm.diagnose(refit(fit.reading.on(ys), AutoFit(), seed))
    assert (diagnosis.findings, diagnosis.skipped, len(diagnosis.passed)) == ([], {}, 9)


def test_unfinished_convergence(fit):
    assert (
        "auto did not converge"
        in found(refit(fit.reading, AutoFit(search=False, max_iterations=1), 0), "convergence")["convergence"]
    )
    assert (
        "gibbs did not converge"
        in found(hdm.smooth(system(), Y, Gibbs(sweeps=2)), "convergence")["convergence"]
    )


def test_restarts_that_disagree(fit):
    stuck = replace(fit, params=fit.params | {"targets": np.array([[0.0, 0.5], [9, 9], [-9, -9]])})
    assert "Another start fits better" in found(stuck, "restarts")["restarts"]


def test_empty_and_duplicate_states():
    far, twice = TARGETS * [[1], [1], [30]], TARGETS[[0, 1, 1]] + [[0], [0], [0.01]]
    y = data(targets=twice)
    assert found(hdm.smooth(system(targets=far, names=["a", "b", "c"]), y)) == {
        "empty_states": "Almost no frames are in state 'c'."
    }
    assert list(duplicates := found(hdm.smooth(system(targets=twice), y))) == ["duplicate_states"]
    assert "state 1 from state 2" in duplicates["duplicate_states"]


def test_unstable_dynamics_but_not_a_random_walk():
    assert "(1.03)" in found(hdm.smooth(system(1.03), data(60, rate=1.03)))["stability"]
    assert not found(hdm.smooth(system(1.0), data(rate=1.0)), "stability")


def test_sites_that_the_data_do_not_identify():
    def degenerate(y):
        gain, spare = numpyro.sample("gain", dist.LogNormal(0, 0.3)), numpyro.sample("spare", dist.Normal())
        targets = numpyro.sample("targets", dist.Normal(0, 2).expand([3, 2]).to_event(2))
        rate = numpyro.sample("rate", dist.Beta(8, 2))
        # Lee 9.6: a larger x with a smaller emission matrix gives the same data.
        emission = hdm.LinearEmission(gain * np.eye(2), np.zeros(2), 0.1 * np.eye(2))
        parts = system(rate, targets, state_noise=0.01 / gain**2)
        hdm.observe("it", hdm.System(parts.chain, parts.dynamics, emission, parts.start), y)
        numpyro.deterministic("twice", 2 * spare)

    first, second = (one.message for one in hdm.diagnose(hdm.fit(degenerate, Y), "identification"))
    assert first == "The system does not depend on spare."
    assert "identify gain and targets: they can move together, in 1 direction," in second


def test_autocorrelated_innovations():
    y = Y + np.outer(0.7 * np.sin(np.arange(len(Y)) / 1.2), [0, 1])
    message = found(hdm.smooth(system(), hdm.Sequence(y, channels=["clean", "hum"])), "innovations")[
        "innovations"
    ]
    assert "'hum'" in message
    assert "'clean'" not in message


def test_dwell_times_that_the_chain_cannot_produce():
    ys = [data(len(EVENLY), seed, EVENLY) for seed in range(8)]
    assert list(found(hdm.smooth(system(), ys))) == ["dwell"]


def test_overconfident_approximations():
    assert "intervals for x" in found(hdm.smooth(system(), Y, "mixture"))["confidence"]
    vague = system(noise=3.0)
    y = data(noise=3.0)
    assert "of its states to be wrong" in found(hdm.smooth(vague, y, "structured"))["confidence"]
    assert not found(hdm.smooth(vague, y))


@pytest.mark.slow
def test_overconfident_sites():
    fit = hdm.fit(walk, data(noise=0.1, frames=100), SVIFit())
    narrowed = {
        name: draws.mean((0, 1)) + 0.3 * (draws - draws.mean((0, 1))) for name, draws in fit.draws.items()
    }
    assert "intervals from svi" in found(replace(fit, draws=narrowed), "confidence")["confidence"]


def test_what_cannot_be_checked_is_said(fit):
    diagnosis = hdm.diagnose(replace(fit, reading=None), ["restarts", "stability"])
    assert (list(diagnosis.skipped), diagnosis.passed) == (["restarts"], ["stability"])
    assert "does not hold its program" in repr(diagnosis)
    with pytest.raises(ValueError, match="unknown check 'restart'"):
        hdm.diagnose(fit, ["restart"])
    with pytest.raises(TypeError, match="not a System"):
        hdm.diagnose(fit.system)
