"""Poisson counts, such as the spikes of four neurons."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"tuning": [[1.0], [-0.8], [0.5], [0.2]], "log_rates": [1.0, 0.5, 0.0, 2.0]}


def counts(y: object) -> None:
    tuning = numpyro.sample("tuning", dist.Normal(0, 1).expand([4, 1]).to_event(2))
    log_rates = numpyro.sample("log_rates", dist.Normal(0, 2).expand([4]).to_event(1))
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], [[0.97, 0.03], [0.1, 0.9]]),
        dynamics=hdm.TargetDynamics(0.8 * np.eye(1), [[-1.0], [1.5]], 0.02 * np.eye(1)),
        emission=hdm.PoissonEmission(tuning, log_rates),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("counts", system, y)


if __name__ == "__main__":
    y = hdm.simulate(counts, hdm.Sequence.blank(800, 4), params=TRUTH).y
    fit = hdm.fit(counts, y)
    print(fit.params)
