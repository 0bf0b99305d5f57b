"""Lee 4.4-4.7: a masked matrix, stable by construction and tied over classes, learned from transcripts."""

from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

MASK = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]])  # two coupled articulators, and one on its own
CLASSES = np.array([0, 0, 1, 1])  # two vowels and two consonants
TRUTH = {
    "raw": [[[0.8, 0.1, 0], [-0.1, 0.8, 0], [0, 0, 0.9]], [[0.5, 0, 0], [0.2, 0.6, 0], [0, 0, 0.4]]],
    "targets": [[2.0, 0, 1], [-2, 1, -1], [0, -2, 2], [1, 2, -2]],
    "moves": 0.92 * np.eye(4) + 0.02,
}


def articulators(y: object) -> None:
    raw = numpyro.sample("raw", dist.Normal(0.7 * np.eye(3), 0.3).expand([2, 3, 3]).to_event(3))
    targets = numpyro.sample("targets", dist.Normal(0, 2).expand([4, 3]).to_event(2))
    system = hdm.System(
        chain=hdm.MarkovChain(np.full(4, 0.25), numpyro.sample("moves", hdm.models.sticky(4))),
        dynamics=hdm.TargetDynamics(hdm.models.stable(MASK * raw)[CLASSES], targets, 0.01 * np.eye(3)),
        emission=hdm.LinearEmission(np.eye(3), np.zeros(3), 0.02 * np.eye(3)),
        start=hdm.Gaussian(np.zeros(3), np.eye(3)),
    )
    hdm.observe("articulators", system, y)


if __name__ == "__main__":
    blank = hdm.Sequence.blank(100, 3)
    orders = [np.tile(np.random.default_rng(seed).permutation(4), 2) for seed in range(8)]
    spoken = [replace(blank, transcript=order) for order in orders]
    y = [replace(one, y=hdm.simulate(articulators, one, seed, TRUTH).y) for seed, one in enumerate(spoken)]
    fit = hdm.fit(articulators, y)
    print(fit.params)
