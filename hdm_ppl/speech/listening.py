"""What a piece of a recording offers the tracker: cleaned spectra, and where they can be believed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hdm_ppl.io.audio import RATE
from hdm_ppl.kernels.frames import following, is_real, map_chunks, previous
from hdm_ppl.speech.grid import CHUNK, HOP, SPAN
from hdm_ppl.speech.spectra import (
    BIN_HZ,
    EMPHASIS_GAIN,
    FREQUENCIES,
    Hops,
    Power,
    Spans,
    map_spans,
    power_spectra,
)

_TINY = 1e-20  # of power, where the piece's peak sample is 1

# Pitch is sought from 62 to 500 Hz, in the band below 2 kHz.
_THINNING = 4
_TAPER = np.hanning(SPAN * HOP // _THINNING + 2)[1:-1]
_LOW_FREQUENCIES = np.fft.rfftfreq(256, _THINNING / RATE)
_PERIODS = np.arange(15, 130) / 8000
_VOICE_BAND = np.interp(_LOW_FREQUENCIES, [50, 100, 1000, 2000], [0, 1, 1, 0])
_TO_LAGS = np.cos(2 * np.pi * np.outer(_LOW_FREQUENCIES, _PERIODS))
_TAPER_SPECTRUM = np.abs(np.fft.rfft(_TAPER, 256)) ** 1.5 * np.where(_LOW_FREQUENCIES, 1, 0.5)
_TO_LAGS /= np.maximum(_TAPER_SPECTRUM @ _TO_LAGS / _TAPER_SPECTRUM.sum(), 0.3)
_OCTAVE_COST = 0.1

_QUIET_DB, _QUIET_WIDTH_DB = -27, 4  # below the piece's loudest frame, where presence is a half
_SOFTEST_TALKER = 0.05  # of the loudest one's power
_ENERGY_OF_UNIT_POWER = 128 * _THINNING**2 * (_TAPER**2).sum()
_VOICED, _VOICED_WIDTH = 0.4, 0.07  # of the periodicity
_UNVOICED_PRESENCE = 0.05  # enough to follow a whisper
_PAUSE = 0.8  # the presence under which a frame may show the noise

_BAND_CENTRES = np.arange(0, RATE / 2 + 1, 250)
_TO_BANDS = np.maximum(1 - np.abs(FREQUENCIES[:, None] - _BAND_CENTRES) / 400, 0)
_FROM_BANDS = _TO_BANDS.T / _TO_BANDS.sum(1)
_TO_BANDS /= _TO_BANDS.sum(0)
_OVERSUBTRACTION, _LEAST_GAIN = 3.6, 0.04  # a minimum lies well under the mean noise
_DEAD = 1e-5  # of the strongest frequency
_FILL = 0.05  # of the level just under the edge


class Sound(NamedTuple):
    power: Float[Array, "T bins"]  # without the noise, and continued flat above the edge
    noise: Float[Array, " bins"]
    edge: Float[Array, ""]  # of the recorded band, in Hz
    presence: Float[Array, " T"]  # from 0 to 1: loud and voiced
    pitch: Float[Array, " T"]


def _voice(spans: Spans) -> tuple[Array, Array, Array]:
    """Each frame's energy, periodicity and pitch, from the autocorrelation of a flattened spectrum."""
    thinned = sum(spans[:, offset::_THINNING] for offset in range(_THINNING))
    spectra = jnp.fft.rfft(thinned * _TAPER, 256)
    power = spectra.real**2 + spectra.imag**2
    flattened = jnp.sqrt(power) * jnp.sqrt(jnp.sqrt(power)) * _VOICE_BAND
    lags = flattened @ _TO_LAGS / (flattened.sum(1, keepdims=True) + _TINY)
    inner, costs = lags[:, 1:-1], _OCTAVE_COST * np.log2(_PERIODS[1:-1] / _PERIODS[1])
    scores = jnp.where((inner > lags[:, :-2]) & (inner >= lags[:, 2:]), inner - costs, -1)
    best = scores.argmax(1)
    return (
        power @ _VOICE_BAND,
        scores.max(1) + jnp.asarray(costs)[best],
        jnp.asarray(1 / _PERIODS[1:-1])[best],
    )


def _noise(bands: Float[Array, "T bands"], real: Bool[Array, " T"], presence: Float[Array, " T"]) -> Power:
    """The valleys of the quietest moments. Without a pause, as in a held vowel, only what could be white."""
    total = bands.sum(1)
    sounding = real & (total > 1e-9 * total.max())  # inserted silence says nothing of the noise
    for _ in range(3):
        sounding &= previous(sounding) & following(sounding)
    quietest = jnp.where(sounding[:, None], (previous(bands) + bands + following(bands)) / 3, jnp.inf).min(0)
    valleys = jnp.where(np.abs(_BAND_CENTRES[:, None] - _BAND_CENTRES) <= 500, quietest, jnp.inf).min(1)
    white = (quietest / (EMPHASIS_GAIN @ _TO_BANDS)).min() * EMPHASIS_GAIN
    noise = jnp.where((sounding & (presence < _PAUSE)).any(), valleys @ _FROM_BANDS, white)
    return jnp.where(sounding.any(), noise, 0)


def _presence(
    energy: Float[Array, " T"], periodicity: Float[Array, " T"], loudest: Array
) -> Float[Array, " T"]:
    reference = jnp.maximum(energy.max(), _SOFTEST_TALKER * _ENERGY_OF_UNIT_POWER * loudest) + _TINY
    loud = jax.nn.sigmoid((10 * jnp.log10(energy / reference) - _QUIET_DB) / _QUIET_WIDTH_DB)
    voiced = jax.nn.sigmoid((periodicity - _VOICED) / _VOICED_WIDTH)
    return loud * (_UNVOICED_PRESENCE + (1 - _UNVOICED_PRESENCE) * voiced)


def _edge(spectrum: Power) -> Float[Array, ""]:
    """Where a recording that was low-pass filtered, or made at a low rate, starts to fall away."""
    spectrum = jnp.convolve(spectrum, np.ones(5), "same")
    last_alive = jnp.where(spectrum >= _DEAD * spectrum.max(), FREQUENCIES, 0).max()
    passband = (last_alive / 3 <= FREQUENCIES) & (last_alive >= FREQUENCIES)
    typical = jnp.exp(jnp.where(passband, jnp.log(spectrum + _TINY), 0).sum() / passband.sum())
    # A filter's skirt only falls, whereas a weak formant rises again.
    rises = (spectrum > 0.7 * jnp.roll(spectrum, round(300 / BIN_HZ))) & (spectrum > 0.01 * typical)
    edge = jnp.where(passband & (rises | (spectrum > 0.2 * typical)), FREQUENCIES, 0).max()
    return jnp.where(last_alive < 7500, jnp.maximum(edge, 2000), RATE / 2)


def listen(hops: Hops, loudest: Float[Array, ""], length: Int[Array, ""]) -> Sound:
    """`loudest` is the power of speech elsewhere in the recording, lest a long pause's hum pass for it."""

    def analyse(spans: Spans) -> tuple:
        power = power_spectra(spans)
        return power, power @ _TO_BANDS, _voice(spans)

    real = is_real(len(hops) - SPAN, length)
    power, bands, (energy, periodicity, pitch) = map_spans(analyse, hops, length)
    presence = _presence(jnp.where(real, energy, 0), periodicity, loudest)
    noise = _noise(bands, real, presence)
    # Filters ring at a recording's abrupt ends, outside their band.
    edge = _edge(1.0 * (previous(previous(real)) & following(following(real))) @ power)
    near_edge = (edge - 1000 < FREQUENCIES) & (edge >= FREQUENCIES)

    def clean(frames: Int[Array, " CHUNK"]) -> Power:
        rows = power[(frames[0] + np.arange(-1, CHUNK + 1)).clip(0, len(real) - 1)]
        padded = jnp.pad(rows[:-2] + rows[1:-1] + rows[2:], ((0, 0), (2, 2)))
        level = sum(padded[:, shift : shift + len(FREQUENCIES)] for shift in range(5)) / 15
        cleaned = rows[1:-1] * jnp.maximum(1 - _OVERSUBTRACTION * noise / (level + _TINY), _LEAST_GAIN)
        # A cliff would draw a pole to itself.
        fill = _FILL * (jnp.sqrt(cleaned) @ (near_edge / near_edge.sum())) ** 2
        return jnp.where(edge < FREQUENCIES, fill[:, None], cleaned)

    return Sound(map_chunks(clean, CHUNK, length, np.arange(len(real))), noise, edge, presence, pitch)
