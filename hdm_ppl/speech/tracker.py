"""`track`: from recordings to formants."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.io.audio import Samples
from hdm_ppl.io.intervals import Interval
from hdm_ppl.speech import estimation
from hdm_ppl.speech.features import Audio, samples_of
from hdm_ppl.speech.grid import FRAME_RATE, Piece, count_frames, frame_times, pieces
from hdm_ppl.speech.hearing import ear_for
from hdm_ppl.speech.listening import Sound
from hdm_ppl.speech.model import CEILING, REST, TRACT_CM
from hdm_ppl.speech.phones import SILENCE, Labels, phone_of, phone_tier
from hdm_ppl.speech.search import codebook
from hdm_ppl.speech.tracks import Analysis, Tracks
from hdm_ppl.speech.tract import Probes, Turn, checked_scale, ears, find_turns, probe, scale_of
from hdm_ppl.speech.trajectories import states_at, target_intervals

METHODS = "hdm", "snakes", "lee"

_LEAD = 0.02  # seconds by which the tract starts for a phone's targets before it is heard
_OVERRUN = 0.25  # seconds that labels may run past the audio

_each = partial(parallel_map, float64=False)


class Recording(NamedTuple):
    """What the first pass finds, before it is known how long the vocal tract is."""

    pieces: list[Piece]
    sounds: list[Sound]
    labelled: Int[np.ndarray, " T"]
    presence: Float[np.ndarray, " T"]
    probes: Probes


def _labelled_states(tier: list[Interval] | None, frames: int) -> Int[np.ndarray, " T"]:
    if tier is None:
        return np.full(frames, REST, np.int32)
    end = max((one.end for one in tier if phone_of(one.label) != SILENCE), default=0)
    if end > frames / FRAME_RATE + _OVERRUN:
        raise ValueError(f"the labels run to {end:g} s, but the audio ends at {frames / FRAME_RATE:g} s")
    return states_at(target_intervals(tier), frame_times(frames) + _LEAD)


def _listen(samples: Samples, tier: list[Interval] | None) -> Recording:
    frames = count_frames(samples)
    parts, labelled = pieces(frames), _labelled_states(tier, frames)

    def listen(piece: Piece) -> tuple[Sound, np.ndarray, Probes]:
        hops = piece.hops(samples)
        hops /= max(hops.max(), -hops.min(), 1e-30)
        sound, found = estimation.listen_and_probe(codebook(), ears(), hops, piece.padded(labelled), piece.length)
        probes = Probes(np.asarray(found[0]) + piece.first, *map(np.asarray, found[1:]))
        own = (probes.weights > 0) & (probes.frames >= piece.start) & (probes.frames < piece.stop)
        return sound, piece.kept(sound.presence), probes.only(own)

    sounds, presence, probes = zip(*_each(listen, parts), strict=True)
    return Recording(parts, list(sounds), labelled, np.concatenate(presence), Probes.join(list(probes)))


def _track_piece(recording: Recording, method: str, job: tuple[Piece, Sound, Turn]) -> tuple[np.ndarray, ...]:
    piece, sound, turn = job
    frames = piece.first + np.arange(len(sound.presence))
    own = ((frames >= turn.start) & (frames < turn.stop)).astype(np.float32)
    labelled = piece.padded(recording.labelled)
    observed = estimation.observe(codebook(), ear_for(turn.scale), sound, own, labelled, piece.length)
    pins = np.zeros(8, np.float32)
    found = estimation.estimate(estimation.tracker_system(), observed, pins, np.int32(estimation.ROUNDS), piece.length)
    return tuple(map(piece.kept, (*found, observed.cepstra, observed.bands, observed.gains, *observed.guess)))


def _track(recording: Recording, method: str, scale: float | None) -> Any:
    frames = len(recording.presence)
    turns = [Turn(0, frames, scale)] if scale else find_turns(recording.probes, recording.presence)
    jobs = [
        (piece._replace(start=max(piece.start, turn.start), stop=min(piece.stop, turn.stop)), sound, turn)
        for piece, sound in zip(recording.pieces, recording.sounds, strict=True)
        for turn in turns
        if turn.start < piece.stop and piece.start < turn.stop
    ]
    return turns, list(map(np.concatenate, zip(*_each(partial(_track_piece, recording, method), jobs), strict=True)))
