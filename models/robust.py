"""Student-t noise for outliers, on top of noise that is known for each frame."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"dof": 3.0, "scale": 0.3}


def robust(y: object) -> None:
    dof = numpyro.sample("dof", dist.Gamma(2, 0.2))
    scale = numpyro.sample("scale", dist.LogNormal(0, 1))
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04),
        dynamics=hdm.TargetDynamics(0.8 * np.eye(1), [[-1.0], [1.5]], 0.02 * np.eye(1)),
        emission=hdm.LinearEmission(np.ones((2, 1)), np.zeros(2), scale**2 * np.eye(2), dof=dof),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("robust", system, y)


if __name__ == "__main__":
    noise = np.random.default_rng(0).choice([0.0, 0.5], 1000)
    y = hdm.simulate(robust, hdm.Sequence.blank(1000, 2, noise=noise), params=TRUTH).y
    fit = hdm.fit(robust, hdm.Sequence(y, noise=noise))
    print(fit.params)
