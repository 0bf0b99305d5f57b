"""Fitting from scratch, beside ssm; and Gibbs beside generic NUTS.

    .venv-bench/bin/python inference/learning.py families|iteration|mocap|samplers

`mocap` reads the folder mocap6 under HDM_DATA.
"""

import os
import runpy
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import numpyro
import pandas as pd
import peers

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import FAMILIES, draw_problem
from hdm_ppl.diagnostics.scores import as_truth, state_scores
from hdm_ppl.diagnostics.timing import timed
from hdm_ppl.inference.labels import match_labels
from hdm_ppl.io.tables import read_table

SEEDS = range(300, 305)


def clocked[Result](call: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def problem(family: str, seed: int) -> tuple[hdm.System, list[np.ndarray], np.ndarray]:
    system, data = draw_problem(family, seed, sequences=10)
    return system, [one.y for one in data], np.concatenate([one.states for one in data])


def families() -> None:
    """ssm runs on the first seed only, for 25 iterations; our first seed includes compiling."""
    for family in FAMILIES:
        for seed in SEEDS:
            system, ys, truth = problem(family, seed)
            sizes = system.num_states, system.state_dim
            fit, seconds = clocked(partial(hdm.fit, hdm.models.slds(*sizes), ys))
            ceiling = state_scores(hdm.smooth(system, ys), truth)["accuracy"]
            accuracy = state_scores(fit.posteriors, truth, match=True)["accuracy"]
            print(
                f"{family} {seed}: true parameters {ceiling:.3f}, fit {accuracy:.3f} in {seconds:.1f} s",
                flush=True,
            )
        system, ys, truth = problem(family, SEEDS[0])
        try:
            path, seconds = clocked(partial(peers.ssm_fit, ys, *sizes, 0, num_iters=25))
            print(
                f"  ssm: {(match_labels(path, truth, sizes[0])[truth] == path).mean():.3f} in {seconds:.1f} s"
            )
        except (AssertionError, ValueError) as error:
            print(f"  ssm failed: {error!r}")


def iteration() -> None:
    """The time of extra iterations, so that neither package's set-up counts."""
    for family in FAMILIES:
        system, ys, _ = problem(family, SEEDS[0])
        sizes = system.num_states, system.state_dim

        def ours(iterations: int, sizes: tuple = sizes, ys: list = ys) -> float:
            method = hdm.methods.AutoFit(max_iterations=iterations, tolerance=1e-12, restarts=1)
            return timed(partial(hdm.fit, hdm.models.slds(*sizes), ys, method))[1]

        ours(1)
        seconds = (ours(21) - ours(1)) / 20
        short, long = (
            clocked(partial(peers.ssm_fit, ys, *sizes, 0, num_iters=count, initialize=False))[1]
            for count in (1, 4)
        )
        print(f"{family}: {1e3 * seconds:.0f} ms, ssm {1e3 * (long - short) / 3:.0f} ms", flush=True)


def mocap() -> None:
    folder = Path(os.environ["HDM_DATA"], "mocap6")
    files = sorted(folder.glob("*.csv"))
    ys = [read_table(file).values for file in files]
    truth, _ = as_truth(
        [(folder / "labels" / f"{file.stem}.txt").read_text().split() for file in files], list(map(len, ys))
    )
    for seed in range(3):
        fit, seconds = clocked(partial(hdm.fit, hdm.models.slds(12, 6), ys, seed=seed))
        accuracy = state_scores(fit.posteriors, truth, match=True)["accuracy"]
        print(f"seed {seed}: {accuracy:.3f} in {seconds:.0f} s, converged {fit.converged}", flush=True)


def samplers() -> None:
    """The least effective sample size over the sites, for each second of running."""
    walk = runpy.run_path(str(Path(__file__).parents[1] / "models/walk.py"))["walk"]
    truth = {"rate": 0.8, "targets": np.array([[2.0, 0], [-2, 0], [0, 2]])}
    simulator = numpyro.handlers.seed(numpyro.handlers.substitute(walk, truth), 0)
    y = numpyro.handlers.trace(simulator).get_trace(hdm.Sequence.blank(1000, 2))["walk_observed"]["value"]
    rows = {}
    for method in ("gibbs", "nuts"):
        fit, seconds, _ = timed(partial(hdm.fit, walk, y, method))
        rate = {"rate": fit.draws["rate"].mean(), "rate sd": fit.draws["rate"].std()}
        rows[method] = (
            fit.diagnostics | {"seconds": seconds, "ess a second": fit.diagnostics["ess"] / seconds} | rate
        )
    print(pd.DataFrame(rows).T.round(4).to_string())


if __name__ == "__main__":
    {"families": families, "iteration": iteration, "mocap": mocap, "samplers": samplers}[sys.argv[1]]()
