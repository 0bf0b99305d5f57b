"""Two states that take turns, each for an explicit duration of up to 16 frames."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"targets": [[-1.0], [1.0]], "mean_stay": [5.0, 11.0]}


def durations(y: object) -> None:
    targets = numpyro.sample("targets", dist.Normal(0, 3).expand([2, 1]).to_event(2))
    mean_stay = numpyro.sample("mean_stay", dist.Uniform(1, 16).expand([2]).to_event(1))
    stays = jnp.exp(dist.Binomial(15, (mean_stay[:, None] - 1) / 15).log_prob(np.arange(16)))
    system = hdm.System(
        chain=hdm.DurationChain([0.5, 0.5], 1 - np.eye(2), stays),
        dynamics=hdm.TargetDynamics(0.5 * np.eye(1), targets, 0.01 * np.eye(1)),
        emission=hdm.LinearEmission(np.eye(1), np.zeros(1), 0.1 * np.eye(1)),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("durations", system, y)


if __name__ == "__main__":
    y = hdm.simulate(durations, hdm.Sequence.blank(800, 1), params=TRUTH).y
    fit = hdm.fit(durations, y)
    print(fit.params)
