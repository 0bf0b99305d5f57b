"""The latent path: its bands, and its marginal at one frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from scipy.special import ndtri, xlogy
from scipy.stats import norm

from hdm_ppl.diagnostics.plots.canvas import by_name, palette, plain_text, state_labels
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.replicas import affordable
from hdm_ppl.io.pictures import picture

_MOST_DIMS, _NEARBY, _DRAWS = 8, 30, 2000


def _with_latent(posteriors: Posterior | Mapping[str, Posterior]) -> tuple[dict[str, Posterior], Posterior]:
    named = by_name(posteriors)
    if not (first := next(iter(named.values()))).mean.size:
        raise ValueError("the system has no x to plot")
    return named, first


@plain_text()
def plot_latent(
    posteriors: Posterior | Mapping[str, Posterior], latent: Any = None, level: float = 0.9, title: str = ""
) -> Figure:
    """The means of the first 8 entries of x with central bands, and any true `latent` path."""
    named, first = _with_latent(posteriors)
    if not 0 < level < 1:
        raise ValueError(f"level is {level}; it must lie between 0 and 1")
    if latent is not None and np.shape(latent) != first.mean.shape:
        raise ValueError(f"latent has the shape {np.shape(latent)}, but x has {first.mean.shape}")
    size = min(first.mean.shape[1], _MOST_DIMS)
    panels = (figure := picture(1 + 1.6 * size)).subplots(size, sharex=True, squeeze=False)[:, 0]
    for dim, axes in enumerate(panels):
        for color, (name, one) in zip(palette(len(named)), named.items(), strict=True):
            mean, reach = one.mean[:, dim], ndtri(0.5 + level / 2) * one.cov[:, dim, dim].clip(min=0) ** 0.5
            axes.fill_between(
                range(len(mean)), mean - reach, mean + reach, color=color, alpha=0.3, linewidth=0
            )
            axes.plot(mean, color=color, linewidth=1, label=name)
        if latent is not None:
            axes.plot(np.asarray(latent)[:, dim], color="black", linewidth=0.7, label="truth")
        axes.set_ylabel(f"x{dim}")
        axes.margins(x=0)
    panels[0].set_title(title)
    panels[-1].set_xlabel("frame")
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        title=f"{level:.0%} bands",
        loc="outside right upper",
        frameon=False,
    )
    return figure


def _components(posterior: Posterior, dim: int, frames: slice) -> Float[np.ndarray, "3 frames parts"]:
    """Weights, means and deviations: the states' own Gaussians, or else a narrow one at each draw."""
    if posterior.state_means is not None and posterior.state_covs is not None:
        means, sds = posterior.state_means[frames, :, dim], posterior.state_covs[frames, :, dim, dim] ** 0.5
        return np.stack([posterior.state_probs[frames], np.nan_to_num(means), np.nan_to_num(sds, nan=1)])
    x = np.concatenate(
        posterior.draw(affordable(_DRAWS, posterior.mean.size))["latent_path"][:, :, frames, dim]
    ).T
    width = np.maximum(1.3 * x.std(1, keepdims=True) * x.shape[1] ** -0.2, 1e-3 * np.ptp(x))
    return np.stack(np.broadcast_arrays(1 / x.shape[1], x, width))


def _most_divided(posterior: Posterior, dim: int) -> int:
    variance: Any = posterior.cov[:, dim, dim]
    probs: Any = posterior.state_probs
    if posterior.state_covs is not None:
        within: Any = posterior.state_covs[:, :, dim, dim]
        variance = variance / np.nansum(probs * within, 1) - 1
    return int(np.argmax(variance * (1e-9 - xlogy(probs, probs).sum(1))))


@plain_text()
def plot_marginal(
    posteriors: Posterior | Mapping[str, Posterior], frame: int | None = None, dim: int = 0
) -> Figure:
    """The density of one entry of x around a frame and at it, which may have several modes (Lee 9.41).

    By default the frame is that at which the first posterior is most divided.
    """
    named, first = _with_latent(posteriors)
    frames, size = first.mean.shape
    if not (0 <= dim < size and 0 <= (frame or 0) < frames):
        raise ValueError(f"frame is {frame} and dim {dim}, but x has {frames} frames of {size} entries")
    frame = _most_divided(first, dim) if frame is None else frame
    window = slice(max(frame - _NEARBY, 0), min(frame + _NEARBY + 1, frames))
    parts = {name: _components(one, dim, window) for name, one in named.items()}
    around, at = (figure := picture(3.6)).subplots(1, 2, width_ratios=[3, 2])

    def grid(rows: slice) -> np.ndarray:
        ends = [
            one.mean[rows, dim] + side * one.cov[rows, dim, dim] ** 0.5
            for one in named.values()
            for side in (-4, 4)
        ]
        return np.linspace(np.min(ends), np.max(ends), 300)

    weights, means, sds = next(iter(parts.values()))
    values = grid(window)
    density = np.array(
        [
            norm.pdf(values[:, None], *row[1:]) @ row[0]
            for row in zip(weights, means, np.maximum(sds, values[1] - values[0]), strict=True)
        ]
    )
    extent = window.start - 0.5, window.stop - 0.5, values[0], values[-1]
    around.imshow(
        np.sqrt(density.T), "Greys", aspect="auto", origin="lower", extent=extent, interpolation="nearest"
    )
    around.axvline(frame, color="tab:red", linewidth=0.8)
    around.set(xlabel="frame", ylabel=f"x{dim}", title=f"density under {next(iter(named))}")
    values, labels = grid(slice(frame, frame + 1)), state_labels(first.system)
    for style, (name, each) in zip(["-", "--", ":", "-."] * len(parts), parts.items(), strict=False):
        weights, means, sds = each[:, frame - window.start]
        curves = weights * norm.pdf(values[:, None], means, sds)
        at.plot(values, curves.sum(1), style, color="black", label=name)
        for state in (
            np.flatnonzero(weights > 0.01) if named[name] is first and first.state_means is not None else ()
        ):
            at.fill_between(
                values,
                curves[:, state],
                color=palette(len(labels))[state],
                alpha=0.5,
                label=f"state {labels[state]}",
            )
    at.set(xlabel=f"x{dim}", ylabel="density", title=f"at frame {frame}", ylim=0)
    at.legend(frameon=False)
    return figure
