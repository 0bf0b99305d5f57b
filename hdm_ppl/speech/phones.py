"""What a label means: ARPAbet, TIMIT's and Festival's sets, HTS contexts, and IPA."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from hdm_ppl.io.intervals import Interval, as_tier
from hdm_ppl.io.labels import Entries, read_labels
from hdm_ppl.speech.grid import FRAME_RATE
from hdm_ppl.speech.targets import DIPHTHONGS, TARGETS

type Labels = str | Path | Entries

SILENCE, PAUSE, ASPIRATE = "sil", "sp", "hh"
VOWELS = frozenset({"aa", "ae", "ah", "ao", "ax", "eh", "er", "ih", "iy", "uh", "uw", *DIPHTHONGS})
NASALS = frozenset({"m", "n", "ng", "en"})
VOICELESS = frozenset({"p", "t", "k", "ch", "f", "th", "s", "sh", ASPIRATE, PAUSE})

_SPELLINGS = {
    SILENCE: "pau h# <sil> silence epi ssil",
    PAUSE: "q ʔ",  # a glottal stop has no place in the mouth either
    ASPIRATE: "h hv ɦ",
    "aa": "ɑ a ɒ",
    "ae": "æ",
    "ah": "ʌ ɐ",
    "ao": "ɔ o",
    "ax": "ə @ ax-h ah0",
    "eh": "ɛ e",
    "er": "axr ɝ ɚ",
    "ih": "ix ɪ ɨ",
    "iy": "i ii",
    "uh": "ʊ",
    "uw": "ux u uu ʉ",
    "aw": "aʊ",
    "ay": "aɪ aj",
    "ey": "eɪ ej",
    "ow": "oʊ əʊ əw",
    "oy": "ɔɪ ɔj",
    "b": "bcl",
    "d": "dcl dx ɾ",
    "g": "gcl ɡ ɟ",
    "p": "pcl",
    "t": "tcl",
    "k": "kcl c",
    "ch": "tʃ ʧ",
    "jh": "dʒ ʤ",
    "sh": "ʃ",
    "zh": "ʒ",
    "th": "θ",
    "dh": "ð",
    "m": "em",
    "n": "nx ɲ",
    "ng": "eng ŋ",
    "el": "ɫ",
    "r": "ɹ ɻ",
    "y": "j",
}
_PHONES = {name: name for name in (*TARGETS, *DIPHTHONGS, *_SPELLINGS)} | {
    spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()
}
_IN_CONTEXT = re.compile(r"[^-+]+-([^-+]+)\+.*|[^-+]+-([^-+]+)|([^-+]+)\+[^-+]+")
_OVERRUN = 0.25  # seconds that labels may run past the audio
_VOWEL_LETTERS = re.compile(r"[aeiouæɑɒɐɔəɘɚɛɜɝɞɤɨɪɯɵøœɶʉʊʌʏ@]+")


def without_context(label: str) -> str:
    context = label.lower() not in _PHONES and _IN_CONTEXT.fullmatch(label)
    return "".join(context.groups("")) if context else label


@lru_cache(4096)
def _bare(label: str) -> str:
    """Without context, stress, length and diacritics."""
    label = without_context(label.strip().lower())
    if label in _PHONES:
        return label
    letters = unicodedata.normalize("NFD", re.sub(r"[0-2:]|_[bies]$", "", label))
    return "".join(letter for letter in letters if unicodedata.category(letter) not in ("Mn", "Lm"))


def phone_of(label: str) -> str | None:
    """The name in Lee's set, or None if the label is not known. An empty label is silence."""
    return _PHONES.get(_bare(label)) if label.strip() else SILENCE


def is_silence(label: str) -> bool:
    return phone_of(label) == SILENCE or _bare(label) == PAUSE


def is_vowel(label: str) -> bool:
    return phone_of(label) in VOWELS or bool(_VOWEL_LETTERS.fullmatch(_bare(label)))


def check_within(tier: list[Interval], frames: int) -> None:
    end = max((one.end for one in tier if phone_of(one.label) != SILENCE), default=0)
    if end > frames / FRAME_RATE + _OVERRUN:
        raise ValueError(f"the labels run to {end:g} s, but the audio ends at {frames / FRAME_RATE:g} s")


def as_intervals(labels: Labels) -> list[Interval]:
    return read_labels(labels) if isinstance(labels, str | Path) else as_tier(labels)


def phone_tier(labels: Labels) -> list[Interval]:
    """The labels, checked to be phones."""
    tier = as_intervals(labels)
    spoken = [
        one.label for one in tier if one.end > one.start and phone_of(one.label) not in (SILENCE, PAUSE)
    ]
    unknown = [label for label in spoken if phone_of(label) is None]
    if not tier or 2 * len(unknown) > len(spoken):
        problem = (
            f"most labels, such as {unknown[0]!r}, are not ARPAbet or IPA phones"
            if tier
            else "there are no labels"
        )
        raise ValueError(f"{labels}: " * isinstance(labels, str | Path) + problem)
    return tier
