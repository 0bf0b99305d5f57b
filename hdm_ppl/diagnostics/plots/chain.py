"""Transitions and dwell times."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hdm_ppl.diagnostics.diagnosis import Result, posteriors_of
from hdm_ppl.diagnostics.plots.canvas import palette, plain_text
from hdm_ppl.diagnostics.reference import opening
from hdm_ppl.inference.dwell import Dwell, dwell_times
from hdm_ppl.io.pictures import picture

_FRAMES, _MOST_NUMBERED, _MOST_NAMED = 20_000, 8, 30


def _draw_matrix(axes: Axes, probs: np.ndarray, labels: list[str]) -> None:
    axes.imshow(np.sqrt(probs), "Blues", vmin=0, vmax=1)
    if len(labels) <= _MOST_NAMED:
        axes.set_xticks(range(len(labels)), labels, rotation=90 * (max(map(len, labels)) > 4))
        axes.set_yticks(range(len(labels)), labels)
    for (row, column), value in np.ndenumerate(probs) if len(labels) <= _MOST_NUMBERED else ():
        axes.text(
            column,
            row,
            f"{value:.3f}",
            ha="center",
            va="center",
            size=8,
            color="white" if value > 0.4 else "black",
        )
    axes.set(xlabel="to", ylabel="from", title="transition probabilities")


def _draw_dwell(axes: Axes, each: list[Dwell], labels: list[str]) -> None:
    keys = [
        Line2D([], [], color="grey", label="posterior"),
        Line2D([], [], color="grey", ls=":", label="chain"),
    ]
    longest = 2.0
    for label, color, (drawn, expected) in zip(labels, palette(len(labels)), each, strict=True):
        for lengths, style in ((np.concatenate(drawn), "-"), (expected, ":")):
            if len(lengths):
                axes.ecdf(lengths, complementary=True, color=color, linestyle=style)
                longest = max(longest, np.quantile(lengths, 0.97))
        keys += [Line2D([], [], color=color, label=f"state {label}")] * (len(labels) <= 12)
    axes.set(
        xlabel="frames",
        ylabel="share of stays that last longer",
        title="dwell times",
        xlim=(0, longest),
        ylim=(0, 1.02),
    )
    axes.legend(handles=keys, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")


@plain_text()
def plot_transitions(result: Result, seed: int = 0) -> Figure:
    """Each stream's transition matrix, and its states' dwell times in the posterior and by the chain."""
    posteriors = posteriors_of(result)
    system = posteriors[0].system
    found = dwell_times(system, opening([one.sequence for one in posteriors], _FRAMES), seed)
    rows = (figure := picture(3.8 * len(system.streams))).subplots(
        len(system.streams), 2, squeeze=False, width_ratios=[2, 3]
    )
    for number, ((left, right), stream) in enumerate(zip(rows, system.streams, strict=True)):
        labels = list(stream.chain.names or map(str, range(stream.num_states)))
        _draw_matrix(left, np.asarray(stream.chain.transition_probs), labels)
        _draw_dwell(right, [found[number, state] for state in range(stream.num_states)], labels)
    return figure
