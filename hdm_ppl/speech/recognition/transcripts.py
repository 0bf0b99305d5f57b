"""What was said in a recording: words or phones, from text or from a file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hdm_ppl.io import labels
from hdm_ppl.io.audio import RATE
from hdm_ppl.io.dictionary import Dictionary, read_text
from hdm_ppl.io.files import folded
from hdm_ppl.io.intervals import Interval, as_tier, without_gaps
from hdm_ppl.speech.phones import is_silence
from hdm_ppl.speech.recognition.inventory import SILENT, Inventory, Spelling, listed

# Text, a list of words or phones, (start, end, label) for each phone, or a file of text or labels.
type Said = str | Path | Iterable[Any]

TEXT = ".txt"
UNITS = "words", "phones"

_EDGES = '.,;:!?¡¿"“”„«»()[]{}…—–-*'  # noqa: RUF001
_APOSTROPHES = str.maketrans("’‘ʼ", "'''")  # noqa: RUF001
_SLIVER = 0.005  # seconds; a shorter gap between labels comes from rounding


class Transcript(NamedTuple):
    tokens: list[str]
    are_words: bool
    tier: list[Interval] | None = None  # the phones with their times, where those are known


class Script(NamedTuple):
    """A transcript in a model's phones. Phones are one slot with one spelling."""

    slots: list[list[Spelling]]
    pauses: list[bool]  # whether silence may come before each slot, and after the last

    def with_pauses(self) -> "Script":
        """Of phones: the same, where silence may come anywhere."""
        slots: list[list[Spelling]] = [[(phone,)] for phone in self.slots[0][0] if phone != SILENT]
        return Script(slots, [True] * (len(slots) + 1)) if slots else self


def words_in(text: str, dictionary: Dictionary) -> list[str]:
    """Punctuation and hyphens are dropped, unless the dictionary has the word with them."""

    def forms(token: str) -> list[str]:
        whole = token, token.strip(_EDGES.replace(".", "")), token.strip(_EDGES), token.strip(_EDGES + "'")
        if known := next((one for one in whole if folded(one) in dictionary), None):
            return [known]
        if not any(map(str.isalnum, token)) or is_silence(token) or token in ("<s>", "</s>"):
            return []
        parts = [part for part in re.split(f"[{re.escape(_EDGES)}/]+", token) if part]
        return [word for part in parts for word in forms(part)] if parts != [token] else [token.strip("'")]

    return [word for token in text.translate(_APOSTROPHES).split() for word in forms(token)]


def chosen_unit(unit: str | None, dictionary: Dictionary | None) -> str:
    if unit not in (None, *UNITS):
        raise ValueError(f"unit is {unit!r}; it must be 'words' or 'phones'")
    if unit == "words" and dictionary is None:
        raise ValueError("words need a pronunciation dictionary, and the model was trained without one")
    return unit or ("phones" if dictionary is None else "words")


def _timed(tier: list[Interval]) -> Transcript:
    kept = [one for one in without_gaps(tier, 0, 0) if one.end - one.start > (0 if one.label else _SLIVER)]
    return Transcript([one.label for one in kept], False, kept)


def as_transcript(
    said: Said,
    dictionary: Dictionary | None,
    unit: str | None = None,
    tier: str | None = None,
    rate: float = RATE,
) -> Transcript:
    """Labels with times are phones. Text is words if there is a dictionary, unless `unit` says phones."""
    if isinstance(said, Path) or (
        isinstance(said, str) and Path(said).suffix.lower() in (TEXT, *labels.FORMATS)
    ):
        if Path(said).suffix.lower() != TEXT:
            return _timed(labels.read_labels(said, tier, rate))
        said = read_text(said)
    if not isinstance(said, str):
        said = list(said)
        if not all(isinstance(item, str) for item in said):
            return _timed(as_tier(said))
        said = " ".join(said)
    if chosen_unit(unit, dictionary) == "phones" or dictionary is None:
        return Transcript(said.split(), False)
    return Transcript(words_in(said, dictionary), True)


def check_words(words: Iterable[str], dictionary: Dictionary) -> None:
    if missing := {folded(word) for word in words} - dictionary.keys():
        raise ValueError(f"the dictionary lacks {len(missing):,} of the words: {listed(missing)}")


def script_of(transcript: Transcript, inventory: Inventory) -> Script:
    """Nothing said is silence."""
    if not (transcript.are_words and transcript.tokens and inventory.dictionary):
        try:
            phones = inventory.numbers(transcript.tokens) or (SILENT,)
        except ValueError as error:
            hint = "; words need a dictionary" * (transcript.tier is None and inventory.dictionary is None)
            raise ValueError(f"{error}{hint}") from None
        return Script([[phones]], [phones[0] != SILENT, phones[-1] != SILENT])
    check_words(transcript.tokens, inventory.dictionary)
    slots = list(map(inventory.spellings, transcript.tokens))
    if foreign := [word for word, slot in zip(transcript.tokens, slots, strict=True) if not slot]:
        raise ValueError(
            f"the dictionary spells these words with phones that the model lacks: {listed(foreign)}"
        )
    return Script(slots, [True] * (len(slots) + 1))
