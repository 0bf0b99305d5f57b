"""Pronunciation dictionaries, and plain text."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from hdm_ppl.io.files import as_text, folded, reading

SUFFIXES = ".dic", ".dict"
MOST_BYTES = 2**26

_COMMENT = re.compile(r"^\s*(;;|##|# |//).*|\s#(\s.*)?$")
_ENTRY = re.compile(r'\s*"?(\S+?)(?:\(\d+\))?"?(?:\s+\[\S*\])?((?:\s.*)?)')
_PROBABILITIES = re.compile(r"^(\s+\d*\.\d+(e-?\d+)?|\s+1(?=\t))+(?=\s)")


class Entry(NamedTuple):
    word: str
    pronunciations: list[tuple[str, ...]]


type Dictionary = dict[str, Entry]  # by `folded` word
# A file, or each word's phones: "w er d", or a list of such alternatives.
type Pronunciations = str | Path | Mapping[str, str | Iterable[str]]


def read_text(path: str | Path) -> str:
    with reading(path, MOST_BYTES) as data:
        return as_text(data)


def parse_dictionary(text: str) -> Dictionary:
    dictionary: Dictionary = {}
    for number, line in enumerate(text.splitlines(), 1):
        if entry := _ENTRY.fullmatch(_COMMENT.sub("", line)):
            if not (phones := tuple(_PROBABILITIES.sub("", entry[2]).split())):
                raise ValueError(f"line {number} needs a word and then its phones, with spaces between them")
            known = dictionary.setdefault(folded(entry[1]), Entry(entry[1], [])).pronunciations
            known += [phones] * (phones not in known)
    if not dictionary:
        raise ValueError("it holds no words")
    return dictionary


def read_dictionary(path: Pronunciations) -> Dictionary:
    """A word and its phones on each line, as in CMUdict, HTK, Kaldi and the Montreal Forced Aligner."""
    if isinstance(path, Mapping):
        ways = ((word, [given] if isinstance(given, str) else given) for word, given in path.items())
        return parse_dictionary("\n".join(f"{word} {phones}" for word, each in ways for phones in each))
    with reading(path, MOST_BYTES) as data:
        return parse_dictionary(as_text(data))
