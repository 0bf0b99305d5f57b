"""A trained model of speech."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hdm_ppl.io.audio import Samples
from hdm_ppl.io.dictionary import Dictionary, Pronunciations, read_dictionary
from hdm_ppl.speech.features import Audio, samples_of
from hdm_ppl.speech.recognition.dynamic import DynamicModel, emission_columns
from hdm_ppl.speech.recognition.evidence import Evidence
from hdm_ppl.speech.recognition.inventory import SILENT, Inventory
from hdm_ppl.speech.recognition.mixtures import MixtureEmission
from hdm_ppl.speech.recognition.networks import Durations, nodes_of
from hdm_ppl.speech.recognition.ngram import Counts
from hdm_ppl.speech.recognition.observations import CEPSTRA, Frames, FrontEnd, measure
from hdm_ppl.speech.recognition.transcripts import Script
from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

KINDS = "hdm", "hmm"
HMM_WEIGHT = 0.5  # of the HMM's scores beside the dynamic model's


def check_hmm_weight(weight: float) -> None:
    if not 0 <= weight <= 1:
        raise ValueError(f"hmm_weight is {weight!r}; it must be from 0 to 1")


@dataclass(frozen=True, eq=False)
class SpeechModel:
    """Phone p has the states 3 p to 3 p + 2, and phone 0 is silence."""

    phones: tuple[str, ...]
    dictionary: Dictionary | None = field(repr=False)
    front_end: FrontEnd = field(repr=False)
    stay_probs: Float[np.ndarray, " K"] = field(repr=False)
    hmm: MixtureEmission = field(repr=False)
    dynamic: DynamicModel | None = field(repr=False)
    phone_counts: Counts = field(repr=False)
    word_counts: Counts = field(repr=False)
    # Seconds by which the corpus's labels put the boundary between two phones later than the model.
    offsets: Float[np.ndarray, "P P"] = field(repr=False)

    @property
    def kind(self) -> str:
        return "hmm" if self.dynamic is None else "hdm"

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.phones, self.dictionary)

    def with_dictionary(self, path: Pronunciations | None) -> "SpeechModel":
        """The same model with another pronunciation dictionary."""
        return self if path is None else replace(self, dictionary=read_dictionary(path))

    def durations(self, scale: float = 1) -> Durations:
        return Durations(scale * np.log(self.stay_probs), scale * np.log1p(-self.stay_probs))

    def frames(self, samples: Samples) -> Frames:
        return self.front_end.frames(measure(samples, self.dynamic is not None, self.front_end.has_residuals))

    def evidence(
        self, frames: Frames, hmm_weight: float = HMM_WEIGHT, script: Script | None = None
    ) -> Evidence:
        """For every state, or only for those that a script can reach."""
        phones = range(len(self.phones)) if script is None else sorted({SILENT}.union(*chain(*script.slots)))
        return Evidence.of(self.hmm, self.dynamic, frames, hmm_weight, nodes_of(phones).states)

    def system(self, phones: str | list[str]) -> System:
        """The model of these phones in turn, for `hdm.smooth`, `hdm.observe` and the rest."""
        nodes = nodes_of(self.inventory.numbers(phones.split() if isinstance(phones, str) else phones))
        moves = MarkovChain.left_to_right(self.stay_probs[nodes.states].astype(float))
        if self.dynamic is not None:
            return System(moves, *self.dynamic.parts(nodes))
        own = {name: getattr(self.hmm, name)[nodes.states] for name in ("probs", "means", "variances")}
        return System(moves, None, replace(self.hmm, **own), None)

    def sequence(self, audio: Audio, rate: float | None = None) -> Sequence:
        """A recording's features, as `system` takes them."""
        frames = self.frames(samples_of(audio, rate))
        return Sequence(frames.y, inputs=self.dynamic and emission_columns(frames)[:, -CEPSTRA:])

    def save(self, path: str | Path) -> None:
        from hdm_ppl.speech.recognition.storage import save

        save(self, path)
