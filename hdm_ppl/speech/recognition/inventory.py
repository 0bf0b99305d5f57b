"""A model's phones, and how labels and words are spelled with them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from hdm_ppl.io.dictionary import Dictionary
from hdm_ppl.io.files import folded
from hdm_ppl.speech.phones import SILENCE, VOWELS, is_silence, phone_of, without_context

type Spelling = tuple[int, ...]

SILENT = 0  # the number of silence, in every inventory
MOST_PHONES = 128

_STAND_INS = {"ax": "ah", "ah": "ax", "el": "l", "en": "n"}  # phones that some sets lack
_MOST_LISTED = 200


def plain(label: str) -> str:
    """Without HTS's context, Kaldi's place in the word, or ARPAbet's stress."""
    label = re.sub(r"(?<=.)_[BIES]$", "", without_context(unicodedata.normalize("NFC", label.strip())))
    return label[:-1] if label[-1:] in ("0", "1", "2") and label[:-1].lower() in VOWELS else label


def unrepeated(phones: Int[np.ndarray, " L"]) -> Bool[np.ndarray, " L"]:
    """Which of the phones are not a silence after a silence."""
    return np.append(True, (phones[1:] != SILENT) | (phones[:-1] != SILENT))


def listed(names: Iterable[str]) -> str:
    names = sorted(set(names))
    more = f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)
    return " ".join(names[:_MOST_LISTED]) + more


def phones_in(labels: Iterable[str]) -> tuple[str, ...]:
    """Silence, under the name that the labels use most, and then the other phones."""
    counts = Counter(map(plain, labels))
    silence = next((name for name, _ in counts.most_common() if name and is_silence(name)), SILENCE)
    spoken = sorted(name for name in counts if not is_silence(name))
    if not 0 < len(spoken) < MOST_PHONES:
        raise ValueError(
            f"the transcripts have {len(spoken):,} different phones; a model takes 1 to {MOST_PHONES - 1}"
            + "; are the labels words?" * bool(spoken)
        )
    return silence, *spoken


@dataclass(frozen=True, eq=False)
class Inventory:
    phones: tuple[str, ...]
    dictionary: Dictionary | None = None

    @cached_property
    def _numbers(self) -> tuple[dict[str, int], dict[str | None, int]]:
        """By name, and by meaning. Of the names for one phone, Lee's own wins."""
        by_name = {name: number for number, name in enumerate(self.phones)}
        ranked = sorted(self.phones, key=lambda name: name.lower() == phone_of(name))
        return by_name, {phone_of(name): by_name[name] for name in ranked}

    def number(self, label: str) -> int | None:
        by_name, by_meaning = self._numbers
        if is_silence(label):
            return SILENT
        if label in by_name:
            return by_name[label]
        # AH0 is ax where there is one, so an ARPAbet label's meaning counts before its bare name.
        meaning, bare = phone_of(label), by_name.get(plain(label))
        if meaning is None or (bare is not None and meaning == phone_of(plain(label))):
            return bare
        return by_meaning.get(meaning, by_meaning.get(_STAND_INS.get(meaning, "")))

    def numbers(self, labels: Iterable[str]) -> Spelling:
        found = [(label, self.number(label)) for label in labels]
        if unknown := [label for label, number in found if number is None]:
            raise ValueError(f"the model has no phones for these labels: {listed(unknown)}")
        return tuple(number for _, number in found if number is not None)

    def spellings(self, word: str) -> list[Spelling]:
        """Those of the word's pronunciations that the model has the phones for."""
        assert self.dictionary is not None
        found = (tuple(map(self.number, one)) for one in self.dictionary[folded(word)].pronunciations)
        return [one for one in dict.fromkeys(found) if None not in one]  # type: ignore[misc]
