"""State accuracy and Brier score of each smoother, with the parameters known.

python inference/accuracy.py [FIRST_SEED]
"""

import sys

import pandas as pd

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import FAMILIES, draw_problem

METHODS = ["auto", "kim", "structured", "mixture", hdm.methods.Gibbs(sweeps=3000)]


def main(first_seed: int = 100) -> None:
    tables = {}
    for family in FAMILIES:
        for seed in range(first_seed, first_seed + 5):
            system, (data,) = draw_problem(family, seed)
            tables[family, seed] = hdm.compare(system, data.y, METHODS, data.states).table
    results = pd.concat(tables, names=["family", "seed"])
    for score in ("accuracy", "brier", "converged"):
        means = results[score].groupby(["method", "family"], sort=False).mean().unstack(sort=False)
        print(f"\n{score}\n{means.round(3).to_string()}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
