"""The README's model with room to break it. All its variants have one shape, and so share compiled code."""

import runpy
from pathlib import Path

import numpy as np

import hdm_ppl as hdm

TARGETS = np.array([[2.0, 0], [-2, 0], [0, 2]])
walk = runpy.run_path(str(Path(__file__).parents[1] / "models/walk.py"))["walk"]


def system(rate=0.8, targets=TARGETS, stay=0.96, noise=0.1, state_noise=0.01, names=None):
    return hdm.System(
        hdm.MarkovChain(np.full(3, 1 / 3), np.eye(3) * (1.5 * stay - 0.5) + (1 - stay) / 2, names=names),
        hdm.TargetDynamics(rate * np.eye(2), targets, state_noise * np.eye(2)),
        hdm.LinearEmission(np.eye(2), np.zeros(2), noise * np.eye(2)),
        hdm.Gaussian(np.zeros(2), np.eye(2)),
    )


def data(frames=250, seed=0, path=None, **changes):
    return hdm.simulate(system(**changes), hdm.Sequence.blank(frames, 2, states=path), seed).y
