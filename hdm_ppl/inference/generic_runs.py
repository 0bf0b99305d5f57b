"""NumPyro's SVI and NUTS on the latent path, given their best chance.

Both see the density that `sum_out_states` declares. Their variable is x in coordinates that make
`ep`'s state-averaged posterior standard normal: a fixed linear map that puts them in the right
region, removes most of the correlation between frames, and makes them independent of units.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import infer
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density

from hdm_ppl.inference.beliefs import Marginals, blend, likeliest_path, likeliest_states
from hdm_ppl.inference.ep import state_chain
from hdm_ppl.inference.generic import NUTS, SVI
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import compiled, parallel_map, power_of_two
from hdm_ppl.inference.sampling import R_HAT_LIMIT, Draws, pool, r_hat_and_ess, stack_draws, thinning
from hdm_ppl.inference.stepping import TRACING, Loop, Span, nuts_block, run_loop, svi_block
from hdm_ppl.inference.task import Task
from hdm_ppl.inference.variational import averaged_chain
from hdm_ppl.kernels import discrete_chain, gaussian_chain
from hdm_ppl.kernels.discrete_chain import Scores
from hdm_ppl.kernels.frames import real_frames
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.gaussian_chain import Steps
from hdm_ppl.kernels.small import diagonal
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.features import Feature
from hdm_ppl.system.layout import Layout
from hdm_ppl.system.observe import log_joint, mode_probs, scores_given
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.system import System


class _Target(NamedTuple):
    system: System
    data: Padded
    problem: Problem
    coordinates: Steps

    @property
    def layout(self) -> Layout:
        return self.system.process.layout

    @property
    def shape(self) -> tuple[int, int]:
        """Of the noise, which drives the free entries of the stack."""
        return self.problem.padded, len(self.layout.free)

    def free(self, noise: Float[Array, "T free"]) -> Float[Array, "T free"]:
        if self.layout.is_plain:
            return gaussian_chain.sample_chain(self.coordinates, noise)
        placed = noise @ np.eye(self.layout.size)[self.layout.free]
        return gaussian_chain.sample_chain(self.coordinates, placed)[:, self.layout.free]

    def scores(self, free: Float[Array, "T free"]) -> Scores:
        if self.system.is_linear and self.layout.is_plain:  # its evidence needs computing only once
            return self.problem.scores_given(free)
        return scores_given(self.system, self.data, free)[1]


@partial(compiled, static_argnums=0)
def _coordinates(averaged: bool, problem: Problem, probs: Array) -> Steps:
    """The copies in a stack have no noise to average, so there it follows the likeliest states."""
    chain = averaged_chain(problem, probs) if averaged else problem.along(likeliest_states(problem, probs))
    return gaussian_chain.posterior_steps(gaussian_chain.condition(*chain, problem.length), problem.length)


def _target(task: Task) -> _Target:
    frames = power_of_two(len(task.sequence))  # padding costs these methods time
    averaged = not task.system.has(Feature.HIGHER_ORDER)
    coordinates = jax.tree.map(
        lambda x: x[:frames], _coordinates(averaged, task.problem, state_chain(task.problem)[0])
    )
    return _Target(task.system, task.sequence.padded(frames), task.problem.cut(frames), coordinates)


def _program(target: _Target) -> None:
    problem = target.problem
    padding = ~problem.real()[:, None]
    noise = numpyro.sample("noise", dist.Normal().expand(target.shape).mask(padding).to_event(2))
    scales = jax.vmap(diagonal)(target.coordinates.table.root)[:, target.layout.free]
    log_jacobian = real_frames(jnp.log(scales), problem.length).sum()
    numpyro.factor("joint", log_joint(problem, target.scores(target.free(noise))) + log_jacobian)


def _summarize(
    target: _Target, noises: Float[Array, "draws T n"], key: PRNGKeyArray
) -> tuple[Marginals, Draws]:
    problem, stride = target.problem, thinning(len(noises), noises[0].size)
    frames, size = problem.padded, target.layout.size
    flat = Moments(jnp.zeros((frames, size)), jnp.zeros((frames, size, size)))

    def include(average: Marginals, draw: tuple[Array, Array]) -> tuple[Marginals, Array]:
        free = target.free(draw[1])
        new = Marginals(
            mode_probs(problem, target.scores(free)), flat._replace(mean=target.layout.stack(free))
        )
        return blend(average, new, 1 / (draw[0] + 1)), free

    def complete(draw: tuple[Array, Array]) -> Draws:
        transitions, _ = discrete_chain.condition(target.scores(draw[0]), problem.length)
        return Draws(
            discrete_chain.sample_path(transitions, draw[1], problem.length), target.layout.stack(draw[0])
        )

    empty = Marginals(jnp.zeros_like(problem.evidence.value), flat)
    marginals, paths = lax.scan(include, empty, (jnp.arange(len(noises)), noises))
    paths = paths[::stride]
    return marginals, lax.map(complete, (paths, jax.random.uniform(key, paths.shape[:2])))


def _svi(method: SVI, target: _Target) -> infer.SVI:
    guide = AutoNormal(
        _program, init_loc_fn=infer.init_to_value(values={"noise": jnp.zeros(target.shape)}), init_scale=1.0
    )
    optimizer = optax.adam(optax.cosine_decay_schedule(method.learning_rate, method.steps, alpha=0.02))
    return infer.SVI(_program, guide, optimizer, infer.Trace_ELBO())


@partial(compiled, static_argnums=0)
def _svi_block(method: SVI, target: _Target, key: PRNGKeyArray, span: Span) -> tuple[Loop, dict]:
    svi = _svi(method, target)
    loop = svi_block(svi.update, svi.init(key, target), method.steps, span, target)
    return loop, svi.get_params(loop.state[0])


@partial(compiled, static_argnums=0)
def _draw_from_guide(
    count: int, target: _Target, params: dict, draw_key: PRNGKeyArray, state_key: PRNGKeyArray
) -> tuple[Marginals, Draws, Array]:
    posterior = dist.Normal(params["noise_auto_loc"], params["noise_auto_scale"])
    noises = posterior.sample(draw_key, (count,))

    def log_weight(noise: Array) -> Array:
        noise = real_frames(noise, target.problem.length)
        padding = jnp.where(
            target.problem.real()[:, None], posterior.log_prob(noise), dist.Normal().log_prob(noise)
        )
        return log_density(_program, (target,), {}, {"noise": noise})[0] - padding.sum()

    return *_summarize(target, noises, state_key), lax.map(log_weight, noises)


def judge_svi(bounds: Float[np.ndarray, " steps"], frames: int) -> tuple[bool, float]:
    """Whether the sampled bound has levelled off, and its gain over the last tenth of the steps."""
    window = len(bounds) // 10
    if window < 10:
        return False, np.inf
    last, earlier = bounds[-window:], bounds[-2 * window : -window]
    gain = float(last.mean() - earlier.mean())
    return bool(abs(gain) < 3 * last.std() * np.sqrt(2 / window) + 1e-3 * frames), gain


def run_svi(method: SVI, task: Task) -> Posterior:
    target, keys = _target(task), jax.random.split(jax.random.key(task.seed), 3)
    loop = run_loop(lambda span: _svi_block(method, target, keys[0], span)[0], method.steps)
    params, history = _svi_block(method, target, keys[0], (loop, 0, 0))[1], -np.asarray(loop.kept)
    with TRACING:
        found = _draw_from_guide(method.draws, target, params, keys[1], keys[2])
    marginals, draws, log_weights = jax.device_get(found)
    error = log_weights.std() / np.sqrt(method.draws)
    converged, gain = judge_svi(history, len(task.sequence))
    return method.posterior(
        task,
        marginals,
        likeliest_path(target.problem, marginals.probs),
        log_weights.mean() - 3 * error,
        converged,
        history=history,
        diagnostics={"last_gain": gain, "standard_error": float(error)},
        draws=stack_draws(task, [draws]),
    )


@partial(compiled, static_argnums=0)
def _nuts_block(method: NUTS, target: _Target, keys: PRNGKeyArray, span: Span) -> Loop:
    kernel = infer.NUTS(
        _program, target_accept_prob=method.target_accept, max_tree_depth=method.max_tree_depth
    )
    start = {"noise": jax.random.normal(keys[0], target.shape)}
    return nuts_block(kernel, keys[1], start, method.warmup, method.draws, span, target)


@compiled
def _summarize_chain(target: _Target, noises: Array, key: PRNGKeyArray) -> tuple[Marginals, Draws, Array]:
    return *_summarize(target, noises, key), lax.map(target.free, noises)


def run_nuts(method: NUTS, task: Task) -> Posterior:
    target, keys = _target(task), jax.random.split(jax.random.key(task.seed), method.chains)

    def chain(key: PRNGKeyArray) -> tuple:
        keys = jax.random.split(key, 3)
        z, diverging = run_loop(partial(_nuts_block, method, target, keys), method.warmup + method.draws).kept
        return jax.device_get((*_summarize_chain(target, z["noise"], keys[2]), diverging))

    averages, draws, paths, diverging = zip(*parallel_map(chain, keys), strict=True)
    marginals = pool(list(averages))
    r_hat, ess = r_hat_and_ess(task.trim(paths, axis=2))
    diagnostics = {
        "r_hat": float(np.quantile(r_hat, 0.99, method="higher")),
        "max_r_hat": float(r_hat.max()),
        "ess": float(ess.min()),
        "divergences": float(np.sum(diverging)),
    }
    return method.posterior(
        task,
        marginals,
        likeliest_path(target.problem, marginals.probs),
        np.nan,
        diagnostics["r_hat"] < R_HAT_LIMIT and diagnostics["divergences"] == 0,
        diagnostics=diagnostics,
        draws=stack_draws(task, list(draws)),
    )
