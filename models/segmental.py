"""Deng 4.2: a target that is drawn at each switch and held until the next."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"rate": 0.7, "targets": [[-2.0], [2.0]], "spread": 0.6}


def segmental(y: object) -> None:
    rate = numpyro.sample("rate", dist.Beta(4, 2))
    targets = numpyro.sample("targets", dist.Normal(0, 3).expand([2, 1]).to_event(2))
    spread = numpyro.sample("spread", dist.LogNormal(-1, 1))
    drawn = hdm.RandomTargets(targets, spread**2 * np.eye(1), segmental=True)
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04),
        dynamics=hdm.TargetDynamics(rate * np.eye(1), drawn, 0.002 * np.eye(1)),
        emission=hdm.LinearEmission(np.eye(1), np.zeros(1), 0.05 * np.eye(1)),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("segmental", system, y)


if __name__ == "__main__":
    y = hdm.simulate(segmental, hdm.Sequence.blank(1000, 1), params=TRUTH).y
    fit = hdm.fit(segmental, y)
    print(fit.params)
    print(fit.posteriors[0].targets[::100, 0])
