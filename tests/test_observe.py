"""One program under each of NumPyro's own readers."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
import reference as ref
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, DiscreteHMCGibbs, Predictive, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from scipy.special import logsumexp

import hdm_ppl as hdm

MODEL = ref.random_model(1)
KEY = jax.random.key(0)


def fixed(y):
    hdm.observe("it", ref.as_system(MODEL), y)


def walk(y):
    rate = numpyro.sample("rate", dist.Beta(8, 2))
    targets = numpyro.sample("targets", dist.Normal(0, 2).expand([3, 2]).to_event(2))
    system = hdm.System(
        chain=hdm.MarkovChain(jnp.ones(3) / 3, 0.85 * jnp.eye(3) + 0.05),
        dynamics=hdm.TargetDynamics(rate * jnp.eye(2), targets, 0.01 * jnp.eye(2)),
        emission=hdm.LinearEmission(jnp.eye(2), jnp.zeros(2), 0.1 * jnp.eye(2)),
        start=hdm.Gaussian(jnp.zeros(2), jnp.eye(2)),
    )
    hdm.observe("walk", system, y)


def test_predictive_draws_have_the_models_law():
    draws = Predictive(fixed, num_samples=20_000, parallel=True)(KEY, hdm.Sequence.blank(3, 3))
    prior = ref.enumerate_posterior(MODEL, np.full((3, 3), np.nan))
    states, x, y = (np.asarray(draws[f"it_{site}"]) for site in ("states", "latent", "observed"))
    assert_allclose(np.eye(2)[states].mean(0), prior.state_probs, atol=0.015)
    assert_allclose(x.mean(0), prior.mean, atol=0.03)
    assert_allclose(np.cov(x[:, 2].T), prior.cov[2], atol=0.04)
    for k in range(2):
        noise = y[states == k] - x[states == k] @ MODEL.C[k].T - MODEL.c[k]
        assert_allclose(noise.T @ noise / len(noise), MODEL.R[k], atol=0.02)


@pytest.mark.parametrize("program", [walk, hdm.models.slds(3, 2, scale=1.0)])
def test_programs_simulate_and_render(program):
    name, blanks = (
        "walk" if program is walk else "slds",
        [hdm.Sequence.blank(frames, 2) for frames in (12, 5)],
    )
    draws = Predictive(program, num_samples=3)(KEY, blanks)
    assert draws[f"{name}_states"].shape == (3, 2, 12)
    assert np.isfinite(draws[f"{name}_observed"][:, 1, :5]).all()
    assert np.isnan(draws[f"{name}_observed"][:, 1, 5:]).all()
    graph = numpyro.render_model(program, (np.ones((12, 2)),)).source
    for edge in (f"{name}_states -> {name}_latent", f"{name}_latent -> {name}_observed"):
        assert edge in graph
    assert f"{'rate' if program is walk else 'dynamics_matrix'} -> {name}_latent" in graph
    assert f"{'rate' if program is walk else 'dynamics_matrix'} -> {name}_states" not in graph


def test_log_density_is_the_joint_and_padding_adds_nothing(float64):
    (y, path, x), (short_y, short_path, short_x) = ref.draw(MODEL, 6), ref.draw(MODEL, 2, seed=1)
    y[1, 0] = y[3] = np.nan
    one = ref.log_joint(MODEL, y, path, x)
    assert_allclose(log_density(fixed, (y,), {}, {"it_states": path, "it_latent": x})[0], one)
    assert_allclose(log_density(fixed, (hdm.Sequence(y, states=path),), {}, {"it_latent": x})[0], one)
    values = {
        "it_states": np.stack([path, np.r_[short_path, 1, 0, 1, 1]]),
        "it_latent": np.stack([x, np.r_[short_x, x[2:]]]),
    }
    both = one + ref.log_joint(MODEL, short_y, short_path, short_x)
    assert_allclose(log_density(fixed, ([y, short_y],), {}, values)[0], both)
    assert_allclose(
        jax.jit(lambda ys: log_density(fixed, (ys,), {}, values)[0])([y, hdm.Sequence(short_y)]), both
    )


def test_summing_out_the_states_equals_enumeration(float64):
    y, _, x = ref.draw(MODEL, 5)
    y[1, 0] = np.nan
    paths = ref.all_paths(2, 5)
    joints = np.array([ref.log_joint(MODEL, y, path, x) for path in paths])
    total, trace = log_density(hdm.sum_out_states(fixed), (y,), {}, {"it_latent": x})
    assert_allclose(total, logsumexp(joints))
    assert_allclose(
        trace["it_state_probs"]["value"], np.tensordot(np.exp(joints - total), np.eye(2)[paths], 1)
    )


def test_a_programs_constants_serve_float32_and_float64():
    system, order, weights = ref.as_system(ref.random_model(0)), np.array([1, 0]), np.ones(2)

    def draw(key):
        sites = handlers.trace(handlers.seed(hdm.observe, key)).get_trace(
            "it", system, hdm.Sequence.blank(3, 3)
        )
        return weights * sites["it_latent"]["value"][0, order]

    single = jax.jit(draw).lower(jax.random.key(0))
    with jax.enable_x64(True):
        assert jax.jit(draw).lower(jax.random.key(0)).out_info.dtype == np.float64
    assert single.out_info.dtype == np.float32


def test_a_transcript_restricts_the_states_site(float64):
    sequence = hdm.Sequence(np.full((5, 3), np.nan), transcript=[1, 0])
    states = handlers.trace(handlers.seed(fixed, 0)).get_trace(sequence)["it_states"]["fn"]
    paths = ref.all_paths(2, 5)
    follows = (paths[:, 0] == 1) & (paths[:, -1] == 0) & (np.diff(paths) <= 0).all(1)
    expected = np.where(follows, [ref.log_chain(MODEL, path) for path in paths], -np.inf)
    assert_allclose(states.log_prob(paths), expected)
    assert np.isfinite(states.log_prob(states.sample(KEY, (50,)))).all()


def test_singular_noise_is_scored_on_its_range(float64):
    system = ref.as_system(ref.random_model(1, A=[[1.4, -0.49], [1, 0]], Q=[[0.3, 0], [0, 0]]))
    site = handlers.trace(handlers.seed(hdm.observe, 0)).get_trace("it", system, hdm.Sequence.blank(5, 3))[
        "it_latent"
    ]
    assert np.isfinite(site["fn"].log_prob(site["value"]))
    assert site["fn"].log_prob(site["value"].at[4, 1].add(0.1)) == -np.inf


@pytest.mark.parametrize(
    "kernel", [DiscreteHMCGibbs(NUTS(fixed)), NUTS(hdm.sum_out_states(fixed))], ids=["unchanged", "summed"]
)
def test_numpyros_mcmc_finds_the_exact_posterior_on_unequal_lengths(kernel):
    ys = [ref.draw(MODEL, frames, frames)[0] for frames in (4, 2)]
    mcmc = MCMC(kernel, num_warmup=300, num_samples=3000, progress_bar=False)
    mcmc.run(KEY, ys)
    draws = mcmc.get_samples()
    probs = draws["it_state_probs"] if "it_state_probs" in draws else np.eye(2)[draws["it_states"]]
    for number, y in enumerate(ys):
        exact = ref.enumerate_posterior(MODEL, y)
        assert_allclose(draws["it_latent"].mean(0)[number, : len(y)], exact.mean, atol=0.06)
        assert_allclose(probs.mean(0)[number, : len(y)], exact.state_probs, atol=0.06)


def test_plain_nuts_says_how_to_sum_out_the_states():
    with pytest.raises(RuntimeError, match="sum_out_states"):
        MCMC(NUTS(fixed), num_warmup=1, num_samples=1).run(KEY, np.zeros((3, 3)))


@pytest.mark.parametrize("summed", [False, True])
def test_numpyros_svi_learns_a_site(summed):
    truth = {"rate": 0.6, "targets": jnp.array([[2.0, 0], [-2, 0], [0, 2]])}
    draws = Predictive(handlers.substitute(walk, truth), num_samples=1)(KEY, hdm.Sequence.blank(150, 2))
    y, program = draws["walk_observed"][0], handlers.condition(walk, {"rate": 0.6})
    start = init_to_value(values={"walk_latent": y, "targets": 0.5 * truth["targets"]})
    program, y = (
        (hdm.sum_out_states(program), y)
        if summed
        else (program, hdm.Sequence(y, states=draws["walk_states"][0]))
    )
    guide = AutoNormal(program, init_loc_fn=start)
    result = SVI(program, guide, optax.adam(0.02), Trace_ELBO()).run(KEY, 3000, y, progress_bar=False)
    assert_allclose(guide.median(result.params)["targets"], truth["targets"], atol=0.25)
