"""Lee 7.8: two vowels whose resonances are heard as LPC cepstra, with a residual that is a mixture."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"formants": [[400.0, 1900], [650, 1250]], "tilt": [[-0.3], [0.3]]}
NOISE = np.diag([20.0, 40, 5, 5]) ** 2  # of F1, F2, B1 and B2, in Hz
SPREADS = np.multiply.outer([0.003, 0.003], np.eye(8))


def resonances(y: object) -> None:
    formants = numpyro.sample(
        "formants", dist.Normal(np.array([500.0, 1500]), 300).expand([2, 2]).to_event(2)
    )
    tilt = numpyro.sample("tilt", dist.Normal(0, 0.3).expand([2, 1]).to_event(2))
    targets = jnp.hstack([formants, np.full((2, 2), 100.0)])
    cepstra = hdm.Cepstra(sampling_rate=8000, count=8)
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04),
        dynamics=hdm.TargetDynamics(np.diag([0.8, 0.8, 0.1, 0.1]), targets, NOISE),
        emission=hdm.NonlinearEmission(cepstra, tilt / np.arange(1, 9), SPREADS, bias_probs=[0.5, 0.5]),
        start=hdm.Gaussian([500, 1500, 100, 100], 25 * NOISE),
    )
    hdm.observe("resonances", system, y)


if __name__ == "__main__":
    y = hdm.simulate(resonances, hdm.Sequence.blank(500, 8), params=TRUTH).y
    fit = hdm.fit(resonances, y)
    print(fit.params)
