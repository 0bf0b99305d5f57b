"""A sound as the model hears it, for a talker whose resonances are `scale` times a man's."""

from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.speech.listening import Sound
from hdm_ppl.speech.model import BANDS, CEILING, CEPSTRA, ORDER
from hdm_ppl.speech.spectra import FREQUENCIES, Power, autocorrelator, cepstra_of

_BAND_WIDTH_HZ = 200
_MASKING = 0.5  # of the noise, the power at which a band counts for half


class Ear(NamedTuple):
    """The tables for one scale, or with an axis for several."""

    # To the autocorrelation, then to each band's power.
    matrix: Float[np.ndarray, "bins *scales ORDER+1+bands"]
    centres: Float[np.ndarray, "*scales bands"]


class Heard(NamedTuple):
    cepstra: Float[Array, "frames count"]
    audibility: Float[Array, "frames bands"]  # from 0 to 1


@lru_cache(256)
def ear_for(scale: float) -> Ear:
    bands = np.exp(-0.5 * ((FREQUENCIES[:, None] - scale * BANDS) / _BAND_WIDTH_HZ) ** 2).round(8)
    matrix = np.hstack([autocorrelator(scale * CEILING, ORDER), bands / bands.sum(0)])
    return Ear(matrix.astype(np.float32), (scale * BANDS).astype(np.float32))


def hear(ear: Ear, sound: Sound, power: Power) -> Heard:
    """For some frames of the sound's power."""
    analysed, noise = power @ ear.matrix, sound.noise @ ear.matrix[:, ORDER + 1 :]
    levels = analysed[:, ORDER + 1 :]
    recorded = jax.nn.sigmoid((sound.edge - ear.centres) / 100)
    return Heard(
        cepstra_of(analysed[:, : ORDER + 1], CEPSTRA.count),
        recorded * levels / (levels + _MASKING * noise + 1e-20),
    )
