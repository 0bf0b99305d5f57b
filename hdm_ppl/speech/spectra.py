"""From samples to power spectra, and from those to LPC cepstra."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from hdm_ppl.io.audio import RATE
from hdm_ppl.kernels.frames import map_chunks
from hdm_ppl.speech.grid import CHUNK, HOP, SPAN

FFT_SIZE = 512
WINDOW = 400  # samples
BIN_HZ = RATE / FFT_SIZE
FREQUENCIES = BIN_HZ * np.arange(FFT_SIZE // 2 + 1)

type Hops = Float[Array, "T+SPAN HOP"]
type Spans = Float[Array, "frames SPAN*HOP"]
type Power = Float[Array, "*frames bins"]

_EMPHASIS = 0.97
EMPHASIS_GAIN = 1 + _EMPHASIS**2 - 2 * _EMPHASIS * np.cos(2 * np.pi * FREQUENCIES / RATE)
_FLOOR = 1e-4  # white noise, relative to the frame, which keeps the recursion stable in float32


def map_spans(function: Callable[[Spans], Any], hops: Hops, length: Int[Array, ""]) -> Any:
    """Call `function` on the samples around each frame, a chunk of frames at a time."""

    def chunk(frames: Int[Array, " CHUNK"]) -> Any:
        rows = lax.dynamic_slice_in_dim(hops, frames[0], CHUNK + SPAN)
        return function(jnp.hstack([rows[shift : shift + CHUNK] for shift in range(SPAN)]))

    return map_chunks(chunk, CHUNK, length, np.arange(len(hops) - SPAN))


def power_spectra(spans: Spans, window: int = WINDOW) -> Power:
    """After pre-emphasis, through a Hamming window of that many samples."""
    first = (SPAN * HOP - window) // 2
    emphasised = spans[:, first : first + window] - _EMPHASIS * spans[:, first - 1 : first - 1 + window]
    spectra = jnp.fft.rfft(emphasised * np.hamming(window), FFT_SIZE)
    return spectra.real**2 + spectra.imag**2


def autocorrelator(ceiling: float, order: int) -> Float[np.ndarray, "bins order+1"]:
    """Takes a power spectrum to the autocorrelation that it would have at the rate 2 `ceiling`."""
    shares = np.clip((ceiling - FREQUENCIES) / BIN_HZ + 0.5, 0, 1) * np.where(FREQUENCIES, 1, 0.5)
    return shares[:, None] * np.cos(np.pi * np.outer(FREQUENCIES / ceiling, np.arange(order + 1)))


def cepstra_of(autocorrelation: Float[Array, "frames order+1"], count: int) -> Float[Array, "frames count"]:
    """Cepstra 1 to `count` of the all-pole fit, by Levinson's recursion. Silence gives zeros."""
    energy, order = autocorrelation[:, 0], autocorrelation.shape[1] - 1
    lags = (autocorrelation.T / jnp.where(energy > 0, energy, 1)).at[0].set(1 + _FLOOR)

    def raise_order(reached: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        forward, backward, error = state  # the backward predictor is one sample late
        reflection = -(forward * jnp.roll(lags[::-1], reached + 1, 0)).sum(0) / error
        delayed = jnp.roll(backward + reflection * forward, 1, 0)
        return forward + reflection * backward, delayed, error * (1 - reflection**2)

    start = jnp.zeros_like(lags).at[0].set(1)
    predictor = lax.fori_loop(1, order + 1, raise_order, (start, jnp.roll(start, 1, 0), lags[0]))[0][1:]

    def next_term(earlier: Array, drive: Array) -> tuple[Array, Array]:
        term = -drive - (predictor * earlier).sum(0)  # m times cepstrum m
        return jnp.concatenate([term[None], earlier[:-1]]), term

    drives = jnp.pad(predictor * np.arange(1, order + 1)[:, None], ((0, count), (0, 0)))[:count]
    return lax.scan(next_term, jnp.zeros_like(predictor), drives)[1].T / np.arange(1, count + 1)
