"""The compiled steps of the tracker, each on one piece of a recording."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.precompiled import precompiled
from hdm_ppl.kernels.frames import map_chunks
from hdm_ppl.speech.grid import CHUNK
from hdm_ppl.speech.hearing import Ear, Heard, hear
from hdm_ppl.speech.listening import Sound, listen
from hdm_ppl.speech.model import BANDS, CEILING, CEPSTRA, HEARD_BANDWIDTHS, TO_BANDS, formant_system
from hdm_ppl.speech.search import Codebook, Guess, search
from hdm_ppl.speech.smoothing import smooth_from
from hdm_ppl.speech.spectra import Hops
from hdm_ppl.speech.tract import probe
from hdm_ppl.system.padded import Padded

_ROUNDS = 3
_PRECISION = 4.6  # of a band, in a frame of full presence


# What the posterior variance of a log formant lacks or overstates, fitted to real and synthetic vowels:
# it is too wide where speech is clear, and blind to peaks that cannot be heard.
_EXCESS, _UNHEARD_SD, _OTHERS_UNHEARD_SD = 0.45, 0.125, 0.04


class Observed(NamedTuple):
    heard: Heard
    presence: Float[Array, " T"]
    guess: Guess


class Estimate(NamedTuple):
    """For a man's vocal tract."""

    hertz: Float[Array, "T 8"]
    sd: Float[Array, "T 8"]
    residuals: Float[Array, "T count"]
    bands: Float[Array, "T bands"]
    gains: Float[Array, "T bands"]


@precompiled
def listen_and_probe(
    book: Codebook,
    ears: Ear,
    hops: Hops,
    loudest: Float[Array, ""],
    labelled: Int[Array, " T"],
    length: Int[Array, ""],
) -> tuple[Sound, tuple[Array, ...]]:
    sound = listen(hops, loudest, length)
    return sound, probe(book, ears, sound, labelled)


@precompiled
def observe(
    book: Codebook,
    ear: Ear,
    sound: Sound,
    own: Float[Array, " T"],
    labelled: Int[Array, " T"],
    length: Int[Array, ""],
) -> Observed:
    """`own` is 0 where another talker speaks."""
    heard, presence = (
        map_chunks(lambda power: hear(ear, sound, power), CHUNK, length, sound.power),
        own * sound.presence,
    )
    return Observed(heard, presence, search(book, heard, presence, labelled, length))


@precompiled
def estimate(observed: Observed, pins: Float[Array, " 8"], length: Int[Array, ""]) -> Estimate:
    (cepstra, audibility), presence, (states, formants, guess_variance) = observed
    trust = jnp.sqrt(_PRECISION * presence)[:, None]
    data = Padded(trust * cepstra @ TO_BANDS, states, None, length, trust * audibility, None, None, False)
    guess = jnp.hstack([formants, 0 * formants + np.log(HEARD_BANDWIDTHS)])
    mean, variance, _ = smooth_from(formant_system(), data, guess, pins, _ROUNDS)
    hertz = jnp.exp(mean)
    bands = (hertz[:, :4] / CEILING * len(BANDS)).astype(int)
    unheard = 1 - jnp.take_along_axis(audibility, bands, 1, mode="clip")
    doubt = guess_variance + (_UNHEARD_SD * unheard) ** 2 - _EXCESS * presence[:, None] * variance[:, :4]
    doubt += (_OTHERS_UNHEARD_SD * unheard.mean(1, keepdims=True)) ** 2
    sd = hertz * jnp.sqrt(variance.at[:, :4].add(doubt))
    return Estimate(
        hertz, sd, cepstra - map_chunks(jax.vmap(CEPSTRA), CHUNK, length, hertz), data.y, trust * audibility
    )
