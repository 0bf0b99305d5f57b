"""`track`: from recordings to formants."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.workers import Client
from hdm_ppl.io.audio import Samples
from hdm_ppl.io.intervals import Interval
from hdm_ppl.io.labels import read_labels
from hdm_ppl.speech import estimation, snakes
from hdm_ppl.speech.features import Audio, each_recording, label_rate
from hdm_ppl.speech.grid import HOP, Piece, count_frames, frame_times, pieces
from hdm_ppl.speech.hearing import ear_for
from hdm_ppl.speech.listening import Sound
from hdm_ppl.speech.model import CEILING, REST, TRACT_CM
from hdm_ppl.speech.phones import Labels, check_within, phone_tier
from hdm_ppl.speech.search import codebook
from hdm_ppl.speech.tracks import Analysis, Tracks
from hdm_ppl.speech.tract import Probes, Turn, checked_scale, ears, find_turns, scale_of
from hdm_ppl.speech.trajectories import states_at, target_intervals

METHODS = "hdm", "snakes", "lee"

_LEAD = 0.02  # seconds by which the tract starts for a phone's targets before it is heard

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
    check_within(tier, frames)
    return states_at(target_intervals(tier), frame_times(frames) + _LEAD)


def _loud_amplitude(samples: Samples) -> float:
    """The RMS of the loudest frames, bar clicks."""
    hops = samples[: len(samples) // HOP * HOP].reshape(-1, HOP)
    return float(np.quantile(hops[::4].std(1), 0.99))


def _listen(samples: Samples, tier: list[Interval] | None) -> Recording:
    frames = count_frames(samples)
    parts, labelled = pieces(frames), _labelled_states(tier, frames)
    loudest = _loud_amplitude(samples) if len(parts) > 1 else 0.0

    def listen(piece: Piece) -> tuple[Sound, np.ndarray, Probes]:
        hops = piece.hops(samples)
        peak = max(hops.max(), -hops.min(), 1e-6 * loudest, 1e-30)
        sound, found = estimation.listen_and_probe(
            codebook(),
            ears(),
            hops / peak,
            np.float32((loudest / peak) ** 2),
            piece.padded(labelled),
            piece.length,
        )
        probes = Probes(np.asarray(found[0]) + piece.first, *map(np.asarray, found[1:]))
        own = (probes.weights > 0) & (probes.frames >= piece.start) & (probes.frames < piece.stop)
        return sound, piece.kept(sound.presence), probes.only(own)

    sounds, presence, probes = zip(*_each(listen, parts), strict=True)
    return Recording(parts, list(sounds), labelled, np.concatenate(presence), Probes.join(list(probes)))


def _track_piece(recording: Recording, method: str, job: tuple[Piece, Sound, Turn]) -> tuple[np.ndarray, ...]:
    """In Hz, the resonances and their deviations; then the fields of `Analysis`."""
    piece, sound, turn = job
    frames = np.arange(piece.first, piece.first + piece.size)
    own = ((frames >= turn.start) & (frames < turn.stop)).astype(np.float32)
    labelled = piece.padded(recording.labelled)
    observed = estimation.observe(codebook(), ear_for(turn.scale), sound, own, labelled, piece.length)
    if method == "snakes":
        observed = observed._replace(
            guess=snakes.anneal(sound, observed, np.float32(turn.scale), piece.length)
        )
    # Snakes have no bandwidths, so the model finds those with the frequencies held.
    pins = np.repeat(np.float32([1e5 * (method == "snakes"), 0]), 4)
    found = estimation.estimate(observed, pins, piece.length)
    hertz, sd, residuals, bands, gains, cepstra, states = map(
        piece.kept, (*found, observed.heard.cepstra, observed.guess.states)
    )
    ceiling = np.full(len(hertz), turn.scale * CEILING)
    return turn.scale * hertz, turn.scale * sd, ceiling, cepstra, residuals, bands, gains, states


def _track(recording: Recording, method: str, scale: float | None) -> Tracks:
    frames = len(recording.presence)
    turns = [Turn(0, frames, scale)] if scale else find_turns(recording.probes, recording.presence)
    jobs = [
        (piece._replace(start=max(piece.start, turn.start), stop=min(piece.stop, turn.stop)), sound, turn)
        for piece, sound in zip(recording.pieces, recording.sounds, strict=True)
        for turn in turns
        if turn.start < piece.stop and piece.start < turn.stop
    ]
    found = _each(partial(_track_piece, recording, method), jobs)
    del jobs[:], recording.sounds[:]  # the spectra of an hour take 400 MB
    hertz, sd, *analysis = map(np.concatenate, zip(*found, strict=True))
    del found
    return Tracks.in_order(
        hertz, sd, recording.presence, TRACT_CM * CEILING / analysis[0], Analysis(*analysis)
    )


def check_options(method: str, tract_length: float | None, pool: bool) -> None:
    if method not in METHODS:
        raise ValueError(f"method is {method!r}; it must be one of {', '.join(METHODS)}")
    if method == "lee" and (pool or tract_length is not None):
        raise ValueError("the preset 'lee' has fixed settings, so it takes no tract length and pools nothing")
    if tract_length is not None:
        checked_scale(tract_length)
        if pool:
            raise ValueError("pooling infers the tract length, so that cannot also be given")


def track_samples(
    samples: Samples, tier: list[Interval] | None, method: str, tract_length: float | None
) -> Tracks:
    scale = None if tract_length is None else checked_scale(tract_length)
    recording = _listen(samples, tier)
    if method != "lee":
        return _track(recording, method, scale)
    from hdm_ppl.speech.lee import track_as_published  # it imports every smoother

    return track_as_published(samples, None if tier is None else recording.labelled, recording.presence)


def probes_of(samples: Samples, tier: list[Interval] | None) -> Probes:
    return _listen(samples, tier).probes


def pooled_length(probes: list[Probes]) -> float:
    return TRACT_CM / scale_of(Probes.join(probes))


def _tier_for(audio: Audio, rate: float | None, labels: Labels | None) -> list[Interval] | None:
    if isinstance(labels, str | Path):
        labels = read_labels(labels, rate=label_rate(audio, rate))
    return None if labels is None else phone_tier(labels)


def track(
    audio: Audio | list[Audio],
    rate: float | None = None,
    *,
    labels: Any = None,
    method: str = "hdm",
    tract_length: float | None = None,
    pool: bool = False,
    channel: int | None = None,
    client: Client | None = None,
) -> Any:
    """Track F1 to F4 and their bandwidths.

    Args:
        audio: an audio file, an array of samples (by channels), or a list of either.
        rate: of arrays, in Hz.
        labels: phones, as a label file or as (start, end, label) for each; for a list of recordings, a list.
        method: "hdm", the hidden dynamic model; "snakes"; or "lee", the preset with his fixed settings.
        tract_length: in cm. By default it is inferred, anew wherever the talker changes.
        pool: infer one tract length from all the recordings, which must be one talker's.
        channel: the one to use, counted from 1. By default the channels are mixed.
        client: of dask.distributed, on whose workers the recordings are read and analysed.

    Returns:
        `Tracks`, or a list of them for a list of recordings.
    """
    check_options(method, tract_length, pool)

    def on_each(function: Callable, *arguments: Any) -> Any:
        def call(samples: Samples, source: Audio, tier: Labels | None) -> Any:
            return function(samples, _tier_for(source, rate, tier), *arguments)

        return each_recording(call, audio, rate, channel, client, labels=labels)

    if pool and (probes := on_each(probes_of)):
        tract_length = pooled_length(probes if isinstance(probes, list) else [probes])
    return on_each(track_samples, method, tract_length)
