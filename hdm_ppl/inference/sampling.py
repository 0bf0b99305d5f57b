"""What the sampling methods share: keeping a bounded number of draws, and comparing chains."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from hdm_ppl.inference.beliefs import Marginals, blend
from hdm_ppl.inference.task import Task

R_HAT_LIMIT = 1.05
_MOST_DRAWS = 250
_MOST_KEPT_NUMBERS = 2**22


class Draws(NamedTuple):
    states: Int[Array, "draws T"]
    latent_path: Float[Array, "draws T n"]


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
    if draws.shape[1] < 4:
        return np.full(draws.shape[2:], np.inf), np.zeros(draws.shape[2:])
    constant = np.ptp(draws, axis=(0, 1)) <= 1e-12 * np.abs(draws).max(axis=(0, 1))
    with np.errstate(all="ignore"):
        r_hat, ess = split_gelman_rubin(draws), effective_sample_size(draws)
    return np.where(constant, 1.0, r_hat), np.where(constant, draws.shape[0] * draws.shape[1], ess)
