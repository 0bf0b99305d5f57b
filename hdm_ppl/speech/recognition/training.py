"""`train`: a model of speech from a corpus, by aligning and estimating in turn."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from tqdm import tqdm

from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.workers import Client, Shards
from hdm_ppl.io.dictionary import Pronunciations
from hdm_ppl.io.files import folded
from hdm_ppl.speech.grid import FRAME_RATE
from hdm_ppl.speech.recognition import ngram
from hdm_ppl.speech.recognition.alignment import boundaries, force
from hdm_ppl.speech.recognition.corpus import Example, dictionary_for, read_corpus
from hdm_ppl.speech.recognition.dynamic import Nodes
from hdm_ppl.speech.recognition.dynamic_fit import dynamic_sums, fit_dynamic
from hdm_ppl.speech.recognition.inventory import SILENT, Inventory, unrepeated
from hdm_ppl.speech.recognition.mixtures import by_state, fit_mixtures
from hdm_ppl.speech.recognition.model import KINDS, SpeechModel
from hdm_ppl.speech.recognition.networks import Segments, nodes_of, script_network
from hdm_ppl.speech.recognition.observations import Frames, FrontEnd
from hdm_ppl.speech.recognition.transcripts import Script
from hdm_ppl.system.checks import check_count

GAUSSIANS = 64
OMISSIBLE = "dynamics", "context"

# The Gaussians of a state in each round before the last, from labels and from a flat start.
_FROM_LABELS, _FROM_NOTHING = (1, 1, 1, 4, 4), (1, 1, 1, 1, 1, 1, 2, 2, 2, 4, 4, 8, 8)
_LAST_ROUNDS = 2  # that align with the model's own kind
_OFFSET_PRIOR = 10  # boundaries


class _Timing(NamedTuple):
    phones: Int[np.ndarray, " L"]
    places: Int[np.ndarray, " T"]  # of each frame, among the phones' states


def _first_timing(example: Example) -> _Timing:
    """From the labels; or else the phones share evenly the time from the first loud frame to the last."""
    frames, tier = len(example.measurements.cepstra), example.transcript.tier
    phones = np.concatenate([min(slot, key=len) for slot in example.script.slots])
    if tier:
        seconds: Any = np.array([*(one.start for one in tier), tier[-1].end])
        starts: Any = FRAME_RATE * seconds
    else:
        loud = np.flatnonzero(example.measurements.is_speech)
        phones = np.trim_zeros(phones)
        first, last = (loud[0], loud[-1]) if len(loud) else (0, frames)
        starts = np.append(0, np.linspace(first, last, len(phones) + 1))
        phones = np.append(SILENT, phones)
    phones = np.append(phones, SILENT)
    edges = np.append(starts[unrepeated(phones)], max(frames, starts[-1]))
    return _Timing(
        phones[unrepeated(phones)], np.interp(np.arange(frames), edges, 3 * np.arange(len(edges))).astype(int)
    )


def _retime(model: SpeechModel, examples: list[Example], recordings: list[Frames]) -> list[_Timing]:
    def one(job: tuple[Example, Frames]) -> _Timing:
        network = script_network(script := _training_script(job[0].script), model.durations())
        path = force(network, model.evidence(job[1], script=script)).nodes
        return _Timing(Segments.along(network, path).phones, np.cumsum(np.diff(path, prepend=path[0]) != 0))

    return parallel_map(one, zip(examples, recordings, strict=True))


def _training_script(script: Script) -> Script:
    """Two silences in a row would teach the model half of one each."""
    merged = [
        [tuple(np.array(one)[unrepeated(np.array(one))].tolist()) for one in slot] for slot in script.slots
    ]
    return script._replace(slots=merged)


def _gaps(
    model: SpeechModel, examples: list[Example], recordings: list[Frames]
) -> Float[np.ndarray, "3 boundaries"]:
    """The phones to either side, and how much later than the model the labels put the boundary."""

    def compare(job: tuple[Example, Frames]) -> np.ndarray:
        phones = np.array(job[0].script.slots[0][0])
        given = np.array([one.start for one in job[0].transcript.tier or []])[kept := unrepeated(phones)]
        found = boundaries(model, phones[kept], model.evidence(job[1], script=job[0].script))[0]
        return np.column_stack([phones[kept][:-1], phones[kept][1:], given[1:] - found])

    jobs = zip(examples, recordings, strict=True)
    labelled = [job for job in jobs if job[0].transcript.tier and not any(job[0].script.pauses)]
    return np.vstack([np.zeros((0, 3)), *parallel_map(compare, labelled)]).T


def _offsets(gaps: Shards, phones: int) -> Float[np.ndarray, "P P"]:
    """The usual gap: overall, by either phone, and by the pair."""

    def misses(offsets: np.ndarray, groups: np.ndarray, shard: np.ndarray) -> tuple:
        pairs = tuple(shard[:2].astype(int))
        late = (shard[2] - offsets[pairs]).clip(-0.03, 0.03)  # gross ones are not a convention
        return tuple(np.bincount(groups[pairs], weights, offsets.size) for weights in (late, None))

    offsets, (left, right) = np.zeros((phones, phones)), np.indices((phones, phones))
    for groups in (0 * left, left, right, left * phones + right):
        totals, counts = gaps.total(partial(misses, offsets, groups))
        offsets = offsets + (totals / (counts + _OFFSET_PRIOR))[groups]
    return offsets.astype(np.float32)


def _path(timings: list[_Timing]) -> Nodes:
    return Nodes(*map(np.concatenate, zip(*(nodes_of(one).only(at) for one, at in timings), strict=True)))


def _visits(count: int, path: Nodes) -> Int[np.ndarray, "2 K"]:
    """The frames that stay in each state, and all its frames."""
    return np.array(
        [
            np.bincount(one, minlength=count)
            for one in (path.states[1:][np.diff(path.states) == 0], path.states)
        ]
    )


def _word_counts(examples: list[Example]) -> ngram.Counts:
    sentences = [list(map(folded, one.transcript.tokens)) for one in examples if one.transcript.are_words]
    return ngram.count(sentences, ngram.WORD_ORDER, ngram.EDGE)


def fit_model(
    inventory: Inventory,
    examples: Shards,
    kind: str,
    gaussians: int,
    without: Collection[str],
    seed: int,
    progress: bool,
) -> SpeechModel:
    """Only models and sums leave the shards."""
    front_end = FrontEnd.of(examples.then(lambda shard: [one.measurements for one in shard]))
    recordings = examples.then(lambda shard: [front_end.frames(one.measurements) for one in shard])
    phones, count = inventory.phones, 3 * len(inventory.phones)

    def estimate(timings: Shards, size: int, is_dynamic: bool) -> SpeechModel:
        paths = timings.then(_path)
        stays, frames = paths.total(partial(_visits, count))
        groups = recordings.then(
            lambda shard, path: by_state(np.concatenate([one.y for one in shard]), path.states, count), paths
        )
        return SpeechModel(
            phones,
            None,
            front_end,
            (stays + 1) / (frames + 2),
            fit_mixtures(groups, count, min(size, gaussians), seed),
            fit_dynamic(recordings.total(partial(dynamic_sums, phones), paths), phones, without)
            if is_dynamic
            else None,
            Counter(),
            Counter(),
            np.zeros((len(phones),) * 2),
        )

    unlabelled = examples.total(lambda shard: sum(not one.transcript.tier for one in shard))
    sizes = _FROM_NOTHING if unlabelled else _FROM_LABELS
    rounds = [(size, False) for size in sizes] + [(2 * sizes[-1], kind == "hdm")] * _LAST_ROUNDS
    timings = examples.then(lambda shard: list(map(_first_timing, shard)))
    for size, is_dynamic in tqdm(rounds, "training", unit="round", disable=not progress):
        timings = examples.then(partial(_retime, estimate(timings, size, is_dynamic)), recordings)
    model = estimate(timings, gaussians, kind == "hdm")
    return replace(
        model,
        dictionary=inventory.dictionary,
        phone_counts=timings.total(
            lambda shard: ngram.count((one.phones.tolist() for one in shard), ngram.PHONE_ORDER, SILENT)
        ),
        word_counts=examples.total(_word_counts),
        offsets=_offsets(examples.then(partial(_gaps, model), recordings), len(phones)),
    )


def train(
    corpus: Any,
    kind: str = "hdm",
    *,
    dictionary: Pronunciations | None = None,
    rate: float | None = None,
    tier: str | None = None,
    channel: int | None = None,
    gaussians: int = GAUSSIANS,
    residuals: bool = False,
    without: Collection[str] = (),
    skip_bad: bool = False,
    seed: int = 0,
    progress: bool = False,
    client: Client | None = None,
) -> SpeechModel:
    """Train a model of speech.

    Args:
        corpus: a folder of audio with a label or .txt file for each recording, a list of such
            folders and audio files, or a list of (audio, transcript).
        kind: "hdm", the hidden dynamic model with an HMM beside it, or "hmm" alone.
        dictionary: a pronunciation dictionary. With one, text is used before labels, from a flat start.
        rate: of arrays of samples, in Hz.
        tier: the tier that holds the phones, if its name does not say so.
        channel: the one to use, counted from 1. By default the channels are mixed.
        gaussians: the most that a state of the HMM has, a power of two.
        residuals: add to the features what the tracked resonances leave unexplained (Lee 7.4).
        without: to see what they contribute, "dynamics" or "context".
        skip_bad: leave out the recordings that cannot be used, with a warning, in place of an error.
        client: of dask.distributed, whose workers then read the audio and keep its features.
    """
    if kind not in KINDS:
        raise ValueError(f"kind is {kind!r}; it must be 'hdm' or 'hmm'")
    check_count("gaussians", gaussians)
    check_count("seed", seed, 0)
    if gaussians.bit_count() != 1:
        raise ValueError(f"gaussians is {gaussians}; it must be a power of two")
    without = {without} if isinstance(without, str) else set(without)
    if without - set(OMISSIBLE if kind == "hdm" else ()):
        raise ValueError("without may name 'dynamics' and 'context', of the kind 'hdm'")
    inventory, examples = read_corpus(
        corpus,
        dictionary_for(corpus, dictionary),
        rate=rate,
        tier=tier,
        channel=channel,
        formants=kind == "hdm",
        residuals=residuals,
        skip_bad=skip_bad,
        progress=progress,
        client=client,
    )
    return fit_model(inventory, examples, kind, gaussians, without, seed, progress)
