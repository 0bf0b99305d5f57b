"""What may be said, and how likely it is: the n-gram over a model's phones or words."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hdm_ppl.io.dictionary import read_text
from hdm_ppl.io.files import folded
from hdm_ppl.speech.recognition import ngram
from hdm_ppl.speech.recognition.inventory import SILENT
from hdm_ppl.speech.recognition.model import SpeechModel
from hdm_ppl.speech.recognition.networks import Network, phone_loop, word_loop
from hdm_ppl.speech.recognition.transcripts import check_words, chosen_unit, words_in

MOST_WORDS = 2000

# For each unit: how much the n-gram counts beside the frames, and the insertion penalty.
_DEFAULTS = {"phones": (10.0, -1.1), "words": (16.0, 1.0)}


class Language:
    """Its scores are log probabilities, less the penalty. Those of frames are multiplied by `scale`."""

    def __init__(
        self,
        model: SpeechModel,
        unit: str | None,
        text: str | Path | None,
        weight: float | None,
        penalty: float | None,
    ) -> None:
        self.model, self.unit = model, chosen_unit(unit, model.dictionary)
        usual_weight, usual_penalty = _DEFAULTS[self.unit]
        weight, penalty = (
            usual_weight if weight is None else weight,
            usual_penalty if penalty is None else penalty,
        )
        if not (0 < weight < np.inf and np.isfinite(penalty)):
            raise ValueError(
                f"weight is {weight!r} and penalty {penalty!r}; both must be finite, and weight positive"
            )
        self.scale, self.penalty = 1 / weight, penalty
        lines = None if text is None else read_text(text).splitlines()
        try:
            self.tokens, self.log_probs = self._words(lines) if self.unit == "words" else self._phones(lines)
        except ValueError as error:
            raise ValueError(f"{text}: " * (text is not None) + str(error)) from None

    def _phones(self, lines: list[str] | None) -> tuple[Sequence, np.ndarray]:
        counts, tokens = self.model.phone_counts, range(len(self.model.phones))
        if lines is not None:
            counts = ngram.count(
                (self.model.inventory.numbers(line.split()) for line in lines), ngram.PHONE_ORDER, SILENT
            )
        return tokens, ngram.log_probs(counts, tokens, ngram.PHONE_ORDER)

    def _words(self, lines: list[str] | None) -> tuple[Sequence, np.ndarray]:
        dictionary, counts = self.model.dictionary or {}, self.model.word_counts
        if lines is not None:
            sentences = [list(map(folded, words_in(line, dictionary))) for line in lines]
            check_words((word for sentence in sentences for word in sentence), dictionary)
            counts = ngram.count(sentences, ngram.WORD_ORDER, ngram.EDGE)
        # A large dictionary only spells the words that the n-gram has seen.
        words = (
            dictionary.keys()
            if len(dictionary) <= MOST_WORDS
            else {word for _, word in counts} & dictionary.keys()
        )
        if not 0 < len(words) <= MOST_WORDS:
            raise ValueError(
                f"there are {len(words) or len(dictionary):,} words to choose from, and the limit is "
                f"{MOST_WORDS:,}; "
                "give a smaller dictionary, or sentences with the words to expect"
            )
        tokens = [ngram.EDGE, *sorted(words)]
        return tokens, ngram.log_probs(counts, tokens, ngram.WORD_ORDER)

    @property
    def names(self) -> list[str]:
        if self.unit == "phones" or not self.model.dictionary:
            return list(self.model.phones)
        return ["", *(self.model.dictionary[word].word for word in self.tokens[1:])]

    def score(self, tokens: Sequence) -> float:
        """Of `folded` words, or of phones by number. A word that it lacks is as rare as its rarest."""
        numbers = {token: number for number, token in enumerate(self.tokens)}
        grams = ngram.grams_of(tokens, self.log_probs.ndim, self.tokens[0])
        known = [tuple(map(numbers.get, gram)) for gram in grams]
        total = sum(self.log_probs.min() if None in gram else self.log_probs[gram] for gram in known)
        return float(total) - self.penalty * len(grams)

    def loop(self) -> Network:
        scores, durations = self.log_probs - self.penalty, self.model.durations(self.scale)
        if self.unit == "phones":
            return phone_loop(scores, durations)
        spell = self.model.inventory.spellings
        spellings = [
            (number, one) for number, word in enumerate(self.tokens) if number for one in spell(word)
        ]
        if not spellings:
            raise ValueError("the dictionary spells every word with phones that the model lacks")
        return word_loop(spellings, scores, durations)
