"""Pronunciation dictionaries, and plain text."""

import re
from pathlib import Path
from typing import NamedTuple

from hdm_ppl.io.files import folded, reading

SUFFIXES = ".dic", ".dict"
MOST_BYTES = 2**26

_COMMENT = re.compile(r"^\s*(;;|##|# |//).*|\s#(\s.*)?$")
_ENTRY = re.compile(r'\s*"?(\S+?)(?:\(\d+\))?"?(?:\s+\[\S*\])?((?:\s.*)?)')
_PROBABILITIES = re.compile(r"^(\s+\d*\.\d+(e-?\d+)?|\s+1(?=\t))+(?=\s)")


class Entry(NamedTuple):
    word: str
    pronunciations: list[tuple[str, ...]]


type Dictionary = dict[str, Entry]  # by `folded` word


def _decoded(data: bytes) -> str:
    if "\0" in (text := data.decode("utf-8-sig")):
        raise ValueError("it is not UTF-8 text; save it in UTF-8")
    return text


def read_text(path: str | Path) -> str:
    with reading(path, MOST_BYTES) as data:
        return _decoded(data)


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


def read_dictionary(path: str | Path) -> Dictionary:
    """A word and its phones on each line, as in CMUdict, HTK, Kaldi and the Montreal Forced Aligner."""
    with reading(path, MOST_BYTES) as data:
        return parse_dictionary(_decoded(data))
