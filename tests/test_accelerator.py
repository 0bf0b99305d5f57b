"""The algorithms that an accelerator gets, run on the CPU against the loops and the references."""

import jax
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_equal

import hdm_ppl as hdm
from hdm_ppl.kernels import discrete_chain, gaussian_chain
from hdm_ppl.kernels.frames import AS_ACCELERATOR
from hdm_ppl.kernels.gaussian import Potential, Step


def both_ways(function, *arguments):
    loops = jax.jit(function)(*arguments)
    with AS_ACCELERATOR(True):
        assert "while" not in jax.jit(function).lower(*arguments).as_text() or function.__name__ == "gaussian"
        return jax.jit(function)(*arguments), loops


def test_the_discrete_scans_equal_the_loops(float64):
    def discrete(scores, uniforms, length):
        transitions, _ = discrete_chain.condition(scores, length)
        paths = (
            discrete_chain.viterbi(scores, length),
            discrete_chain.sample_path(transitions, uniforms, length),
        )
        return discrete_chain.summarize(scores, length), paths

    rng = np.random.default_rng(0)
    with np.errstate(divide="ignore"):
        logs = np.log([1.0, 0, 0]), np.log([[0.8, 0.2, 0], [0, 0.7, 0.3], [0, 0, 1]])
    unary = rng.normal(size=(16, 3))
    unary[0, 0] = -800  # the only state that can start fits worst
    found, expected = both_ways(discrete, discrete_chain.Scores(*logs, unary), rng.random(16), 13)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-11), found, expected)


def test_the_gaussian_scans_equal_the_loops_under_singular_noise(float64):
    def gaussian(matrices, biases, covs, potentials, noise, length):
        steps = gaussian_chain.Steps(jax.vmap(Step.of)(matrices, biases, covs))
        return gaussian_chain.smooth_chain(steps, potentials, length), gaussian_chain.sample_chain(
            steps, noise, length
        )

    rng = np.random.default_rng(1)
    matrices, roots, seen = (
        0.6 * rng.normal(size=(8, 2, 2)),
        rng.normal(size=(8, 2, 1)),
        rng.normal(size=(8, 2, 1)),
    )
    matrices[0] = 0
    biases, centers, noise = rng.normal(size=(3, 8, 2))
    potentials = Potential(centers, np.zeros(8), 0 * centers, seen @ seen.mT)
    found, expected = both_ways(gaussian, matrices, biases, roots @ roots.mT, potentials, noise, 7)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-9), found, expected)


def systems():
    switching, single = (ref.as_system(ref.random_model(0, K=count)) for count in (2, 1))
    emission = switching.emission
    return {
        "switching": switching,
        "kalman": single,
        "hmm": hdm.System(switching.chain, None, hdm.LinearEmission(None, emission.bias, emission.cov), None),
    }


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("switching", "auto"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                ("kalman", "auto"),
                ("hmm", "auto"),
                ("switching", "structured"),
                ("switching", "mixture"),
            )
        ),
    ],
)
def test_batched_sequences_equal_separate_ones(name, method):
    system, ys = (
        systems()[name],
        [ref.draw(ref.random_model(0), frames, frames)[0] for frames in (30, 12, 45)],
    )
    with AS_ACCELERATOR(True):
        together = hdm.smooth(system, ys, method)
    for found, expected in zip(together, hdm.smooth(system, ys, method), strict=True):
        assert_equal(found.path, expected.path)
        for field in ("state_probs", "mean", "cov", "log_evidence"):
            assert_allclose(getattr(found, field), getattr(expected, field), atol=1e-6)
