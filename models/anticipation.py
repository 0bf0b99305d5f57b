"""Lee 5.3-5.4: targets that lean towards the next segment, with rough boundaries that a search refines."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"rate": 0.7, "targets": [[-2.0], [2.0]], "exponent": 3.0}


def anticipation(y: object) -> None:
    rate = numpyro.sample("rate", dist.Beta(4, 2))
    targets = numpyro.sample("targets", dist.Normal(0, 3).expand([2, 1]).to_event(2))
    leaning = hdm.AnticipatingTargets(targets, numpyro.sample("exponent", dist.LogNormal(1, 1)))
    system = hdm.System(
        chain=hdm.MarkovChain([0.5, 0.5], 0.92 * np.eye(2) + 0.04),
        dynamics=hdm.TargetDynamics(rate * np.eye(1), leaning, 0.002 * np.eye(1)),
        emission=hdm.LinearEmission(np.eye(1), np.zeros(1), 0.02 * np.eye(1)),
        start=hdm.Gaussian(np.zeros(1), np.eye(1)),
    )
    hdm.observe("anticipation", system, y)


if __name__ == "__main__":
    rng, order = np.random.default_rng(0), np.arange(30) % 2
    ends = np.cumsum(rng.integers(12, 30, 30))
    states = order.repeat(np.diff(ends, prepend=0))
    y = hdm.simulate(anticipation, hdm.Sequence.blank(len(states), 1, states=states), params=TRUTH).y
    ends[:-1] += rng.integers(-2, 3, 29)
    rough = hdm.Sequence(y, states=order.repeat(np.diff(ends, prepend=0)))
    refined = hdm.refine_boundaries(hdm.fit(anticipation, rough).system, rough, reach=3)
    fit = hdm.fit(anticipation, refined)
    print(fit.params, (rough.states != states).sum(), (refined.states != states).sum())
