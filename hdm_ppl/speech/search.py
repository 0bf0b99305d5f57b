"""A global search of the formants, for the smoother to start from.

The likelihood of a frame has a mode for each way to give its peaks to the formants. So every frame
is scored against a codebook, drawn from the prior around each phone's targets.
"""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.precompiled import precompiled
from hdm_ppl.kernels.discrete_chain import Scores, normalize, viterbi
from hdm_ppl.kernels.frames import map_chunks
from hdm_ppl.speech.grid import CHUNK
from hdm_ppl.speech.hearing import Heard
from hdm_ppl.speech.model import (
    BANDS,
    MORE_VOWELS,
    REST,
    STATE_TARGETS,
    STATES,
    fading_above,
    heard_cepstra,
    to_bands,
)

_VOWELS = "iy", "ih", "eh", "ae", "aa", "ao", "uh", "uw", "ah", "ax", "er", *MORE_VOWELS
_CONSONANTS = "l", "r", "w", "y", "n", "m", "b_f", "g_f", "g"  # the others have targets near these
SEARCHED = np.array([STATES[name] for name in _VOWELS + _CONSONANTS], np.int32)
# Rhotics lie far from the rest, so no neighbour's codewords add to theirs.
_LOG_SHARES = np.log([4 if name == "er" else 1 for name in _VOWELS] + [0.65] * len(_CONSONANTS))
_LOG_TARGETS = np.log(STATE_TARGETS[:, :4])
_WORDS_EACH = 32
_SPREAD = np.array([0.12, 0.11, 0.082, 0.09])  # of the log formants around a target
_LABELLED_SPREAD = np.array([0.35, 0.2, 0.12, 1])  # of the target that fits best, around the labelled one

# Low bands count for less, as single harmonics stand out there.
_TO_BANDS = to_bands(35, 0.7) * fading_above(3100) * np.where(BANDS < 1200, 0.75, 1)
_SHARPNESS, _BANDWIDTHS = 1.17, np.array([55, 190, 300, 200])  # of the codewords' peaks
_PRECISION, _PATH_PRECISION = 2.5, 1.0
_JUMPS = (_LOG_TARGETS[SEARCHED, None] - _LOG_TARGETS[SEARCHED]) * [0.6, 1, 1.3, 0]
_MOVES = -45 * (_JUMPS**2).sum(-1)  # log probabilities, up to a constant
_RIVALRY = 0.1  # how far other states' proposals count as doubt; fitted to real and synthetic vowels
# Below these presences, a frame's best codeword is chance, and its best phone is.
_SILENT, _UNVOICED = 0.03, 0.15


class Codebook(NamedTuple):
    formants: Float[Array, "states 4 words"]  # logs
    weights: Float[Array, "states*words 2*bands"]  # take a frame's statistics to log-likelihood ratios
    log_priors: Float[Array, "STATES states"]  # for each labelled state; REST stands for no label


class Guess(NamedTuple):
    states: Int[Array, " T"]
    formants: Float[Array, "T 4"]  # logs
    variance: Float[Array, "T 4"]  # of those, which a smoother near them cannot see


def _evenly_normal(count: int, size: int) -> Float[np.ndarray, "count size"]:
    """Standard normal points without clumps, from multiples of irrational numbers."""
    uniform = np.outer(np.arange(1, count + 1), np.sqrt([2, 3, 5, 7][:size])) % 1
    return np.vectorize(NormalDist().inv_cdf)(uniform)


@precompiled
def _weights(formants: Float[Array, "codewords 4"]) -> Float[Array, "codewords 2*bands"]:
    cepstra = jax.vmap(lambda one: heard_cepstra(jnp.append(one, np.log(_BANDWIDTHS))))(formants)
    bands = _SHARPNESS * cepstra @ _TO_BANDS
    return jnp.hstack([bands, -0.5 * bands**2])


@cache
def codebook() -> Codebook:
    offsets = _evenly_normal(len(SEARCHED) * _WORDS_EACH, 4).reshape(len(SEARCHED), _WORDS_EACH, 4)
    formants = np.sort(_LOG_TARGETS[SEARCHED, None] + _SPREAD * offsets).astype(np.float32)
    distances = (((_LOG_TARGETS[:, None] - _LOG_TARGETS[SEARCHED]) / _LABELLED_SPREAD) ** 2).sum(-1)
    # Labels can be wrong, so no state is ever ruled out.
    log_priors = np.where(
        (np.arange(len(STATES)) == REST)[:, None], _LOG_SHARES, -2.5 * np.log1p(distances / 4)
    )
    return jax.device_put(Codebook(formants.mT, _weights(formants.reshape(-1, 4)), jnp.asarray(log_priors)))


def _log_ratios(
    book: Codebook, heard: Heard, precision: Array | float
) -> Float[Array, "states words frames"]:
    """Of each codeword against a flat envelope, which makes different scales comparable."""
    statistics = jnp.hstack([heard.cepstra @ _TO_BANDS * heard.audibility, heard.audibility**2])
    return (book.weights @ (precision * statistics).T).reshape(len(SEARCHED), _WORDS_EACH, -1)


def log_evidence(book: Codebook, heard: Heard, labelled: Int[Array, " frames"]) -> Float[Array, " frames"]:
    scores = _log_ratios(book, heard, _PRECISION) + book.log_priors[labelled].T[:, None]
    return jax.nn.logsumexp(scores.reshape(-1, len(labelled)), 0)


def search(
    book: Codebook,
    heard: Heard,
    presence: Float[Array, " T"],
    labelled: Int[Array, " T"],
    length: Int[Array, ""],
) -> Guess:
    """Each state proposes its mean codeword at each frame, and Viterbi finds a smooth path through them."""

    def propose(heard: Heard, presence: Array, labelled: Array) -> tuple[Array, Array]:
        shares, totals = normalize(_log_ratios(book, heard, _PATH_PRECISION * presence[:, None]), 1)
        return (book.formants @ shares).T, totals.T + presence[:, None] ** 2 * book.log_priors[labelled]

    proposals, scores = map_chunks(propose, CHUNK, length, heard, presence, labelled)
    path = viterbi(Scores(jnp.zeros(len(SEARCHED)), jnp.asarray(_MOVES), scores), length)
    chosen = jnp.take_along_axis(proposals, path[:, None, None], 2)
    rivalry = _RIVALRY * (jax.nn.softmax(scores)[:, None] * (proposals - chosen) ** 2).sum(2)
    silent = presence < _SILENT
    states = jnp.where((presence < _UNVOICED) | (labelled != REST), labelled, jnp.asarray(SEARCHED)[path])
    return Guess(
        states, jnp.where(silent[:, None], jnp.asarray(_LOG_TARGETS)[labelled], chosen[..., 0]), rivalry
    )
