"""Draws of states and paths: making them, keeping a bounded number, and comparing chains."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hdm_ppl.inference.beliefs import Marginals, blend
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels import discrete_chain, gaussian_chain
from hdm_ppl.kernels.discrete_chain import Path, Transitions
from hdm_ppl.kernels.frames import Length
from hdm_ppl.kernels.switching import Problem

R_HAT_LIMIT = 1.05
_MOST_DRAWS = 250
_MOST_KEPT_NUMBERS = 2**22


class Draws(NamedTuple):
    states: Int[Array, "draws T"]
    latent_path: Float[Array, "draws T n"]


type Sampler = Callable[[PRNGKeyArray], Draws]  # one draw, of modes and the stack


@compiled
def draw_path(transitions: Transitions, key: PRNGKeyArray, length: Length) -> Path:
    return discrete_chain.sample_path(transitions, jax.random.uniform(key, (len(transitions),)), length)


def draw_latent(
    problem: Problem, chain: gaussian_chain.Conditioned, key: PRNGKeyArray
) -> Float[Array, "T n"]:
    noise = jax.random.normal(key, chain.conditionals.bias.shape)
    return gaussian_chain.sample_chain(
        gaussian_chain.posterior_steps(chain, problem.length), noise, problem.length
    )


@compiled
def given_path(problem: Problem, path: Path, key: PRNGKeyArray) -> Draws:
    chain = gaussian_chain.condition(*problem.along(path), problem.length)
    return Draws(path, draw_latent(problem, chain, jax.random.fold_in(key, 1)))


def chain_sampler(problem: Problem, transitions: Transitions) -> Sampler:
    """States from a Markov chain, and x from its posterior given those."""
    return lambda key: given_path(problem, draw_path(transitions, key, problem.length), key)


def thinning(draws: int, numbers_each: int) -> int:
    """The stride at which one chain's draws are kept for ArviZ."""
    return -(-draws // max(1, min(_MOST_DRAWS, _MOST_KEPT_NUMBERS // numbers_each)))


def stack_draws(task: Task, chains: list[Draws]) -> dict[str, np.ndarray]:
    states, latent = (
        np.stack([task.trim(chain, axis=1) for chain in site]) for site in zip(*chains, strict=True)
    )
    return {"states": task.as_states(states), "latent_path": latent[..., task.system.process.layout.latent]}


def pool(chains: list[Marginals]) -> Marginals:
    pooled = chains[0]
    for count, chain in enumerate(chains[1:], start=2):
        pooled = blend(pooled, chain, 1 / count)
    return pooled


def r_hat_and_ess(draws: Float[np.ndarray, "chains draws *rest"]) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat and effective sample size. A quantity that never varies has nothing to mix."""
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin  # slow to import

    if draws.shape[1] < 4:
        return np.full(draws.shape[2:], np.inf), np.zeros(draws.shape[2:])
    constant = np.ptp(draws, axis=(0, 1)) <= 1e-12 * np.abs(draws).max(axis=(0, 1))
    with np.errstate(all="ignore"):
        r_hat, ess = split_gelman_rubin(draws), effective_sample_size(draws)
    return np.where(constant, 1.0, r_hat), np.where(constant, draws.shape[0] * draws.shape[1], ess)
