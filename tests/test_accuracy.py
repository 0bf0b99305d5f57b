"""`auto` against a long Gibbs run. inference/accuracy.py does the same at full size."""

import numpy as np
import pytest

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import FAMILIES, draw_problem


@pytest.mark.parametrize(
    "family",  # `targets` is the hardest
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "targets")) for name in FAMILIES],
)
def test_auto_is_as_accurate_as_gibbs(family):
    gaps = []
    for seed in (11, 12, 13):
        system, (data,) = draw_problem(family, seed)
        table = hdm.compare(system, data.y, ["auto", hdm.methods.Gibbs(sweeps=400)], data.states).table
        gaps.append([table[score]["gibbs"] - table[score]["auto"] for score in ("accuracy", "brier")])
    accuracy, brier = np.mean(gaps, 0)
    assert accuracy < 0.02
    assert brier > -0.03
