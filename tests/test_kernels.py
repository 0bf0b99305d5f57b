import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import hdm_ppl as hdm
from hdm_ppl.kernels import discrete_chain, frames, gaussian_chain, small
from hdm_ppl.kernels.discrete_chain import Scores

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("condition", [1e1, 1e6, 1e12])
def test_inverse_is_as_accurate_as_the_conditioning_allows(condition):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
    values = np.geomspace(1, condition, 6)
    inverse, pivots = small.invert(jnp.array(basis * values @ basis.T))
    assert_allclose(inverse, basis / values @ basis.T, rtol=0, atol=1e-14 * condition)
    assert_allclose(np.log(pivots).sum(), np.log(values).sum(), rtol=0, atol=1e-14 * condition)


@pytest.mark.parametrize("rank", [0, 1, 3, 5])
def test_factors_of_a_singular_badly_scaled_matrix(rank):
    units = np.geomspace(1e-8, 1e8, 5)[:, None]
    root = units * np.random.default_rng(rank).normal(size=(5, rank))
    factors = small.factor(jnp.array(root @ root.T))
    assert_allclose(
        factors.root @ factors.root.T / units / units.T, root @ root.T / units / units.T, atol=1e-12
    )
    assert_allclose(factors.root @ factors.whitener @ root / units, root / units, atol=1e-7)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_in_blocks_equals_a_plain_scan(reverse):
    values = np.random.default_rng(0).normal(size=(100, 500))  # several blocks, the last one short
    scan = jax.jit(
        lambda length: frames.scan_frames(
            lambda s, x: (s + x,) * 2, np.zeros(500), jnp.array(values), length, reverse
        )[1]
    )
    for length in (1, 12, 13, 97, 100):
        expected = np.cumsum(values[:length][::-1], 0)[::-1] if reverse else np.cumsum(values[:length], 0)
        assert_allclose(scan(length), np.pad(expected, ((0, 100 - length), (0, 0))), atol=1e-12)


def random_scores(seed, varying, spread):
    rng = np.random.default_rng(seed)
    pairwise = rng.normal(size=(5, 3, 3) if varying else (3, 3))
    pairwise[(rng.random(pairwise.shape) < 0.5) & ~np.eye(3, dtype=bool)] = -np.inf
    return Scores(np.array([0.3, -np.inf, -1.0]), pairwise, spread * rng.normal(size=(5, 3)))


def brute_force(scores):
    length, K = scores.unary.shape
    paths, pairwise = ref.all_paths(K, length), np.broadcast_to(scores.pairwise, (length, K, K))
    times = np.arange(length)
    totals = scores.initial[paths[:, 0]] + scores.unary[times, paths].sum(1)
    totals += pairwise[times[1:], paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, np.exp(totals - logsumexp(totals)), logsumexp(totals)


@jax.jit
def discrete_results(scores):
    transitions, log_total = discrete_chain.condition(scores, len(scores.unary))
    probs = discrete_chain.marginals(transitions)
    backward = discrete_chain.reverse_transitions(scores) * probs[:, None]
    gradient = jax.grad(discrete_chain.log_normalizer)(scores)
    return (
        log_total,
        probs,
        discrete_chain.pair_marginals(transitions, probs),
        backward,
        discrete_chain.viterbi(scores),
        gradient,
    )


@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize("varying", [False, True])
def test_discrete_chain_equals_enumeration(varying, spread):
    for seed in range(20):
        scores = random_scores(seed, varying, spread)
        paths, weights, expected_total = brute_force(scores)
        hot = np.eye(3)[paths]
        log_total, probs, pairs, backward, best, gradient = discrete_results(scores)
        expected_pairs = np.einsum("p,pti,ptj->tij", weights, hot[:, :-1], hot[:, 1:])
        assert_allclose(log_total, expected_total, rtol=1e-12)
        assert_allclose(probs, np.tensordot(weights, hot, 1), atol=1e-10)
        assert_allclose(pairs[1:], expected_pairs, atol=1e-10)
        assert_allclose(backward[1:], expected_pairs, atol=1e-10)
        assert_allclose(gradient.unary, probs, atol=1e-10)
        assert_allclose(gradient.pairwise, pairs if varying else expected_pairs.sum(0), atol=1e-10)
        assert (best == paths[weights.argmax()]).all()


def test_an_unreachable_state_that_fits_best():
    with np.errstate(divide="ignore"):
        scores = Scores(np.log([1, 0]), np.log([[0.9, 0.1], [0, 1]]), np.array([[-800.0, 0], [0, 0]]))
    log_total, probs, *_ = discrete_results(scores)
    assert_allclose(log_total, -800)
    assert_allclose(probs, [[1, 0], [0.9, 0.1]])


@pytest.mark.parametrize("spread", [1, 1000])
def test_the_scaled_pass_is_exact_whenever_it_says_so(spread):
    verdicts = []
    for seed in range(20):
        scores = random_scores(seed, False, spread)
        scores = scores._replace(
            initial=scores.initial - scores.initial.max(), pairwise=scores.pairwise - scores.pairwise.max()
        )
        found, is_exact = jax.jit(discrete_chain.summarize_scaled)(scores)
        verdicts.append(bool(is_exact))
        if is_exact:
            log_total, probs, pairs, *_ = discrete_results(scores)
            jax.tree.map(
                lambda a, b: assert_allclose(a, b, atol=1e-10), tuple(found), (probs, pairs.sum(0), log_total)
            )
    assert (sum(verdicts) > 10) == (spread == 1)


def test_sampled_paths_have_the_posterior_law():
    scores = random_scores(3, True, 1)
    _, weights, _ = brute_force(scores)
    transitions, _ = discrete_chain.condition(jax.tree.map(jnp.array, scores))
    uniforms = np.random.default_rng(0).random((40_000, 5))
    paths = jax.vmap(lambda u: discrete_chain.sample_path(transitions, u))(uniforms)
    shares = np.bincount(paths @ 3 ** np.arange(4, -1, -1), minlength=len(weights)) / len(paths)
    assert_allclose(shares, weights, atol=0.01)
    assert not shares[weights == 0].any()


@jax.jit
def gaussian_results(system, data, path):
    steps, potentials = system.problem(data).along(path)
    posterior = gaussian_chain.posterior_steps(gaussian_chain.condition(steps, potentials))

    def sample(noise):
        return gaussian_chain.sample_chain(posterior, noise)

    zero = jnp.zeros_like(potentials.center)
    lift = jax.jacobian(sample)(zero).reshape(zero.size, zero.size)
    return (
        gaussian_chain.filter_chain(steps, potentials),
        gaussian_chain.smooth_chain(steps, potentials),
        sample(zero),
        lift,
    )


@pytest.mark.parametrize("noise", [{}, {"Q": [[1, 0], [0, 0]], "P0": 0}, {"Q": [[1, 2], [2, 4]]}])
def test_gaussian_filter_smoother_and_sampler_equal_dense_algebra(noise):
    for seed in range(5):
        model = ref.random_model(seed, **noise)
        y, path, _ = ref.draw(model, 7, seed)
        y[1, 0] = y[4] = np.nan
        (filtered, log_densities), smoothed, mode, lift = gaussian_results(
            ref.as_system(model), hdm.Sequence(y).padded(7), path
        )
        log_evidence, mean, cov = ref.dense_posterior(model, y, path)
        for t in range(7):
            so_far = ref.dense_posterior(model, y[: t + 1], path[: t + 1])
            assert_allclose(log_densities[: t + 1].sum(), so_far[0], atol=1e-9)
            assert_allclose(filtered.mean[t], so_far[1][-1], atol=1e-9)
            assert_allclose(filtered.cov[t], so_far[2][-2:, -2:], atol=1e-9)
        assert_allclose(smoothed.log_evidence, log_evidence, atol=1e-9)
        assert_allclose(smoothed.moments.mean, mean, atol=1e-9)
        assert_allclose(smoothed.moments.cov, ref.blocks(cov, 2), atol=1e-9)
        assert_allclose(smoothed.cross[1:], ref.blocks(cov, 2, lag=1), atol=1e-9)
        assert_allclose(mode, mean, atol=1e-9)
        assert_allclose(lift @ lift.T, cov, atol=1e-9)
