"""Hidden Markov models, which have no x."""

import numpy as np
import numpyro.distributions as dist
from jaxtyping import ArrayLike

from hdm_ppl.models.priors import check_sizes, sample, sample_chain, sample_cov, sample_emission
from hdm_ppl.models.scaling import center_and_scale
from hdm_ppl.system.noisy_emissions import LinearEmission
from hdm_ppl.system.observe import Program, observe
from hdm_ppl.system.sequence import Data
from hdm_ppl.system.system import System


def hmm(
    num_states: int,
    *,
    stickiness: float = 10.0,
    scale: ArrayLike | None = None,
    center: ArrayLike | None = None,
) -> Program:
    """A program in which each state has its own Gaussian over the channels. Arguments are as for `slds`."""
    check_sizes(stickiness, num_states=num_states)

    def model(y: Data) -> None:
        level, spread = center_and_scale(y, center, scale)
        chain = sample_chain(num_states, stickiness)
        observe("hmm", System(chain, None, sample_emission(level, spread, 0, num_states), None), y)

    return model


def arhmm(
    num_states: int,
    lags: int = 1,
    *,
    stickiness: float = 10.0,
    scale: ArrayLike | None = None,
    center: ArrayLike | None = None,
) -> Program:
    """A program in which each state has its own autoregression. Its first `lags` frames are given."""
    check_sizes(stickiness, num_states=num_states, lags=lags)

    def model(y: Data) -> None:
        level, spread = center_and_scale(y, center, scale)
        channels, chain = len(spread), sample_chain(num_states, stickiness)
        ratios = spread[:, None] / spread[np.arange(lags * channels) % channels]
        prior = dist.Normal(0.5 * np.eye(channels, lags * channels), 0.5 * ratios / (lags * channels) ** 0.5)
        # The intercept has to cancel whatever the lags make of the level.
        reach = spread * (1 + ((level / spread) ** 2).sum()) ** 0.5
        emission = LinearEmission(
            None,
            sample("emission_bias", dist.Normal(0.5 * level, reach), num_states, channels),
            sample_cov("emission_cov", 0.02 * spread**2, num_states),
            lag_matrix=sample("lag_matrix", prior, num_states, channels, lags * channels),
        )
        observe("arhmm", System(chain, None, emission, None), y)

    return model
