"""Hamilton (1989): growth is an autoregression about a mean that switches, so a frame depends on five states.

hdm fit gnp.csv --columns rgnp --model models/hamilton.py:hamilton --out DIR
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

LAGS = 4
TRUTH = {"means": [-0.4, 1.2], "stay": [0.75, 0.9], "slopes": [0.0, -0.1, -0.25, -0.2], "variance": 0.6}


def hamilton(y: object) -> None:
    means = numpyro.param("means", np.array([-1.0, 1.0]))
    stay = numpyro.param("stay", np.full(2, 0.8), constraint=dist.constraints.unit_interval)
    slopes = numpyro.param("slopes", np.zeros(LAGS))
    variance = numpyro.param("variance", 1.0, constraint=dist.constraints.positive)
    regimes = hdm.MarkovChain.stationary(jnp.where(np.eye(2), stay[:, None], 1 - stay[:, None]))
    chain, history = regimes.with_history(LAGS)  # history[k] is (s[t], ..., s[t-4])
    bias = means[history] @ jnp.append(1, -slopes)
    emission = hdm.LinearEmission(None, bias[:, None], variance * np.eye(1), lag_matrix=slopes[None])
    hdm.observe("growth", hdm.System(chain, None, emission, None), y)


if __name__ == "__main__":
    y = hdm.simulate(hamilton, hdm.Sequence.blank(1000, 1), params=TRUTH).y
    fit = hdm.fit(hamilton, y)
    print(fit.params)
    print("recessions:", fit.posteriors[0].state_probs[:, :16].sum(1).round(2)[:40])
