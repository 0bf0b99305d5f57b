"""Each smoother against an independent answer."""

import itertools

import jax
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.special import logsumexp

import hdm_ppl as hdm
from hdm_ppl.methods import NUTS, SVI, Exact, Gibbs, Mixture, Structured

TIGHT = dict(tolerance=1e-15, max_iterations=2000)
CYCLE = dict(K=3, pi=[1, 0, 0], P=[[0.7, 0.3, 0], [0, 0.6, 0.4], [0.5, 0, 0.5]])
SECOND_ORDER = dict(A=[[1.4, -0.49], [1, 0]], Q=[[0.3, 0], [0, 0]], P0=[[1, 1], [1, 1]])


def problem(seed, frames=6, missing=True, **changes):
    model = ref.random_model(seed, **changes)
    y, states, _ = ref.draw(model, frames, seed)
    if missing:
        y[1, 0] = y[3] = y[4, 1:] = np.nan
    return model, ref.as_system(model), y, states


@pytest.mark.parametrize("changes", [{}, CYCLE, SECOND_ORDER, {"Q": 0}])
@pytest.mark.parametrize("missing", [False, True])
def test_exact_equals_dense_enumeration(changes, missing):
    for seed in range(4):
        model, system, y, _ = problem(seed, missing=missing, **changes)
        found, expected = hdm.smooth(system, y, "exact"), ref.enumerate_posterior(model, y)
        ref.assert_same(found, expected, 1e-9)
        assert (found.path == expected.path).all()
        assert found.evidence_kind == "exact"


@pytest.mark.parametrize("K", [1, 2])
def test_kalman_smoother_on_a_long_known_path(K):
    model = ref.random_model(1, K)
    path = (np.arange(300) // 110) % K  # runs long enough for the matrices to settle
    y, *_ = ref.draw(model, 300, path=path)
    y[150:155] = y[60, 1] = np.nan
    found = hdm.smooth(ref.as_system(model), hdm.Sequence(y, states=path) if K > 1 else y)
    log_density, mean, cov = ref.dense_posterior(model, y, path)
    assert_allclose(found.log_evidence, log_density + ref.log_chain(model, path), rtol=0, atol=1e-8)
    assert_allclose(found.mean, mean, rtol=0, atol=1e-9)
    assert_allclose(found.cov, ref.blocks(cov, 2), rtol=0, atol=1e-9)
    assert (found.path == path).all()
    assert found.evidence_kind == "exact"


def test_shared_parameters_and_targets_mean_what_they_say():
    """Two states and two dimensions: only the rank tells a shared bias from one a state."""
    rng = np.random.default_rng(0)
    base, targets = ref.random_model(0), rng.normal(size=(2, 2))
    shared = {name: getattr(base, name)[0] for name in ("A", "Q", "C", "c", "R", "m0", "P0")}
    model = ref.random_model(0, a=targets @ (np.eye(2) - shared["A"]).T, **shared)
    system = hdm.System(
        hdm.MarkovChain(model.pi, model.P),
        hdm.TargetDynamics(shared["A"], targets, shared["Q"]),
        hdm.LinearEmission(shared["C"], shared["c"], shared["R"]),
        hdm.Gaussian(shared["m0"], shared["P0"]),
    )
    y, *_ = ref.draw(model, 6)
    ref.assert_same(hdm.smooth(system, y, "exact"), ref.enumerate_posterior(model, y), 1e-9)


def test_exact_states_its_limit():
    _, system, y, _ = problem(0, frames=40)
    with pytest.raises(ValueError, match=r"more than 838,860 paths.*'auto'"):
        hdm.smooth(system, y, "exact")
    assert hdm.smooth(system, y[:5], Exact(max_work=160)).converged
    with pytest.raises(ValueError, match="enumerate"):
        hdm.smooth(system, y[:5], Exact(max_work=159))


def test_kim_equals_the_textbook_recursion():
    for seed in range(3):
        model, system, y, _ = problem(seed, frames=25, missing=False)
        ref.assert_same(hdm.smooth(system, y, "kim"), ref.kim(model, y), 1e-9)


@pytest.mark.parametrize("method", ["ep", "kim"])
def test_moment_matching_is_exact_without_memory_in_x(method):
    model, system, y, _ = problem(0, A=0)
    ref.assert_same(hdm.smooth(system, y, method), ref.enumerate_posterior(model, y), 1e-9)


def test_ep_is_exact_on_two_frames():
    model, system, y, _ = problem(0, frames=2, missing=False)
    ref.assert_same(
        hdm.smooth(system, y, "ep"), ref.enumerate_posterior(model, y), 1e-9, ("state_probs", "log_evidence")
    )


@pytest.mark.parametrize("changes", [{}, CYCLE, SECOND_ORDER])
def test_ep_is_close_to_exact_and_closer_than_kim(changes):
    errors = []
    for seed in range(8):
        _, system, y, _ = problem(seed, frames=9, **changes)
        exact, *others = (hdm.smooth(system, y, method) for method in ("exact", "ep", "kim"))
        errors.append([np.abs(other.state_probs - exact.state_probs).mean() for other in others])
        assert np.abs(others[0].mean - exact.mean).mean() < 0.03
    ep, kim = np.mean(errors, 0)
    assert ep < min(0.005, kim)


VARIATIONAL = [
    Structured(**TIGHT),
    Structured(start="uniform", **TIGHT),
    Mixture(**TIGHT),
    Mixture(start="targets", **TIGHT),
    Mixture(chain=False, **TIGHT),
]


@pytest.mark.parametrize("method", VARIATIONAL, ids=str)
@pytest.mark.parametrize("changes", [{}, CYCLE])
def test_bounds_rise_and_stay_under_the_evidence(method, changes):
    for seed in range(10):
        _, system, y, _ = problem(seed, frames=8, **changes)
        found = hdm.smooth(system, y, method)
        assert found.evidence_kind == "lower bound"
        assert -np.inf < found.log_evidence <= hdm.smooth(system, y, "exact").log_evidence
        assert found.log_evidence == found.history[-1]
        assert (np.diff(found.history) > -1e-10).all()


def test_structured_is_a_fixed_point_of_dense_mean_field():
    model, system, y, _ = problem(2, frames=5)
    found, paths = hdm.smooth(system, y, Structured(**TIGHT)), ref.all_paths(2, 5)
    precisions = np.array([ref.path_precision(model, y, path) for path in paths])
    modes = np.array([ref.dense_posterior(model, y, path)[1].ravel() for path in paths])
    # q(x) depends on q(s) through its marginals alone.
    weights = found.state_probs[np.arange(5), paths].prod(1)
    cov = np.linalg.inv(np.tensordot(weights, precisions, 1))
    mean = (cov @ np.einsum("p,pij,pj->i", weights, precisions, modes)).reshape(5, 2)
    scores = np.array([ref.free_energy(model, y, path, mean, cov) for path in paths])
    assert_allclose(found.mean, mean, atol=1e-6)
    assert_allclose(found.cov, ref.blocks(cov, 2), atol=1e-6)
    assert_allclose(found.log_evidence, logsumexp(scores), atol=1e-8)
    assert_allclose(
        found.state_probs, np.tensordot(np.exp(scores - logsumexp(scores)), np.eye(2)[paths], 1), atol=1e-6
    )
    assert (found.path == paths[scores.argmax()]).all()


def mixture_scores(model, y, found, paths):
    """Lee 10.2: the score of each whole path under the fitted Gaussians."""
    times = np.arange(len(y))
    return np.array(
        [
            ref.free_energy(model, y, p, found.state_means[times, p], block_diag(*found.state_covs[times, p]))
            for p in paths
        ]
    )


def test_mixture_solves_lees_equations():
    model, system, y, _ = problem(2, frames=5)
    found, paths = hdm.smooth(system, y, Mixture(**TIGHT)), ref.all_paths(2, 5)
    scores = mixture_scores(model, y, found, paths)
    weights = np.exp(scores - logsumexp(scores))
    assert_allclose(found.log_evidence, logsumexp(scores), atol=1e-9)
    assert_allclose(found.state_probs, np.tensordot(weights, np.eye(2)[paths], 1), atol=1e-9)
    assert_allclose(found.mean, np.einsum("tk,tki->ti", found.state_probs, found.state_means), atol=1e-12)
    # 9.56 and 9.57 as one dense system over every frame, state and dimension.
    lhs, rhs = np.zeros((20, 20)), np.zeros(20)
    for weight, path in zip(weights, paths, strict=True):
        entries = np.arange(20).reshape(5, 2, 2)[np.arange(5), path].ravel()
        precision = weight * ref.path_precision(model, y, path)
        lhs[np.ix_(entries, entries)] += precision
        rhs[entries] += precision @ ref.dense_posterior(model, y, path)[1].ravel()
    assert_allclose(found.state_means.ravel(), np.linalg.solve(lhs, rhs), atol=1e-5)
    precisions = ref.blocks(lhs, 2) / found.state_probs.reshape(-1, 1, 1)
    assert_allclose(found.state_covs.reshape(-1, 2, 2), np.linalg.inv(precisions), atol=1e-5)


@pytest.mark.parametrize(("decoder", "penalty"), [("posterior", 0.0), ("scores", 0.0), ("scores", 30.0)])
def test_both_decoders_find_the_best_path(decoder, penalty):
    paths, changed = ref.all_paths(2, 6), []
    for seed in range(4):
        model, system, y, _ = problem(seed, P=0.5)
        found = hdm.smooth(system, y, Mixture(decoder=decoder, switch_penalty=penalty))
        scores = mixture_scores(model, y, found, paths)
        best = (scores - penalty * (np.diff(paths) != 0).sum(1)).argmax()
        assert (found.path == paths[best]).all()
        changed.append(best != scores.argmax())
    assert any(changed) == (penalty > 0)


def test_mixture_without_the_chain_has_the_factorised_bound():
    model, system, y, _ = problem(2, frames=5)
    found, paths = hdm.smooth(system, y, Mixture(chain=False, **TIGHT)), ref.all_paths(2, 5)
    weights = found.state_probs[np.arange(5), paths].prod(1)
    assert_allclose(
        found.log_evidence, weights @ (mixture_scores(model, y, found, paths) - np.log(weights)), atol=1e-9
    )


@pytest.mark.parametrize("changes", [{}, CYCLE, SECOND_ORDER])
def test_gibbs_converges_to_the_exact_posterior(changes):
    _, system, y, _ = problem(1, frames=8, **changes)
    found = hdm.smooth(system, y, Gibbs(sweeps=4000))
    ref.assert_same(found, hdm.smooth(system, y, "exact"), 0.03, ("state_probs", "mean", "cov"))
    assert found.converged
    assert found.evidence_kind == "none"


def test_nuts_converges_to_the_exact_posterior():
    _, system, y, _ = problem(1, frames=8)
    found = hdm.smooth(system, y, NUTS(draws=3000))
    ref.assert_same(found, hdm.smooth(system, y, "exact"), 0.08, ("state_probs", "mean", "cov"))
    assert found.converged
    assert found.diagnostics["ess"] > 200


def test_svi_gives_a_close_lower_bound():
    for seed in range(4):
        _, system, y, _ = problem(seed, frames=8)
        found, exact = hdm.smooth(system, y, "svi"), hdm.smooth(system, y, "exact")
        assert exact.log_evidence - 1.5 < found.log_evidence < exact.log_evidence
        assert (np.abs(found.mean - exact.mean) ** 2 < 0.5 * np.diagonal(exact.cov, 0, 1, 2)).all()
        assert found.converged


@pytest.mark.parametrize(
    "method",
    [
        Structured(max_iterations=1),
        Mixture(max_iterations=1),
        Gibbs(sweeps=3, warmup=1),
        SVI(steps=10),
        NUTS(draws=6, warmup=2),
    ],
    ids=str,
)
def test_a_short_run_is_not_called_converged(method):
    _, system, y, _ = problem(0, frames=16)
    assert not hdm.smooth(system, y, method).converged


@pytest.mark.parametrize("method", ["exact", "ep", "kim", "structured", "mixture", "gibbs"])
@pytest.mark.parametrize("known", ["states", "transcript"])
def test_known_states_and_transcripts_restrict_the_paths(method, known):
    model, system, y, _ = problem(3, frames=7)
    states, transcript = np.array([-1, 1, -1, -1, 0, -1, -1]), [1, 0, 1]

    def keep(path):
        if known == "states":
            return ((states < 0) | (states == path)).all()
        return [state for state, _ in itertools.groupby(path)] == transcript

    sequence = hdm.Sequence(y, states=states) if known == "states" else hdm.Sequence(y, transcript=transcript)
    found, expected = hdm.smooth(system, sequence, method), ref.enumerate_posterior(model, y, keep)
    assert keep(found.path)
    assert not found.state_probs[expected.state_probs == 0].any()
    if found.evidence_kind == "lower bound":
        assert expected.log_evidence - 4 < found.log_evidence < expected.log_evidence
    else:
        only = {"gibbs": ("state_probs", "mean"), "kim": ("log_evidence",)}
        fields = only.get(method, ("state_probs", "mean", "log_evidence"))
        ref.assert_same(found, expected, 1e-9 if method == "exact" else 0.05, fields)
    if method == "mixture":
        assert_allclose(found.mean, np.einsum("tk,tki->ti", found.state_probs, found.state_means))


def test_a_seed_decides_the_result_and_global_precision_is_untouched():
    _, system, y, _ = problem(0, frames=20)
    first, again, other = (hdm.smooth(system, y, "gibbs", seed) for seed in (1, 1, 2))
    assert (first.mean == again.mean).all()
    assert (first.mean != other.mean).any()
    assert type(first.mean) is np.ndarray
    assert first.mean.dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_new_lengths_and_values_reuse_compiled_code(request):
    _, system, y, _ = problem(0, frames=20)
    hdm.smooth(system, y)
    request.getfixturevalue("no_compiling")
    for seed, frames in enumerate((9, 77, 256)):
        _, system, y, _ = problem(seed, frames)
        assert hdm.smooth(system, y).mean.shape == (frames, 2)
