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

import jax
import numpy as np
import numpyro
import pandas as pd
import peers

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import FAMILIES, draw_problem
from hdm_ppl.diagnostics.scores import as_truth, state_scores
from hdm_ppl.diagnostics.timing import timed
from hdm_ppl.inference.labels import match_labels
from hdm_ppl.inference.learning.em import Learner
from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.inference.learning.start import search
from hdm_ppl.inference.method import Method
from hdm_ppl.io.tables import read_table

SEEDS = range(600, 605)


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


def our_iteration(system: hdm.System, ys: list[np.ndarray], smoother: Method) -> float:
    """The median time from one E step's end to the next, which includes the M step."""
    ticks: list[float] = []
    with jax.enable_x64(True):
        reading = Reading(hdm.models.slds(system.num_states, system.state_dim), ys)
        learner = Learner(reading, 0, lambda objective: ticks.append(time.perf_counter()))
        start = learner.expect(search(learner, 1)[0], reading.sequences, smoother)
        ticks.clear()
        learner.climb(start, reading.sequences, smoother, 20, 1e-12)
    return float(np.median(np.diff(ticks)))


def iteration() -> None:
    """For ssm, the time of three extra iterations, so that its set-up does not count."""
    for family in FAMILIES:
        system, ys, _ = problem(family, SEEDS[0])
        peer = partial(peers.ssm_fit, ys, system.num_states, system.state_dim, 0, initialize=False)
        short, long = (clocked(partial(peer, num_iters=count))[1] for count in (1, 4))
        vem, auto = (
            our_iteration(system, ys, smoother) for smoother in (hdm.methods.Structured(), hdm.methods.Auto())
        )
        print(
            f"{family}: vem {1e3 * vem:.1f} ms, auto {1e3 * auto:.1f} ms, ssm "
            f"{1e3 * (long - short) / 3:.0f} ms",
            flush=True,
        )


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
