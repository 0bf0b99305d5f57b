"""Whether the dynamics stay bounded, and explain how frames depend on earlier ones."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy.stats import chi2

from hdm_ppl.diagnostics.checks.subject import FALSE_ALARMS, Findings, Subject, listed
from hdm_ppl.inference.one_step import one_step_ahead
from hdm_ppl.inference.summaries import stays
from hdm_ppl.system.features import Feature
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

LAGS, INNOVATION_FRAMES = 10, 20_000
_LEAST_CORRELATION = 0.15
# An estimate of a random walk's eigenvalue may pass 1 a little.
_FAST_GROWTH, _GROWTH_IN_A_STAY = 1.02, 2.0


def _radii(matrices: Float[np.ndarray, "K n lags*n"]) -> Float[np.ndarray, " K"]:
    count, size, width = matrices.shape
    shift = np.broadcast_to(np.eye(width - size, width), (count, width - size, width))
    return np.abs(np.linalg.eigvals(np.concatenate([matrices, shift], 1))).max(1)


def _growth(system: System) -> Iterator[tuple[int, Float[np.ndarray, " K"]]]:
    """A stream, and the largest eigenvalue's modulus in each of its states."""
    for number, stream in enumerate(system.streams):
        if stream.state_dim:
            fields = [field for field in ("matrix", "lag_matrix") if field in stream.dynamics.arrays()]
            yield (
                number,
                _radii(
                    np.concatenate([stream.dynamics.for_states(one, stream.num_states) for one in fields], -1)
                ),
            )
    if system.emission.lags and not system.has_streams:
        yield 0, _radii(system.emission.for_states("lag_matrix", system.num_states))


def stability(subject: Subject) -> Findings:
    growing = []
    for stream, radii in _growth(subject.system):
        longest = np.ones(len(radii))
        for posterior in subject.posteriors:
            np.maximum.at(longest, *stays(posterior.stream_paths[stream]))
        limits = np.minimum(_FAST_GROWTH, _GROWTH_IN_A_STAY ** (1 / longest))
        growing += [
            f"{subject.state(stream, one)} ({radii[one]:.4g})" for one in np.flatnonzero(radii > limits)
        ]
    if growing:
        yield (
            f"The dynamics grow without bound, with an eigenvalue beyond 1, in {listed(growing)}.",
            "Forecasts and simulations may blow up. Remove any trend from the data, or pass the matrix "
            "through hdm.models.stable.",
        )


def autocorrelations(system: System, sequences: list[Sequence]) -> Float[np.ndarray, "2 LAGS m"]:
    """Of the innovations, and their standard errors, which allow for changing variance."""
    gap = np.full((LAGS, system.num_channels), np.nan)
    z = np.vstack([rows for one in one_step_ahead(system, sequences) for rows in (one.innovations, gap)])
    z = np.ma.masked_invalid(z)
    z = (z - z.mean(0)).filled(0)
    products = np.stack([z * np.roll(z, lag, 0) for lag in range(1, LAGS + 1)])
    power = (z**2).sum(0)
    return np.stack([products.sum(1), np.sqrt((products**2).sum(1))]) / np.where(power > 0, power, 1)


def innovations(subject: Subject) -> Findings:
    subject.without(Feature.VAST)
    sequences = subject.some(INNOVATION_FRAMES)
    found, errors = autocorrelations(subject.system, sequences)
    squares = (found / np.where(errors > 0, errors, 1)) ** 2
    p = np.minimum(chi2.sf(squares.sum(0), LAGS), chi2.sf(squares[0], 1))
    channels = np.flatnonzero((p < FALSE_ALARMS / 2 / len(p)) & (np.abs(found).max(0) > _LEAST_CORRELATION))
    if len(channels):
        names, lags = sequences[0].channels, np.abs(found).argmax(0)
        each = (
            f"{repr(names[one]) if names else one} ({found[lags[one], one]:+.2f} at lag {lags[one] + 1})"
            for one in channels
        )
        yield (
            f"The errors of one-step prediction are autocorrelated in channel {listed(each)}.",
            "The model misses some dynamics, so its intervals mislead. Try a larger state size, more lags "
            "or states, or learn the noise.",
        )
