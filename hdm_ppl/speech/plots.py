"""Tracks over the spectrogram, and what they explain of it (Lee Fig. 7.3)."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hdm_ppl.io.audio import RATE
from hdm_ppl.io.pictures import picture
from hdm_ppl.speech.features import Audio, samples_of, spectrogram
from hdm_ppl.speech.grid import FRAME_RATE, HOP
from hdm_ppl.speech.phones import Labels, as_intervals
from hdm_ppl.speech.tracks import Tracks

LONGEST = 20.0  # seconds in one picture; formants cannot be read in more
_COLOURS = "#d55e00", "#0072b2", "#009e73", "#cc79a7"
_SPECTROGRAM_DB, _ENVELOPE_DB = 55, 28


def _envelopes(
    cepstra: Float[np.ndarray, "T count"],
    ceiling: Float[np.ndarray, " T"],
    frequencies: Float[np.ndarray, " rows"],
) -> Float[np.ndarray, "T rows"]:
    angles = np.pi * frequencies / ceiling[:, None]
    level = sum(one[:, None] * np.cos(order * angles) for order, one in enumerate(cepstra.T, 1))
    return np.where(angles <= np.pi, 20 / np.log(10) * level, np.nan)


def _draw_labels(axes: Axes, labels: Labels, start: float, end: float) -> None:
    for one in as_intervals(labels):
        if one.end > start and one.start < end:
            axes.axvline(one.start, color="grey", linewidth=0.4)
            middle = (max(one.start, start) + min(one.end, end)) / 2
            axes.text(
                middle,
                1.01,
                one.label[:8],
                transform=axes.get_xaxis_transform(),
                ha="center",
                size=8,
                parse_math=False,
            )


def plot_tracks(
    tracks: Tracks,
    audio: Audio,
    rate: float | None = None,
    *,
    labels: Labels | None = None,
    start: float = 0,
    end: float | None = None,
    residuals: bool = True,
    title: str = "",
) -> Figure:
    """The tracks and their 90% intervals over the spectrogram.

    Args:
        start, end: in seconds. By default the first 20.
        residuals: add the LPC envelope, the part that the tracks predict, and the rest.
    """
    end = min(start + LONGEST if end is None else end, len(tracks) / FRAME_RATE)
    shown = slice(round(start * FRAME_RATE), round(end * FRAME_RATE))
    if not 0 <= shown.start < shown.stop:
        raise ValueError(
            f"start is {start:g} s and end {end:g} s; the tracks last {len(tracks) / FRAME_RATE:g} s"
        )
    times, (low, high) = tracks.times[shown], tracks.interval()
    decibels = spectrogram(
        samples_of(audio, rate)[shown.start * HOP : shown.stop * HOP], RATE, window=0.006
    ).values
    top = min(1.12 * np.median(tracks.frequencies[shown, 3]) + 700, RATE / 2)
    panels = {}
    if residuals and (analysis := tracks.analysis):
        parts = analysis.cepstra[shown], analysis.residuals[shown]
        names = "LPC envelope", "predicted by the tracks", "residual"
        panels = dict(zip(names, (parts[0], parts[0] - parts[1], parts[1]), strict=True))
    figure = picture(4.5 + 1.6 * len(panels), np.clip(3.5 * (end - start), 8, 40))
    first, *others = figure.subplots(
        1 + len(panels), sharex=True, squeeze=False, height_ratios=[2.6] + [1] * len(panels)
    )[:, 0]
    span = times[0] - 0.5 / FRAME_RATE, times[-1] + 0.5 / FRAME_RATE

    def paint(axes: Axes, values: np.ndarray, highest: float, darkest: float, depth: float) -> None:
        axes.imshow(
            values.T,
            "Greys",
            aspect="auto",
            origin="lower",
            extent=(*span, 0, highest),
            vmin=darkest - depth,
            vmax=darkest,
        )
        axes.set(ylim=(0, top), ylabel="Hz")

    paint(first, decibels, RATE / 2, decibels.max(), _SPECTROGRAM_DB)
    for number, colour in enumerate(_COLOURS):
        first.fill_between(
            times, low[shown, number], high[shown, number], color=colour, alpha=0.25, linewidth=0
        )
        first.plot(
            times, tracks.frequencies[shown, number], color=colour, linewidth=1.2, label=f"F{number + 1}"
        )
    first.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for axes, (name, cepstra) in zip(others, panels.items(), strict=True):
        envelopes = _envelopes(cepstra, tracks.analysed().ceiling[shown], np.linspace(0, top, 160))
        paint(axes, envelopes, top, _ENVELOPE_DB, 1.5 * _ENVELOPE_DB)
        axes.set_title(name, loc="left", size=10)
    if labels is not None:
        _draw_labels(first, labels, *span)
    figure.axes[-1].set(xlabel="time (s)", xlim=span)
    if end - start < len(tracks) / FRAME_RATE:
        title += f" ({start:g} to {end:g} s of {len(tracks) / FRAME_RATE:g})"
    figure.suptitle(title, parse_math=False)
    return figure
