"""Deng 3.3: a learned perceptron between x and the channels."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {
    "hidden": [[3.0], [-2.0], [1.0]],
    "offsets": [1.0, 2.0, 0.0],
    "output": [[2.0, 0, 2], [3, 3, 0], [0, -2, 1]],
}


def perceptron(y: object) -> None:
    hidden = numpyro.sample("hidden", dist.Normal(0, 2).expand([3, 1]).to_event(2))
    offsets = numpyro.sample("offsets", dist.Normal(0, 2).expand([3]).to_event(1))
    output = numpyro.sample("output", dist.Normal(0, 2).expand([3, 3]).to_event(2))
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], [[0.97, 0.03], [0.1, 0.9]]),
        dynamics=hdm.TargetDynamics(0.8 * np.eye(1), [[-1.0], [1.5]], 0.02 * np.eye(1)),
        emission=hdm.NonlinearEmission(
            hdm.Perceptron(hidden, offsets, output), np.zeros(3), 0.02 * np.eye(3)
        ),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("perceptron", system, y)


if __name__ == "__main__":
    y = hdm.simulate(perceptron, hdm.Sequence.blank(800, 3), params=TRUTH).y
    fit = hdm.fit(perceptron, y)
    print(fit.params)
