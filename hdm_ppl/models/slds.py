"""The linear dynamical system, with and without switching."""

import numpy as np
import numpyro.distributions as dist
from jaxtyping import ArrayLike

from hdm_ppl.models.priors import (
    check_sizes,
    sample,
    sample_chain,
    sample_cov,
    sample_emission,
    sample_matrix,
)
from hdm_ppl.models.scaling import center_and_scale
from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.dynamics import Gaussian, LinearDynamics
from hdm_ppl.system.observe import Program, observe
from hdm_ppl.system.sequence import Data
from hdm_ppl.system.system import System


def _sample_dynamics(state_dim: int, *states: int) -> LinearDynamics:
    return LinearDynamics(
        sample_matrix("dynamics_matrix", state_dim, *states),
        sample("dynamics_bias", dist.Normal(0.0, 1.0), *states, state_dim),
        sample_cov("dynamics_cov", np.full(state_dim, 0.02), *states),
    )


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
    check_sizes(stickiness, num_states=num_states, state_dim=state_dim)
    states = (num_states,)

    def model(y: Data) -> None:
        level, spread = center_and_scale(y, center, scale)
        chain, dynamics = sample_chain(num_states, stickiness), _sample_dynamics(state_dim, *states)
        emission = sample_emission(level, spread, state_dim, *states * switching_emission)
        observe(
            "slds", System(chain, dynamics, emission, Gaussian(np.zeros(state_dim), np.eye(state_dim))), y
        )

    return model


def lds(state_dim: int, *, scale: ArrayLike | None = None, center: ArrayLike | None = None) -> Program:
    """The linear dynamical system: `slds` with one state, and without its chain."""
    check_sizes(state_dim=state_dim)

    def model(y: Data) -> None:
        level, spread = center_and_scale(y, center, scale)
        dynamics, emission = _sample_dynamics(state_dim), sample_emission(level, spread, state_dim)
        start = Gaussian(np.zeros(state_dim), np.eye(state_dim))
        observe("lds", System(MarkovChain(np.ones(1), np.ones((1, 1))), dynamics, emission, start), y)

    return model
