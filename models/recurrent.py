"""A heater that switches by the temperature and by an input, which also warms the room and the sensor."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import hdm_ppl as hdm

TRUTH = {"thermostat": -3.0, "demand": 1.5, "warming": 0.2, "glare": -0.5}


def recurrent(y: object) -> None:
    thermostat, demand, warming, glare = (numpyro.sample(name, dist.Normal(0, 3)) for name in TRUTH)
    turn_on, one = np.array([[0.0], [1.0]]), np.eye(1)
    system = hdm.System(
        chain=hdm.MarkovChain(
            [0.5, 0.5],
            0.96 * np.eye(2) + 0.02,
            input_weights=demand * turn_on,
            latent_weights=thermostat * turn_on,
        ),
        dynamics=hdm.TargetDynamics(0.85 * one, [[-2.0], [2.0]], 0.01 * one, input_matrix=warming * one),
        emission=hdm.LinearEmission(one, np.zeros(1), 0.02 * one, input_matrix=glare * one),
        start=hdm.Gaussian(np.zeros(1), one),
    )
    hdm.observe("recurrent", system, y)


if __name__ == "__main__":
    inputs = np.random.default_rng(0).normal(size=1000)
    y = hdm.simulate(recurrent, hdm.Sequence.blank(1000, 1, inputs=inputs), params=TRUTH).y
    fit = hdm.fit(recurrent, hdm.Sequence(y, inputs=inputs))
    print(fit.params)
