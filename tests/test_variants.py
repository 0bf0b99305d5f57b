"""Every part against an independent posterior."""

import jax
import numpy as np
import pytest
import variants
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.distributions import Normal
from scipy.signal import lfilter

import hdm_ppl as hdm
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels.links import ALL_PAIRS
from hdm_ppl.methods import NUTS, Gibbs


def variances(cov):
    return np.diagonal(cov, axis1=1, axis2=2)


def assert_near(found, expected, probs, mean, variance=None):
    assert_allclose(found.state_probs, expected.state_probs, atol=probs)
    assert_allclose(found.mean.reshape(expected.mean.shape), expected.mean, atol=mean)
    if variance:
        assert_allclose(variances(found.cov).reshape(expected.mean.shape), expected.variance, rtol=variance)


@pytest.mark.parametrize("name", variants.LINEAR)
def test_exact_equals_enumeration(name):
    model, system, sequence = variants.linear_case(name)
    found, expected = hdm.smooth(system, sequence, "exact"), variants.enumerate_case(model, sequence.y)
    assert_near(found, expected, 1e-9, 1e-9, 1e-9)
    assert_allclose(found.log_evidence, expected.log_evidence, atol=1e-9)
    assert found.evidence_kind == "exact"
    assert (found.targets is None) == (model.target_cov is None)
    if found.targets is not None:
        assert_allclose(found.targets, expected.targets, atol=1e-9)
        assert_allclose(variances(found.target_cov), expected.target_variance, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["second order", "segmental targets", "transcript, segmental", "inputs", "landmarks"]
)
def test_ep_is_near_enumeration(name):
    model, system, sequence = variants.linear_case(name)
    found, expected = hdm.smooth(system, sequence, "ep"), variants.enumerate_case(model, sequence.y)
    assert_near(found, expected, 0.005, 0.005, 0.1)
    assert_allclose(found.log_evidence, expected.log_evidence, atol=0.005)


def test_the_other_smoothers_take_inputs():
    model, system, sequence = variants.linear_case("inputs")
    expected = variants.enumerate_case(model, sequence.y)
    assert_near(hdm.smooth(system, sequence, Gibbs(chains=1, sweeps=3000)), expected, 0.02, 0.03, 0.05)
    # With known states, both bounds have exact means, and `structured` is exact altogether.
    known = hdm.Sequence(sequence.y, [0, 0, 1, 1, 0, 1], inputs=sequence.inputs)
    model.states = known.states
    expected = variants.enumerate_case(model, sequence.y)
    structured, mixture = (hdm.smooth(system, known, method) for method in ("structured", "mixture"))
    assert_near(structured, expected, 1e-9, 1e-9, 1e-9)
    assert_allclose(structured.log_evidence, expected.log_evidence)
    assert_near(mixture, expected, 1e-9, 1e-6)
    assert mixture.log_evidence < expected.log_evidence


@pytest.mark.slow
def test_nuts_on_a_second_order_agrees_with_enumeration():
    model, system, sequence = variants.linear_case("second order")
    found = hdm.smooth(system, sequence, NUTS(draws=3000, warmup=300, chains=1))
    assert_near(found, variants.enumerate_case(model, sequence.y), 0.04, 0.05, 0.15)


@pytest.mark.parametrize("name", variants.SCALAR)
def test_auto_is_near_the_posterior_on_a_grid(name):
    system, y = variants.scalar_case(name)
    found, expected = hdm.smooth(system, y), variants.on_grid(name, y)
    assert_near(found, expected, 0.08, 0.07)
    assert 0.85 < np.median(found.cov[:, 0, 0] / expected.variance) < 1.15
    assert_allclose(
        found.log_evidence, expected.log_evidence, atol=(0.02 if name == "cepstra" else 0.01) * len(y)
    )
    assert (found.evidence_kind, found.converged) == ("approximation", True)


@pytest.mark.parametrize("dof", [1e5, 1e6, 1e16])
def test_student_noise_tends_to_gaussian_noise(dof, float64):
    frame = hdm.Sequence([[1.0, 2, 3]]).padded(1).frames()
    gaussian, student = (hdm.LinearEmission(None, np.zeros(3), np.eye(3), dof=one) for one in (None, dof))
    values = [jax.vmap(part.log_density)(np.zeros((1, 0)), frame) for part in (student, gaussian)]
    assert_allclose(values[0] - values[1], (14**2 - 6 * 14 + 3) / 4 / dof, atol=1e-7)


def test_evidence_is_called_exact_or_a_bound_only_if_it_is():
    system, y = variants.scalar_case("function")
    assert hdm.smooth(system, y, "structured").evidence_kind == "approximation"
    one_path = hdm.smooth(system, hdm.Sequence(y, np.zeros(len(y), int)))
    assert (one_path.method, one_path.evidence_kind) == ("exact", "approximation")


def test_step_control_finds_the_mode_where_whole_steps_diverge():
    """Newton's method on arctan overshoots further each time."""
    one = np.eye(1)
    emission = hdm.NonlinearEmission(jax.numpy.arctan, [0.0], 0.01 * one)
    system = hdm.System(
        hdm.MarkovChain([1.0], one),
        hdm.LinearDynamics(one, [0.0], one),
        emission,
        hdm.Gaussian([6.0], 100 * one),
    )
    found, grid = hdm.smooth(system, [[0.2]]), np.linspace(-1, 1, 20001)
    assert found.converged
    assert_allclose(
        found.mean[0], grid[np.argmin((np.arctan(grid) - 0.2) ** 2 / 0.01 + (grid - 6) ** 2 / 100)], atol=2e-4
    )


def test_listing_sources_changes_nothing(float64):
    """Durations give each mode few sources, and hard landmarks fewer still."""
    _, plain, _ = variants.linear_case("plain")
    chain = hdm.DurationChain(variants.PI, variants.P, np.full(6, 1 / 6))
    system = hdm.System(chain, plain.dynamics, plain.emission, plain.start)
    y = hdm.simulate(plain, 30).y
    problem = Task(system, hdm.Sequence(y, landmarks=[7, 20])).problem
    assert problem.links.sources is not None
    assert problem.held_links is not None
    dense = problem._replace(links=ALL_PAIRS, held_links=None)
    sparse, dense = (hdm.methods.EP().run(one) for one in (problem, dense))
    assert_allclose(sparse.log_evidence, dense.log_evidence)
    assert_allclose(sparse.beliefs.moves, dense.beliefs.moves, atol=1e-9)
    weighted = (one.beliefs.pairs.after.mean * one.beliefs.probs[:, None] for one in (sparse, dense))
    assert_allclose(*weighted, atol=1e-8)


def test_streams_equal_their_product_and_factored_is_near_it():
    system, written_out = variants.stream_case()
    y = hdm.simulate(written_out(), 200).y
    y[50:55] = y[70, 0] = np.nan
    product, expected, factored = (
        hdm.smooth(system, y),
        hdm.smooth(written_out(), y),
        hdm.smooth(system, y, "factored"),
    )
    for field in ("state_probs", "mean", "cov", "log_evidence"):
        assert_allclose(getattr(product, field), getattr(expected, field), atol=1e-9)
    assert (product.stream_paths[0] * 2 + product.stream_paths[1] == product.path).all()
    assert factored.converged
    assert np.abs(np.subtract(factored.stream_probs, product.stream_probs)).mean() < 0.01
    assert (np.abs(factored.mean - product.mean) < variances(product.cov) ** 0.5 / 2).all()
    assert_allclose(factored.log_evidence, product.log_evidence, atol=0.03 * len(y))


def test_streams_beyond_any_product_are_simulated_and_smoothed():
    system, _ = variants.stream_case(count=10)
    y, states, _ = hdm.simulate(system, 200)
    found = hdm.smooth(system, y)
    assert found.method == "factored"
    assert np.mean(np.equal(found.stream_paths, np.unravel_index(states, [2] * 10))) > 0.9


def test_cepstra_are_those_of_the_all_pole_filter(float64):
    rng = np.random.default_rng(0)
    for x in np.hstack([np.sort(rng.uniform(200, 3900, (20, 4))), rng.uniform(40, 400, (20, 4))]):
        poles = np.exp((-np.pi * x[4:] + 2j * np.pi * x[:4]) / 8000)
        response = lfilter([1], np.poly(np.r_[poles, poles.conj()]).real, np.arange(8192) == 0)
        expected = 2 * np.fft.irfft(np.log(np.abs(np.fft.rfft(response))))[1:16]
        assert_allclose(hdm.Cepstra(8000)(x), expected, atol=1e-9)
        # The chord across the middle half of a half cycle errs by 0.03 of the amplitude.
        assert (np.abs(hdm.Cepstra(8000, piecewise=True)(x) - expected) < 0.06 * 8 / np.arange(1, 16)).all()
    on_knots = np.array([500.0, 3000, 100, 250])
    assert_allclose(hdm.Cepstra(8000, 1, piecewise=True)(on_knots), hdm.Cepstra(8000, 1)(on_knots))


def test_stable_matrices_are_stable_and_keep_their_zeros(float64):
    rng = np.random.default_rng(0)
    raw = (
        rng.normal(size=(300, 4, 4))
        * (rng.random((300, 4, 4)) < 0.5)
        * np.geomspace(1e-3, 1e4, 300)[:, None, None]
    )
    found, radius = np.array(hdm.models.stable(raw)), np.abs(np.linalg.eigvals(raw)).max(1)
    assert (np.abs(np.linalg.eigvals(found)) < 1).all()
    assert ((found == 0) == (raw == 0)).all()
    assert_allclose(found[radius < 0.95], raw[radius < 0.95], rtol=1e-5)


def test_left_to_right_and_stationary_chains():
    assert_allclose(
        hdm.MarkovChain.left_to_right([0.9, 0.8, 0.5]).transition_probs,
        [[0.9, 0.1, 0], [0, 0.8, 0.2], [0, 0, 1]],
    )
    assert_allclose(hdm.MarkovChain.stationary(variants.P).initial_probs, [0.4, 0.6])


def test_the_sites_of_a_recurrent_system_score_its_joint_density(float64):
    system, y = variants.scalar_case("recurrent")
    sites = handlers.trace(handlers.seed(hdm.observe, 0)).get_trace("it", system, y)
    s, x = sites["it_states"]["value"], np.array(sites["it_latent"]["value"])[:, 0]
    moves = system.chain.transition_probs[s[:-1]] * np.exp(np.outer(x[:-1], [0, -2.5]))
    steps = x[1:] - 0.7 * x[:-1] - 0.3 * np.array([-1, 1.5])[s[1:]]
    expected = np.log(variants.PI[s[0]]) + np.log(moves[np.arange(len(moves)), s[1:]] / moves.sum(1)).sum()
    expected += (
        variants.stats.norm(0, 0.5**0.5).logpdf(x[0]) + variants.stats.norm(0, 0.05**0.5).logpdf(steps).sum()
    )
    assert_allclose(
        sum(sites[name]["fn"].log_prob(sites[name]["value"]) for name in ("it_states", "it_latent")), expected
    )


def test_online_filtering_and_forecasts_take_inputs():
    model, system, sequence = variants.linear_case("inputs")
    online = hdm.OnlineFilter(system)
    for frame, inputs in zip(sequence.y, sequence.inputs, strict=True):
        online.update(frame, inputs)
    assert_allclose(online.log_likelihood, variants.enumerate_case(model, sequence.y).log_evidence, atol=1e-3)
    future = hdm.Sequence.blank(2, 2, inputs=sequence.inputs[4:])
    found = hdm.forecast(system, sequence.cut(0, 4), future, draws=20_000)
    expected = variants.enumerate_case(model, np.vstack([sequence.y[:4], future.y]))
    assert_allclose(found.state_probs, expected.state_probs[4:], atol=1e-3)
    offsets = np.einsum("tk,kmp,tp->tm", expected.state_probs[4:], model.to_y, future.inputs)
    assert_allclose(found.mean, expected.mean[4:] @ variants.C.T + variants.BIAS + offsets, atol=2e-3)
    assert_allclose(found.draws.mean(0), found.mean, atol=0.04)


def test_the_online_filter_controls_its_steps():
    """One tangent at the prediction would send x to about 25."""
    one, grid = np.eye(1), np.linspace(3, 6, 3001)
    system = hdm.System(
        hdm.MarkovChain([1.0], one),
        hdm.LinearDynamics(one, [0.0], one),
        hdm.PoissonEmission(one, [0.0]),
        hdm.Gaussian([0.0], one),
    )
    joint = variants.stats.norm.pdf(grid) * variants.stats.poisson(np.exp(grid)).pmf(100)
    found = hdm.OnlineFilter(system).update([100])
    assert_allclose(found.mean, np.average(grid, weights=joint), atol=1e-3)
    assert_allclose(found.log_density, np.log(np.trapezoid(joint, grid)), atol=0.01)


def _system(**changes):
    return hdm.System(
        **{
            role: getattr(variants.linear_case("plain")[1], role)
            for role in ("chain", "dynamics", "emission", "start")
        }
        | changes
    )


def _smooth(case, y=((0.0, 1.0),) * 6, **known):
    return hdm.smooth(variants.linear_case(case)[1], hdm.Sequence(y, **known))


def _closure(y):
    slope = hdm.models.stable(np.eye(2))
    hdm.observe("it", _system(emission=hdm.NonlinearEmission(lambda x: slope @ x, np.zeros(2), np.eye(2))), y)


class _Joint(hdm.Emission):
    bias: jax.Array

    axes = {"bias": ("channel",)}

    def distribution(self, x, frame):
        return Normal(x + self.bias).to_event(1)


MISTAKES = {
    "takes 2 inputs, but the sequence has 0": lambda: _smooth("inputs"),
    "inputs has NaN or infinity at frame 1": lambda: _smooth("inputs", inputs=[0, np.nan, 0, 0, 0, 0]),
    "inputs has 2 entries": lambda: _smooth("inputs", inputs=np.zeros((2, 6))),
    "need every frame's state": lambda: _smooth("anticipation"),
    "needs every earlier frame": lambda: _smooth("autoregression", [[0, 1], [np.nan, 1], [0, 0]]),
    "probability zero to the states, by frame 3": lambda: _smooth("durations", states=[0] * 6),
    "probability zero to the states and landmarks": lambda: _smooth(
        "plain", states=[0, 1, 1, 1, 1, 1], landmarks=[5]
    ),
    "landmarks has the frame 9": lambda: _smooth("plain", landmarks=[9]),
    "frame numbers, which are whole": lambda: _smooth("plain", landmarks=[0.25]),
    "negative variance": lambda: _smooth("plain", noise=[-1] * 6),
    "needs counts, but y is 0.5": lambda: hdm.smooth(variants.scalar_system("poisson"), [[1, 0.5]]),
    "gives the shape \\(2,\\), but the bias has 3": lambda: _system(
        emission=hdm.NonlinearEmission(abs, np.zeros(3), np.eye(3))
    ),
    "an even size": lambda: variants.scalar_system("function").map_parts(
        lambda _: hdm.NonlinearEmission(hdm.Cepstra(8000, 2), [0, 0], np.eye(2)), {"emission"}
    ),
    "a JAX array that the program made": lambda: hdm.fit(_closure, np.ones((5, 2))),
    "lists of one length": lambda: _system(chain=[hdm.MarkovChain([1], [[1]])]),
    "is None, but the system has an x": lambda: _system(
        emission=hdm.LinearEmission(None, np.zeros(2), np.eye(2))
    ),
    "past the limit of 1,024": lambda: _system(
        chain=hdm.DurationChain(variants.PI, variants.P, np.full(1000, 0.001))
    ),
    "over independent channels": lambda: hdm.smooth(_system(emission=_Joint(np.zeros(2))), np.ones((3, 2))),
    "order is 0": lambda: hdm.TargetDynamics(np.eye(1), [0], np.eye(1), order=0),
    "duration_probs sums to 2": lambda: hdm.DurationChain([1], [[1]], [1, 1]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
