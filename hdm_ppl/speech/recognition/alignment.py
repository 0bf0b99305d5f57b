"""`align`: when each phone and word of a transcript was said."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.decoding import Path as NodePath
from hdm_ppl.inference.decoding import Trellis, best_path, posterior
from hdm_ppl.inference.workers import Client
from hdm_ppl.io.audio import RATE, Samples
from hdm_ppl.io.intervals import Interval
from hdm_ppl.io.labels import write_labels
from hdm_ppl.speech.features import Audio, each_recording, label_rate
from hdm_ppl.speech.grid import FRAME_RATE
from hdm_ppl.speech.recognition.evidence import Evidence
from hdm_ppl.speech.recognition.model import SpeechModel
from hdm_ppl.speech.recognition.networks import NO_WORD, Network, Segments, phone_line, script_network
from hdm_ppl.speech.recognition.transcripts import Script, Transcript, as_transcript, script_of
from hdm_ppl.speech.tracker import track_samples
from hdm_ppl.speech.tracks import Tracks

# Overlapping frames are far from independent, so a posterior needs their scores scaled down.
_SCALE = 0.07
_SHORTEST = 0.01  # seconds that the offsets must leave a phone


@dataclass(frozen=True, eq=False)
class Alignment:
    phones: list[Interval]
    words: list[Interval]  # empty where the transcript was phones
    start_sd: Float[np.ndarray, " phones"]  # of each phone's start, in seconds
    tracks: Tracks | None  # formants, tracked with the phones' targets

    def save(self, path: str | Path) -> None:
        """As a TextGrid or CSV, with the tiers words, phones and start_sd."""
        doubts = [one._replace(label=f"{sd:.3f}") for one, sd in zip(self.phones, self.start_sd, strict=True)]
        write_labels(
            path, ({"words": self.words} if self.words else {}) | {"phones": self.phones, "start_sd": doubts}
        )


def check_room(script: Script, frames: int) -> None:
    if 3 * (phones := sum(min(map(len, slot)) for slot in script.slots)) > frames:
        raise ValueError(
            f"the transcript has {phones:,} phones, which need {3 * phones / FRAME_RATE:g} s, but the audio "
            f"lasts {frames / FRAME_RATE:g} s"
        )


def force(network: Network, evidence: Evidence) -> NodePath:
    return best_path(Trellis(network.graph, evidence.unary(network.nodes), evidence.frames))


def spoken(model: SpeechModel, script: Script, evidence: Evidence) -> Segments:
    """The likeliest pronunciations and pauses."""
    check_room(script, evidence.frames)
    network = script_network(script, model.durations())
    is_one_way = not any(script.pauses) and len(script.slots) == 1
    return Segments.along(
        network, np.arange(network.graph.size) if is_one_way else force(network, evidence).nodes
    )


def boundaries(
    model: SpeechModel, phones: Int[np.ndarray, " L"], evidence: Evidence
) -> tuple[Float[np.ndarray, " L-1"], Float[np.ndarray, " L-1"]]:
    """The posterior mean and deviation of the time between each phone and the next."""
    network = phone_line(phones, model.durations(_SCALE))
    trellis = Trellis(network.graph, evidence.unary(network.nodes, _SCALE), evidence.frames)
    # A node's first frame b has E b = sum of P(b > t), and E b^2 = sum of (2 t + 1) P(b > t).
    moments, passed = np.zeros((2, 2, network.graph.size + 1))
    for frames, nodes, probs in posterior(trellis)[1]:
        weights = np.vstack([np.ones(len(probs)), 2 * np.arange(frames.start, frames.stop) + 1])
        shares = probs.cumsum(1, float)
        moments[:, nodes.start + 1 : nodes.stop] += weights @ (shares / shares[:, -1:])[:, :-1]
        passed[:, nodes.stop] += weights.sum(1)
    mean, square = (moments + passed.cumsum(1))[:, 3:-1:3]
    return (mean - 0.5) / FRAME_RATE, np.sqrt((square - mean**2).clip(0) + 1 / 12) / FRAME_RATE


def word_tier(phones: list[Interval], segments: Segments, names: list[str]) -> list[Interval]:
    words: list[Interval] = []
    for phone, word, begins in zip(phones, segments.words, segments.begins_word, strict=True):
        if begins:
            words.append(phone._replace(label=names[word]))
        elif word != NO_WORD:
            words[-1] = words[-1]._replace(end=phone.end)
    return words


def phone_intervals(
    model: SpeechModel,
    phones: Int[np.ndarray, " L"],
    times: Float[np.ndarray, " L-1"],
    start: float,
    end: float,
) -> list[Interval]:
    """With the boundaries moved to where the corpus's labels would put them."""
    moved = times + model.offsets[phones[:-1], phones[1:]]
    edges = np.concatenate([[start], times, [end]])
    slack = (np.diff(edges) - _SHORTEST).clip(0) / 2
    edges[1:-1] = moved.clip(times - slack[:-1], times + slack[1:]).round(4)
    return [
        Interval(*span, model.phones[phone])
        for span, phone in zip(pairwise(edges.tolist()), phones, strict=True)
    ]


def align_samples(model: SpeechModel, samples: Samples, transcript: Transcript, formants: bool) -> Alignment:
    if not transcript.tokens:
        raise ValueError("the transcript is empty")
    script = script_of(transcript, model.inventory)
    evidence = model.evidence(model.frames(samples), script=script)
    segments = spoken(model, script, evidence)
    times, sd = boundaries(model, segments.phones, evidence)
    del evidence
    phones = phone_intervals(model, segments.phones, times, 0, len(samples) / RATE)
    words = word_tier(phones, segments, transcript.tokens) if transcript.are_words else []
    if not transcript.are_words:  # they keep the spelling that they came with
        for place, label in zip(np.flatnonzero(segments.words == 0), transcript.tokens, strict=True):
            phones[place] = phones[place]._replace(label=label)
    tracks = track_samples(samples, phones, "hdm", None) if formants else None
    return Alignment(phones, words, np.append(0, sd), tracks)


def align(
    model: SpeechModel,
    audio: Audio | list[Audio],
    transcript: Any,
    rate: float | None = None,
    *,
    unit: str | None = None,
    formants: bool = True,
    channel: int | None = None,
    client: Client | None = None,
) -> Any:
    """Find when each phone and word was said.

    Args:
        audio: an audio file, an array of samples, or a list of either.
        transcript: text, a .txt file, or phone labels, whose times are ignored; or a list of those.
        rate: of arrays, in Hz.
        unit: whether text is "words" or "phones". By default it is words if the model has a dictionary.
        formants: also track the formants, with the targets of the aligned phones.
        channel: the one to use, counted from 1. By default the channels are mixed.
        client: of dask.distributed, on whose workers the recordings are read and analysed.

    Returns:
        An `Alignment`, or a list of them for a list of recordings.
    """

    def one(samples: Samples, source: Audio, said: Any) -> Alignment:
        found = as_transcript(said, model.dictionary, unit, rate=label_rate(source, rate))
        return align_samples(model, samples, found, formants)

    return each_recording(one, audio, rate, channel, client, transcript=transcript)
