"""States over the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hdm_ppl.diagnostics.plots.canvas import by_name, palette, plain_text, state_labels
from hdm_ppl.diagnostics.scores import as_truth
from hdm_ppl.inference.labels import match_labels
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.io.pictures import picture

_MOST_CHANNELS = 16
_MOST_IN_LEGEND = 20


def _paint(
    axes: Axes, rows: Float[np.ndarray, "rows T 3"], top: float, bottom: float, alpha: float = 1
) -> None:
    extent = -0.5, rows.shape[1] - 0.5, bottom, top
    axes.imshow(rows.clip(0, 1), aspect="auto", interpolation="nearest", extent=extent, alpha=alpha)


def _draw_channels(axes: Axes, posterior: Posterior) -> None:
    y = np.ma.masked_invalid(posterior.sequence.y[:, :_MOST_CHANNELS])
    low, span = y.min(0), np.ma.ptp(y, 0)
    lanes = 0.9 * (y - low) / np.ma.where(span > 0, span, 1) - 0.45
    axes.plot(np.arange(y.shape[1]) - lanes, color="black", linewidth=0.7)
    names = posterior.sequence.channels or [f"channel {channel}" for channel in range(y.shape[1])]
    axes.set_yticks(range(y.shape[1]), names[:_MOST_CHANNELS])


@plain_text()
def plot_states(
    posteriors: Posterior | Mapping[str, Posterior], states: Any = None, title: str = "", match: bool = False
) -> Figure:
    """One sequence's channels over its inferred states, and a strip of state probabilities a method.

    Args:
        posteriors: one posterior, or several of one sequence by name. The first colours the data.
        states: the true states, for a strip of their own.
        title: of the figure.
        match: colour each true state like the inferred one that it best matches.
    """
    named = by_name(posteriors)
    first = next(iter(named.values()))
    frames, num_states = first.state_probs.shape
    truth: Int[np.ndarray, " T"] | None = None
    size = num_states
    if states is not None:
        truth, are_names = as_truth(states, [frames])
        size = max(size, truth.max() + 1)
        if match or are_names:
            known = truth >= 0
            truth[known] = match_labels(first.path[known], truth[known], size)[truth[known]]
    colors = np.vstack([palette(size), np.ones(3)])
    strips = {} if truth is None else {"truth": colors[truth]}
    strips |= {name: posterior.state_probs @ colors[:num_states] for name, posterior in named.items()}

    lanes = min(first.sequence.y.shape[1], _MOST_CHANNELS)
    heights = max(2.0, 0.45 * lanes), 0.3 * len(strips)
    figure = picture(sum(heights) + 1.2)
    data, bands = figure.subplots(2, sharex=True, height_ratios=heights)
    _draw_channels(data, first)
    _paint(data, colors[first.path][None], -0.5, lanes - 0.5, alpha=0.35)
    _paint(bands, np.stack(list(strips.values())), -0.5, len(strips) - 0.5)
    bands.hlines(np.arange(1, len(strips)) - 0.5, -0.5, frames - 0.5, color="white", linewidth=2)
    bands.set_yticks(range(len(strips)), list(strips))
    bands.set_xlabel("frame")
    data.set_title(title)
    if num_states <= _MOST_IN_LEGEND:
        keys = [
            Patch(color=colors[state], label=name) for state, name in enumerate(state_labels(first.system))
        ]
        figure.legend(handles=keys, title="state", loc="outside right upper", frameon=False)
    return figure
