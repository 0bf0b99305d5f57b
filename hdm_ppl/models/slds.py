"""The switching linear dynamical system."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import ArrayLike

from hdm_ppl.models.scaling import center_and_scale
from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.linear import Gaussian, LinearDynamics, LinearEmission
from hdm_ppl.system.observe import Program, observe
from hdm_ppl.system.sequence import Data
from hdm_ppl.system.system import System


def slds(
    num_states: int,
    state_dim: int,
    *,
    switching_emission: bool = False,
    stickiness: float = 10.0,
    scale: ArrayLike | None = None,
    center: ArrayLike | None = None,
) -> Program:
    """A program in which each state has its own linear dynamics. x has about unit size.

    Args:
        num_states: the number of discrete states.
        state_dim: the size of x.
        switching_emission: give each state its own emission too, as in Lee 9.1.
        stickiness: the prior's extra count for staying in a state.
        scale, center: the spread and level of the channels, one number or one a channel. By
            default they come from the data; simulation needs `scale`.
    """
    for name, size in (("num_states", num_states), ("state_dim", state_dim)):
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"{name} is {size!r}; it must be a whole number, at least 1")
    if not stickiness >= 0:
        raise ValueError(f"stickiness is {stickiness!r}; it must not be negative")
    states, identity = (num_states,), np.eye(state_dim)
    emitters = states if switching_emission else ()

    def sample(name: str, prior: dist.Distribution, *shape: int) -> np.ndarray:
        return numpyro.sample(name, prior.expand(shape).to_event())

    def model(y: Data) -> None:
        level, spread = center_and_scale(y, center, scale)
        channels = len(spread)
        counts = np.full(num_states, 1 + 1 / num_states)
        chain = MarkovChain(
            sample("initial_probs", dist.Dirichlet(counts)),
            sample("transition_probs", dist.Dirichlet(counts + stickiness * np.eye(num_states)), *states),
        )
        dynamics = LinearDynamics(
            sample(
                "dynamics_matrix",
                dist.Normal(0.7 * identity, 0.3 / state_dim**0.5),
                *states,
                state_dim,
                state_dim,
            ),
            sample("dynamics_bias", dist.Normal(0.0, 1.0), *states, state_dim),
            sample("dynamics_cov", dist.InverseWishart(state_dim + 2.0, 0.02 * identity), *states),
        )
        emission = LinearEmission(
            sample("emission_matrix", dist.Normal(0.0, spread[:, None]), *emitters, channels, state_dim),
            sample("emission_bias", dist.Normal(level, spread), *emitters, channels),
            sample(
                "emission_cov",
                dist.InverseWishart(channels + 2.0, 0.1 * spread**2 * np.eye(channels)),
                *emitters,
            ),
        )
        observe("slds", System(chain, dynamics, emission, Gaussian(np.zeros(state_dim), identity)), y)

    return model
