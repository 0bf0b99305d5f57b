"""The length of the vocal tract, as the scale of a talker's resonances relative to a man's."""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.kernels.discrete_chain import Scores, viterbi
from hdm_ppl.kernels.frames import map_chunks
from hdm_ppl.speech.hearing import Ear, ear_for, hear
from hdm_ppl.speech.listening import Sound
from hdm_ppl.speech.model import TRACT_CM
from hdm_ppl.speech.search import Codebook, log_evidence
from hdm_ppl.system.checks import AnyArray

SCALES = np.geomspace(0.88, 1.5, 8)

_MOST_PROBES, _PROBES_AT_ONCE = 32, 4  # in a piece
_PROBE_SPACING = 6  # in frames of full presence
# Frames are far from independent, so their evidence is discounted, and grows more slowly than they do.
_EVIDENCE_WEIGHT, _ONE_SYLLABLE, _MOST_SYLLABLES = 0.86, 25, 9
_LONGER_TRACT_BIAS = 2.7  # a band that is too wide shows more peaks to match
# Among talkers, the scale goes roughly with the fourth root of the pitch.
_PITCH_HZ, _PITCH_RANGE, _PITCH_POWER, _PITCH_SD = 115, (100, 280), 0.285, 0.047
_CHANGE_COST = 140.0  # of a new talker, in nats times frames


class Probes(NamedTuple):
    """Some voiced frames, and what each says about every scale."""

    frames: Int[np.ndarray, " probes"]
    weights: Float[np.ndarray, " probes"]  # how many frames each stands for
    by_spectrum: Float[np.ndarray, "probes scales"]
    by_pitch: Float[np.ndarray, "probes scales"]

    def only(self, chosen: np.ndarray | slice) -> "Probes":
        return Probes(*(np.asarray(values)[chosen] for values in self))

    @staticmethod
    def join(parts: "list[Probes]") -> "Probes":
        return Probes(*map(np.concatenate, zip(*parts, strict=True)))


class Turn(NamedTuple):
    """The frames of one talker."""

    start: int
    stop: int
    scale: float


@cache
def ears() -> Ear:
    matrices, centres = zip(*map(ear_for, SCALES), strict=True)
    return jax.device_put(Ear(np.stack(matrices, 1), np.stack(centres)))


def probe(book: Codebook, ears: Ear, sound: Sound, labelled: Int[Array, " T"]) -> tuple[Array, ...]:
    """The fields of `Probes`, padded with weights of zero."""
    passed = jnp.cumsum(sound.presence**2)
    count = jnp.ceil(passed[-1] / _PROBE_SPACING / _PROBES_AT_ONCE).astype(int) * _PROBES_AT_ONCE
    count = count.clip(_PROBES_AT_ONCE, _MOST_PROBES)
    marks = (np.arange(_MOST_PROBES) + 0.5) * passed[-1] / count
    frames = (passed < marks[:, None]).sum(1).clip(max=len(passed) - 1)

    def score(frames: Array) -> Array:
        heard = jax.vmap(lambda *ear: hear(Ear(*ear), sound, sound.power[frames]), (1, 0), 1)(*ears)
        flat = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), heard)
        return log_evidence(book, flat, labelled[frames].repeat(len(SCALES))).reshape(len(frames), -1)

    by_spectrum = map_chunks(score, _PROBES_AT_ONCE, count, frames) - _LONGER_TRACT_BIAS * np.log(SCALES)
    expected = _PITCH_POWER * jnp.log(sound.pitch[frames].clip(*_PITCH_RANGE) / _PITCH_HZ)
    by_pitch = -2.5 * jnp.log1p(((np.log(SCALES) - expected[:, None]) / _PITCH_SD) ** 2 / 4)
    return frames, jnp.where(np.arange(_MOST_PROBES) < count, passed[-1] / count, 0), by_spectrum, by_pitch


def scale_of(probes: Probes) -> float:
    """The posterior mean, to the nearest hundredth so that talkers share tables."""
    frames = probes.weights.sum()
    shares = probes.weights / (frames + 1)
    trust = _EVIDENCE_WEIGHT * np.clip(frames / _ONE_SYLLABLE, 1, _MOST_SYLLABLES) ** 0.75
    scores = shares @ (trust * probes.by_spectrum + probes.by_pitch)
    return round(float(np.exp(np.average(np.log(SCALES), weights=np.exp(scores - scores.max())))), 2)


@compiled
def _best_scales(scores: Float[AnyArray, "probes scales"], length: Any) -> Int[Array, " probes"]:
    moves = _CHANGE_COST * (jnp.eye(len(SCALES)) - 1)
    return viterbi(Scores(jnp.zeros(len(SCALES)), moves, jnp.asarray(scores, float)), length)


def _changes(probes: Probes) -> Int[np.ndarray, " changes"]:
    """The first probe of each later talker."""
    scores = probes.weights[:, None] * (_EVIDENCE_WEIGHT * probes.by_spectrum + probes.by_pitch)
    lead = np.cumulative_sum(scores - scores[:, scores.sum(0).argmax(), None], axis=0, include_initial=True)
    best_stretch = (lead - np.minimum.accumulate(lead)).max()  # what another scale gains, at most
    if best_stretch < _CHANGE_COST:
        return np.zeros(0, int)
    padded = np.pad(scores, ((0, bucket(len(scores)) - len(scores)), (0, 0)))
    path = np.asarray(_best_scales(padded, np.int32(len(scores))))
    return 1 + np.flatnonzero(np.diff(path[: len(scores)]))


def find_turns(probes: Probes, presence: Float[np.ndarray, " T"]) -> list[Turn]:
    """The scale is a Markov chain that seldom changes. A change is put at the quietest frame nearby."""
    changes = _changes(probes)
    gaps = [(probes.frames[change - 1], probes.frames[change] + 1) for change in changes]
    edges = [0, *(int(first + presence[first:last].argmin()) for first, last in gaps), len(presence)]
    groups = pairwise([0, *changes, len(probes.frames)])
    return [
        Turn(start, stop, scale_of(probes.only(slice(*group))))
        for (start, stop), group in zip(pairwise(edges), groups, strict=True)
        if start < stop
    ]


def checked_scale(tract_length: float) -> float:
    if not 11 <= tract_length <= 22:
        raise ValueError(f"tract_length is {tract_length!r}; it must be from 11 to 22 cm")
    return TRACT_CM / tract_length
