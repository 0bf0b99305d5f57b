"""A part from outside the package: channels that are 0 or 1."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"thresholds": [-1.0, 0.0, 0.5, 2.0]}


class BernoulliEmission(hdm.Emission):
    matrix: jax.Array
    thresholds: jax.Array

    axes = {"matrix": ("channel", "latent"), "thresholds": ("channel",)}

    def distribution(self, x: jax.Array, frame: object) -> dist.Distribution:
        return dist.Bernoulli(logits=self.matrix @ x - self.thresholds)


def yes_or_no(y: object) -> None:
    thresholds = numpyro.sample("thresholds", dist.Normal(0, 2).expand([4]).to_event(1))
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04),
        dynamics=hdm.TargetDynamics(0.8 * np.eye(1), [[-1.0], [1.5]], 0.02 * np.eye(1)),
        emission=BernoulliEmission(np.full((4, 1), 2.0), thresholds),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("yes_or_no", system, y)


if __name__ == "__main__":
    y = hdm.simulate(yes_or_no, hdm.Sequence.blank(800, 4), params=TRUTH).y
    fit = hdm.fit(yes_or_no, y)
    print(fit.params)
