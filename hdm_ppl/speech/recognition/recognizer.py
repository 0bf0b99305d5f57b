"""`recognize`: the phones or words in a recording."""

from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.decoding import Trellis, best_path, best_paths, posterior
from hdm_ppl.inference.workers import Client
from hdm_ppl.io.audio import RATE, Samples
from hdm_ppl.io.columns import format_table
from hdm_ppl.io.files import write_text
from hdm_ppl.io.intervals import Interval
from hdm_ppl.io.labels import write_labels
from hdm_ppl.speech.features import Audio, each_recording
from hdm_ppl.speech.grid import FRAME_RATE
from hdm_ppl.speech.phones import is_silence
from hdm_ppl.speech.recognition.alignment import phone_intervals, word_tier
from hdm_ppl.speech.recognition.inventory import SILENT, unrepeated
from hdm_ppl.speech.recognition.landmarks import landmarks_of
from hdm_ppl.speech.recognition.language import Language
from hdm_ppl.speech.recognition.model import HMM_WEIGHT, SpeechModel, check_hmm_weight
from hdm_ppl.speech.recognition.networks import Segments
from hdm_ppl.speech.recognition.observations import Frames
from hdm_ppl.system.checks import check_count

LONGEST_STRETCH = 30 * FRAME_RATE  # that is decoded as one sentence
MOST_HYPOTHESES = 1000

_PAUSE = 20  # frames over which the quietest place to cut is judged


class Hypothesis(NamedTuple):
    text: str
    score: float


@dataclass(frozen=True, eq=False)
class Recognition:
    phones: list[Interval]
    words: list[Interval] | None  # None where phones were asked for
    confidence: Float[np.ndarray, " labels"] | None  # the posterior probability of each of `labels`
    hypotheses: list[Hypothesis]

    @property
    def labels(self) -> list[Interval]:
        return self.phones if self.words is None else self.words

    @property
    def text(self) -> str:
        """Without silences."""
        return " ".join(
            one.label for one in self.labels if self.words is not None or not is_silence(one.label)
        )

    def save(self, path: str | Path) -> None:
        """A TextGrid has every tier. Other formats have the words, or else the phones."""
        suffix = Path(path).suffix.lower()
        sure = [] if self.confidence is None else [f"{value:.3f}" for value in self.confidence]
        if suffix == ".textgrid":
            tiers = ({} if self.words is None else {"words": self.words}) | {"phones": self.phones}
            marks = [one._replace(label=value) for one, value in zip(self.labels, sure, strict=False)]
            write_labels(path, tiers | ({} if self.confidence is None else {"confidence": marks}))
        elif suffix == ".csv" and self.confidence is not None:
            rows = [(*one, value) for one, value in zip(self.labels, sure, strict=True)]
            write_text(path, format_table((*Interval._fields, "confidence"), rows))
        else:
            write_labels(path, self.labels)

    def save_hypotheses(self, path: str | Path) -> None:
        rows = [(rank, round(one.score, 3), one.text) for rank, one in enumerate(self.hypotheses, 1)]
        write_text(path, format_table(("rank", "score", "text"), rows))


def _stretches(level: Float[np.ndarray, " T"]) -> list[slice]:
    """A long recording is cut at the quietest moments."""
    cuts, smoothed = [0], np.convolve(level, np.ones(_PAUSE), "same")
    while len(level) - cuts[-1] > LONGEST_STRETCH:
        first, last = cuts[-1] + LONGEST_STRETCH // 3, min(cuts[-1] + LONGEST_STRETCH, len(level) - _PAUSE)
        cuts.append(first + int(smoothed[first:last].argmin()))
    return [slice(*span) for span in pairwise([*cuts, len(level)])]


class Recognizer:
    """A model with a loop of phones or words, built once for many recordings.

    Args:
        unit: "words" or "phones". By default it is words if the model has a dictionary.
        sentences: a text file with a sentence of that unit on each line, from which the n-gram is
            trained. By default it has the counts of the training corpus.
        weight: how many times the n-gram counts for more than the frames.
        penalty: taken from the n-gram's log probability of each word or phone. Raise it for fewer.
        hmm_weight: from 0, the dynamic model alone, to 1, the HMM alone.
        best: how many hypotheses to list.
        confidence: also find each label's posterior probability.
        landmarks: favour boundaries where the spectrum changes fastest.
    """

    def __init__(
        self,
        model: SpeechModel,
        *,
        unit: str | None = None,
        sentences: str | Path | None = None,
        weight: float | None = None,
        penalty: float | None = None,
        hmm_weight: float = HMM_WEIGHT,
        best: int = 0,
        confidence: bool = False,
        landmarks: bool = False,
    ) -> None:
        check_count("best", best, 0)
        if best > MOST_HYPOTHESES:
            raise ValueError(f"best is {best}; it must be at most {MOST_HYPOTHESES:,}")
        check_hmm_weight(hmm_weight)
        self.model, self.language = model, Language(model, unit, sentences, weight, penalty)
        self.hmm_weight, self.best, self.confidence, self.landmarks = hmm_weight, best, confidence, landmarks
        self.network, self.names = self.language.loop(), self.language.names
        states, self.has_words = self.network.nodes.states, self.language.unit == "words"
        self.labels = self.network.words if self.has_words else states // 3
        self.begins = (
            self.network.begins_word if self.has_words else (states % 3 == 0) & (self.labels != SILENT)
        )

    def _hypotheses(self, trellis: Trellis) -> list[Hypothesis]:
        paths = best_paths(trellis, lambda node: self.names[self.labels[node]] if self.begins[node] else None)
        return [Hypothesis(" ".join(names), score) for score, names in islice(paths, self.best)]

    def _sureness(self, trellis: Trellis, path: Int[np.ndarray, " T"]) -> Float[np.ndarray, " T"]:
        """By frame, the probability of the path's own phone or word."""
        own, blocks = self.labels[path], posterior(trellis)[1]
        return np.concatenate(
            [(probs * (self.labels[nodes] == own[at, None])).sum(1) for at, nodes, probs in blocks]
        )

    def decode(self, frames: Frames, seconds: float, log_switch: np.ndarray | None = None) -> Recognition:
        if len(frames.y) < 3:
            raise ValueError(f"the audio lasts {1000 * seconds:.0f} ms, less than the 30 ms of one phone")
        stretches, found, sureness, hypotheses = _stretches(frames.y[:, 0]), [], [], []
        if self.best and len(stretches) > 1:
            raise ValueError(
                f"lists of hypotheses are for recordings of up to {LONGEST_STRETCH // FRAME_RATE} s"
            )
        for stretch in stretches:
            evidence = self.model.evidence(frames.cut(stretch), self.hmm_weight)
            unary = evidence.unary(self.network.nodes, self.language.scale)
            switches = None if log_switch is None else log_switch[stretch]
            trellis = Trellis(self.network.graph, unary, evidence.frames, switches)
            path = best_path(trellis).nodes
            segments = Segments.along(self.network, path)
            found.append(segments._replace(starts=segments.starts + stretch.start))
            sureness += [self._sureness(trellis, path)] if self.confidence else []
            hypotheses += self._hypotheses(trellis) if self.best else []
        segments = Segments(*map(np.concatenate, zip(*found, strict=True)))
        kept = unrepeated(segments.phones) | segments.begins_word
        segments = Segments(*(values[kept] for values in segments))
        phones = phone_intervals(
            self.model, segments.phones, (segments.starts[1:] - 0.5) / FRAME_RATE, 0, seconds
        )
        words = word_tier(phones, segments, self.names) if self.has_words else None
        confidence = None
        if self.confidence:
            # A label's frames are those of its phones, from its first one up to the next label or pause.
            firsts = np.flatnonzero(segments.begins_word | (segments.words < 0))
            edges = segments.starts[firsts]
            means = np.add.reduceat(np.concatenate(sureness), edges) / np.diff(edges, append=len(frames.y))
            confidence = (means[segments.begins_word[firsts]] if self.has_words else means).clip(0, 1)
        return Recognition(phones, words, confidence, hypotheses)

    def __call__(self, samples: Samples) -> Recognition:
        frames = self.model.frames(samples)
        log_switch = np.asarray(landmarks_of(samples).log_weights(len(frames.y))) if self.landmarks else None
        return self.decode(frames, len(samples) / RATE, log_switch)


def recognize(
    model: SpeechModel,
    audio: Audio | list[Audio],
    rate: float | None = None,
    *,
    channel: int | None = None,
    client: Client | None = None,
    **options: Any,
) -> Any:
    """A `Recognition` of a file or array, or a list for a list. `Recognizer` has the options."""
    recognizer = Recognizer(model, **options)
    return each_recording(lambda samples, _: recognizer(samples), audio, rate, channel, client)
