"""Lee 4.3.1: each state aims at one of two places, chosen anew at each frame."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"targets": [[[-4.0], [-2.0]], [[2.0], [4.0]]], "weights": [[0.3, 0.7], [0.5, 0.5]]}


def two_places(y: object) -> None:
    targets = numpyro.sample("targets", dist.Normal(0, 3).expand([2, 2, 1]).to_event(3))
    weights = numpyro.sample("weights", dist.Dirichlet(np.full(2, 3.0)).expand([2]).to_event(1))
    drawn = hdm.RandomTargets(targets, np.full((2, 1, 1), 0.05), weights)
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04),
        dynamics=hdm.TargetDynamics(0.5 * np.eye(1), drawn, 0.005 * np.eye(1)),
        emission=hdm.LinearEmission(np.eye(1), np.zeros(1), 0.01 * np.eye(1)),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("two_places", system, y)


if __name__ == "__main__":
    y = hdm.simulate(two_places, hdm.Sequence.blank(800, 1), params=TRUTH).y
    fit = hdm.fit(two_places, y)
    print(fit.params)
