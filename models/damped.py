"""Lee 5.5: a critically damped second-order approach, which starts smoothly and never overshoots."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"rate": 0.7, "targets": [[-2.0], [2.0]]}


def damped(y: object) -> None:
    rate = numpyro.sample("rate", dist.Beta(4, 2))
    targets = numpyro.sample("targets", dist.Normal(0, 3).expand([2, 1]).to_event(2))
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04),
        dynamics=hdm.TargetDynamics(rate * np.eye(1), targets, 0.002 * np.eye(1), order=2),
        emission=hdm.LinearEmission(np.eye(1), np.zeros(1), 0.05 * np.eye(1)),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("damped", system, y)


if __name__ == "__main__":
    y = hdm.simulate(damped, hdm.Sequence.blank(800, 1), params=TRUTH).y
    fit = hdm.fit(damped, y)
    print(fit.params)
