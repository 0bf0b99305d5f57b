"""Deng Fig. 3: two articulators that switch on their own, heard through one emission."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

MIXING = np.array([[1.0, 0.5], [-0.5, 1.0], [1.0, 1.0]])
TRUTH = {"rates": [0.6, 0.85], "targets": [[[-1.0], [1.0]], [[-2.0], [1.5]]]}


def streams(y: object) -> None:
    rates = numpyro.sample("rates", dist.Beta(4, 2).expand([2]).to_event(1))
    targets = numpyro.sample("targets", dist.Normal(0, 2).expand([2, 2, 1]).to_event(3))
    system = hdm.System(
        chain=[hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04)] * 2,
        dynamics=[hdm.TargetDynamics(rates[i] * np.eye(1), targets[i], 0.01 * np.eye(1)) for i in range(2)],
        emission=hdm.LinearEmission(MIXING, np.zeros(3), 0.1 * np.eye(3)),
        start=[hdm.Gaussian(np.zeros(1), np.eye(1))] * 2,
    )
    hdm.observe("streams", system, y)


if __name__ == "__main__":
    y = hdm.simulate(streams, hdm.Sequence.blank(800, 3), params=TRUTH).y
    fit = hdm.fit(streams, y)
    print(fit.params)
    print(fit.posteriors[0].stream_paths[0][:40])
