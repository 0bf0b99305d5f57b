"""Warm time of the public `smooth` beside its peers, on 1,000 frames. Run it by `make bench`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import peers
from clock import milliseconds

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import FAMILIES, Family, draw_problem

SEEDS = range(200, 205)


def switching_row(family: str, seed: int) -> dict[str, float]:
    system, (data,) = draw_problem(family, seed)
    peer = peers.ssm_smoother(system, data.y)
    row = {"ssm": milliseconds(peer, 1)}
    for method in ("auto", "structured", "mixture"):
        row[method] = milliseconds(partial(hdm.smooth, system, data.y, method), 9)
    row["ssm accuracy"] = (peer().argmax(1) == data.states).mean()
    row["auto accuracy"] = (hdm.smooth(system, data.y).path == data.states).mean()
    return row


def kalman_row(size: int, channels: int, seed: int) -> dict[str, float]:
    family = Family((0.05,), size, channels, 0.5, stay=1, decay=0.9, turn=0.2, target_spread=1)
    system, (data,) = draw_problem(family, seed)
    calls = {
        "hdm_ppl": lambda: hdm.smooth(system, data.y).mean,
        "statsmodels": peers.statsmodels_smoother(system, data.y),
        "dynamax": peers.dynamax_smoother(system, data.y),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), calls["hdm_ppl"](), atol=1e-5)
    return {name: milliseconds(call, 21) for name, call in calls.items()}


def averaged(row: Callable[[int], dict[str, float]]) -> pd.Series:
    return pd.DataFrame(map(row, SEEDS)).mean()


def main() -> None:
    table = pd.DataFrame({family: averaged(partial(switching_row, family)) for family in FAMILIES}).T
    for method in ("auto", "structured", "mixture"):
        table[f"{method} speed-up"] = table["ssm"] / table[method]
    print(f"Switching inference, ms\n{table.round(2).to_string()}\n")

    shapes = [(size, channels) for size in range(2, 9) for channels in (size, 10)]
    table = pd.DataFrame({shape: averaged(partial(kalman_row, *shape)) for shape in shapes}).T
    table["speed-up"] = table[["statsmodels", "dynamax"]].min(axis=1) / table["hdm_ppl"]
    print(f"Kalman smoother, ms\n{table.rename_axis(['size', 'channels']).round(2).to_string()}")


if __name__ == "__main__":
    main()
