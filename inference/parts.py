"""What landmarks, the piecewise mapping and factored inference buy; and the special cases beside their peers.

.venv-bench/bin/python inference/parts.py [landmarks|cepstra|streams|peers]
"""

import runpy
import sys
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from clock import milliseconds
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import FAMILIES, draw_problem

SEEDS = range(500, 505)


def show(rows: list[dict], *keys: str) -> None:
    print(
        pd.DataFrame(rows).groupby(list(keys), sort=False).mean().round(3).to_string(), end="\n\n", flush=True
    )


def landmarks() -> None:
    """The `targets` family with stays of 25 frames. A landmark is up to 2 frames off its switch."""
    rows = []
    for count, seed in ((count, seed) for count in (8, 32) for seed in SEEDS):
        system, ((y, states, _),) = draw_problem(
            FAMILIES["targets"]._replace(state_noises=(0.003,) * count, stay=0.96), seed
        )
        rng, switches = np.random.default_rng(seed), np.flatnonzero(np.diff(states)) + 1
        marks = (switches + rng.integers(-2, 3, len(switches))).clip(0, len(y))
        most = marks[rng.random(len(marks)) > 0.1]
        cases = {
            "none": None,
            "all, restricting": hdm.Landmarks(marks, 2),
            "all, restricting and favouring": hdm.Landmarks(marks, 2, near=5.0),
            "90%, restricting": hdm.Landmarks(most, 2),
            "90%, favouring": hdm.Landmarks(most, 2, near=5.0, elsewhere=0.1),
        }
        for name, given in cases.items():
            smooth = partial(hdm.smooth, system, hdm.Sequence(y, landmarks=given))
            rows.append(
                {
                    "states": count,
                    "landmarks": name,
                    "ms": milliseconds(smooth, 3),
                    "accuracy": (smooth().path == states).mean(),
                }
            )
    show(rows, "states", "landmarks")


def cepstra() -> None:
    """Four resonances at 8 kHz about Lee's fixed targets. The data come from the exact mapping."""
    target, rates = np.array([500.0, 1500, 2500, 3500, 200, 300, 300, 300]), np.repeat([0.95, 0.1], 4)
    noise = np.diag(np.repeat([30.0, 20.0], 4) ** 2)

    def system(mapping: hdm.Cepstra) -> hdm.System:
        emission = hdm.NonlinearEmission(mapping, np.zeros(15), 0.05**2 * np.eye(15))
        dynamics = hdm.TargetDynamics(np.diag(rates), target, noise)
        return hdm.System(
            hdm.MarkovChain([1.0], [[1.0]]), dynamics, emission, hdm.Gaussian(target, 4 * noise)
        )

    rows, exact = [], hdm.Cepstra(8000)
    for seed in SEEDS:
        y, _, x = hdm.simulate(system(exact), 1000, seed)
        for name, mapping in (("exact", exact), ("piecewise", hdm.Cepstra(8000, piecewise=True))):
            smooth = partial(hdm.smooth, system(mapping), y)
            with jax.enable_x64(True):
                evaluate = jax.jit(jax.vmap(mapping))
                values, truth = np.array(evaluate(x)), np.array(jax.vmap(exact)(x))
                mapping_ms = milliseconds(lambda: evaluate(x).block_until_ready())  # noqa: B023
            rows.append(
                {
                    "mapping": name,
                    "rms error / rms": np.sqrt(((values - truth) ** 2).mean() / (truth**2).mean()),
                    "largest error": np.abs(values - truth).max(),
                    "mapping ms": mapping_ms,
                    "smooth ms": milliseconds(smooth, 3),
                    "F1-F4 error, Hz": np.abs(smooth().mean - x)[:, :4].mean(),
                    "converged": smooth().converged,
                }
            )
    show(rows, "mapping")


def streams() -> None:
    """Streams of three states and a scalar x, mixed at random into two channels each."""
    rows, one = [], np.eye(1)
    for count, seed in ((count, seed) for count in (2, 3, 4, 8) for seed in SEEDS):
        mixing = np.random.default_rng(seed).normal(size=(2 * count, count)) / count**0.5
        system = hdm.System(
            [hdm.MarkovChain(np.full(3, 1 / 3), 0.94 * np.eye(3) + 0.02)] * count,
            [hdm.TargetDynamics(0.8 * one, [[-1.5], [0], [1.5]], 0.01 * one)] * count,
            hdm.LinearEmission(mixing, np.zeros(2 * count), 0.2 * np.eye(2 * count)),
            [hdm.Gaussian([0.0], one)] * count,
        )
        y, states, _ = hdm.simulate(system, 1000, seed)
        for method in ("ep", "factored")[count > 4 :]:
            found = (smooth := partial(hdm.smooth, system, y, method))()
            right = np.equal(found.stream_paths, np.unravel_index(states, [3] * count)).mean()
            rows.append(
                {
                    "streams": count,
                    "method": method,
                    "ms": milliseconds(smooth, 1),
                    "accuracy": right,
                    "converged": found.converged,
                }
            )
    show(rows, "streams", "method")


def peers() -> None:
    """Hamilton's model beside statsmodels, which gives no path."""
    names = runpy.run_path(str(Path(__file__).parents[1] / "models/hamilton.py"))
    y = hdm.simulate(names["hamilton"], hdm.Sequence.blank(1000, 1), params=names["TRUTH"]).y
    peer, system = (
        MarkovAutoregression(y, 2, order=4, switching_ar=False),
        hdm.fit(names["hamilton"], y).system,
    )
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = (
            milliseconds(partial(hdm.smooth, system, y)),
            milliseconds(partial(peer.smooth, peer.fit().params, cov_type="none")),
        )
    show([{"model": "Hamilton, 1000 frames", "ms": ours, "peer ms": theirs, "lead": theirs / ours}], "model")


if __name__ == "__main__":
    for benchmark in (landmarks, cepstra, streams, peers):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
