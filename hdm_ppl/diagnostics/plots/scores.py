"""Curves by which a method or a model is judged."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hdm_ppl.diagnostics.checks.dynamics import INNOVATION_FRAMES, LAGS, autocorrelations
from hdm_ppl.diagnostics.diagnosis import Result, posteriors_of
from hdm_ppl.diagnostics.plots.canvas import palette, plain_text
from hdm_ppl.diagnostics.reference import opening
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.io.pictures import picture

_MOST_CURVES = 10
_MARKERS = "osD^vP*X"


@plain_text()
def plot_history(results: Fit | Posterior | Mapping[str, Fit | Posterior]) -> Figure:
    """The objective or bound at each iteration, and how far it lies under its best."""
    named = results if isinstance(results, Mapping) else {results.method: results}
    if not (traces := {name: one.history for name, one in named.items() if len(one.history)}):
        raise ValueError("nothing here iterates, so there is no history to plot")
    level, gap = (figure := picture(3.2)).subplots(1, 2)
    for color, (name, history) in zip(palette(len(traces)), traces.items(), strict=True):
        steps, style = np.arange(1, len(history) + 1), ".-" if len(history) < 100 else "-"
        level.plot(steps, history, style, color=color, linewidth=1, label=name)
        below = history.max() - history
        gap.plot(steps, np.where(below > 0, below, np.nan), style, color=color, linewidth=1)
    level.set(xlabel="iteration", ylabel="objective (nats)")
    gap.set(
        xlabel="iteration",
        ylabel="nats under its best",
        yscale="log" if any(map(np.ptp, traces.values())) else "linear",
    )
    for axes in (level, gap):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    level.ticklabel_format(useOffset=False)
    level.legend(frameon=False)
    return figure


@plain_text()
def plot_innovations(result: Result) -> Figure:
    """The autocorrelation of one-step prediction errors, in the ten worst channels."""
    posteriors = posteriors_of(result)
    sequences = opening([one.sequence for one in posteriors], INNOVATION_FRAMES)
    found, errors = autocorrelations(posteriors[0].system, sequences)
    axes, lags = (figure := picture(3)).subplots(), np.arange(1, LAGS + 1)
    reach = 2 * np.median(errors, 1)
    axes.fill_between(lags, -reach, reach, color="0.88", label="chance (95%)")
    for color, channel in zip(
        palette(_MOST_CURVES), np.sort(np.argsort(-np.abs(found).max(0))[:_MOST_CURVES]), strict=False
    ):
        name = sequences[0].channels[channel] if sequences[0].channels else f"channel {channel}"
        axes.plot(lags, found[:, channel], ".-", color=color, linewidth=1, label=f" {name}")
    axes.set(xlabel="lag (frames)", ylabel="autocorrelation of innovations", xticks=lags)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure


@plain_text()
def plot_comparison(table: pd.DataFrame) -> Figure:
    errors = {
        "distance from the reference's states": table["distance"],
        "share of states wrong": 1 - table.get("accuracy", np.nan * table["distance"]),
    }
    if not (errors := {name: error for name, error in errors.items() if error.notna().any()}):
        raise ValueError("without a reference or true states, there is no error to plot")
    panels = (figure := picture(4, 3 + 4 * len(errors))).subplots(1, len(errors), squeeze=False)[0]
    for axes, (name, error) in zip(panels, errors.items(), strict=True):
        for number, (color, (method, row)) in enumerate(
            zip(palette(len(table)), table.iterrows(), strict=True)
        ):
            note = " (failed)" if np.isnan(row["seconds"]) else "" if row["converged"] else " (not converged)"
            marker = _MARKERS[number % len(_MARKERS)]
            axes.plot(
                row["seconds"],
                error[method],
                marker,
                color=color,
                markersize=9,
                clip_on=False,
                fillstyle="none" if note else "full",
                label=str(method)[:40] + note,
            )
        axes.set(
            xscale="log", xlabel="seconds, without compiling", ylabel=name, ylim=(0, 1.15 * error.max() or 1)
        )
        axes.grid(alpha=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


@plain_text()
def plot_ranks(ranks: pd.DataFrame) -> Figure:
    """The first ten columns' distributions less the uniform one, with Kolmogorov's 99% band."""
    axes, grid = (figure := picture(3.6)).subplots(), np.linspace(0, 1, 201)
    axes.axhspan(*np.array([-1.63, 1.63]) / len(ranks) ** 0.5, color="0.9", label="chance (99%)")
    for color, name in zip(palette(_MOST_CURVES), ranks, strict=False):
        axes.plot(
            grid,
            (ranks[name].to_numpy()[:, None] <= grid).mean(0) - grid,
            color=color,
            linewidth=1,
            label=f" {name}",
        )
    axes.set(xlabel="rank of the truth among the draws", ylabel="excess share of runs below", xlim=(0, 1))
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure
