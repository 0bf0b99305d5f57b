"""A point that glides towards one of three targets.

python models/walk.py
hdm fit FILES --model models/walk.py:walk --out DIR
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"rate": 0.8, "targets": [[2.0, 0], [-2, 0], [0, 2]]}


def walk(y: object) -> None:
    rate = numpyro.sample("rate", dist.Beta(8, 2))
    targets = numpyro.sample("targets", dist.Normal(0, 2).expand([3, 2]).to_event(2))
    system = hdm.System(
        chain=hdm.MarkovChain(np.full(3, 1 / 3), 0.94 * np.eye(3) + 0.02),
        dynamics=hdm.TargetDynamics(rate * np.eye(2), targets, 0.01 * np.eye(2)),
        emission=hdm.LinearEmission(np.eye(2), np.zeros(2), 0.1 * np.eye(2)),
        start=hdm.Gaussian(np.zeros(2), np.eye(2)),
    )
    hdm.observe("walk", system, y)


if __name__ == "__main__":
    y = hdm.simulate(walk, hdm.Sequence.blank(500, 2), params=TRUTH).y
    fit = hdm.fit(walk, y)
    print(fit.params)
