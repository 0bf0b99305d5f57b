"""Praat's text files: TextGrid and Formant."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from hdm_ppl.io.files import first_free, formatted_rows
from hdm_ppl.io.intervals import Interval, Tiers, without_gaps

# Praat reads only strings, flags and free-standing numbers, so the long and short forms are one format.
_TOKEN = re.compile(r'"((?:[^"]|"")*)"|!.*|\[[^\]\n]*\]|(<\w+>)|([-+]?\.?\d[^\s"]*)|[^\s"=\[]+')


class _Tokens:
    def __init__(self, text: str) -> None:
        self.text = text
        self.found: Iterator[re.Match] = (token for token in _TOKEN.finditer(text) if token.lastindex)

    def _next(self, group: int, kind: str, convert: Any = str) -> Any:
        if (token := next(self.found, None)) is None:
            raise ValueError(f"it ends where {kind} should follow, so it is cut off")
        try:
            if token.lastindex == group:
                return convert(token[group])
        except ValueError:
            pass
        line = self.text.count("\n", 0, token.start()) + 1
        raise ValueError(f"line {line} has {token[0][:40]} where {kind} should be")

    def string(self) -> str:
        return self._next(1, "a text in quotes").replace('""', '"')

    def flag(self) -> str:
        return self._next(2, "<exists>")

    def time(self) -> float:
        return self._next(3, "a time", float)

    def count(self) -> int:
        return self._next(3, "a count", int)


def parse_textgrid(data: bytes) -> Tiers:
    """A point becomes an interval of no length. Tiers of one name are numbered: a, a-2."""
    if data.startswith(b"ooBinaryFile"):
        raise ValueError("it is a binary TextGrid; save it from Praat as a text file")
    # Praat itself writes UTF-16 whenever a label is not ASCII.
    text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    tokens = _Tokens(re.sub(r"\r\n?", "\n", text))
    if not tokens.string().startswith("ooTextFile") or tokens.string() != "TextGrid":
        raise ValueError("it is not a TextGrid in Praat's long or short text format")
    tokens.time(), tokens.time()
    tiers: Tiers = {}
    for _ in range(tokens.count() if tokens.flag() == "<exists>" else 0):
        has_ends, given = tokens.string() == "IntervalTier", tokens.string()
        tokens.time(), tokens.time()
        tiers[first_free(given, tiers.__contains__)] = [
            Interval(start := tokens.time(), tokens.time() if has_ends else start, tokens.string())
            for _ in range(tokens.count())
        ]
    return tiers


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _header(kind: str, start: float, end: float) -> list[str]:
    return ['File type = "ooTextFile"', f'Object class = "{kind}"', "", f"xmin = {start}", f"xmax = {end}"]


def format_textgrid(tiers: Tiers) -> str:
    """The long form, which more programs read. A tier whose intervals have no length becomes points."""
    everything = [one for tier in tiers.values() for one in tier]
    start = min([0.0, *(one.start for one in everything)])
    end = max((one.end for one in everything), default=0) or 1.0
    lines = [*_header("TextGrid", start, end), "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, tier) in enumerate(tiers.items(), 1):
        instants = [one.start == one.end for one in tier]
        if any(instants) and not all(instants):
            raise ValueError(f"tier {name!r} mixes points and intervals, which a TextGrid cannot hold")
        if any(instants):
            kind, entry = "TextTier", "points"
            fields = [[f"number = {one.start}", f"mark = {_quoted(one.label)}"] for one in tier]
        else:
            kind, entry = "IntervalTier", "intervals"
            fields = [
                [f"xmin = {one.start}", f"xmax = {one.end}", f"text = {_quoted(one.label)}"]
                for one in without_gaps(tier, start, end)
            ]
        heading = f'class = "{kind}"', f"name = {_quoted(name)}", f"xmin = {start}", f"xmax = {end}"
        lines += [f"    item [{number}]:", *(8 * " " + line for line in heading)]
        lines.append(f"        {entry}: size = {len(fields)}")
        for place, values in enumerate(fields, 1):
            lines += [f"        {entry} [{place}]:", *(12 * " " + value for value in values)]
    return "\n".join(lines) + "\n"


def format_formant(
    step: float,
    frequencies: Float[np.ndarray, "T p"],
    bandwidths: Float[np.ndarray, "T p"],
    intensities: Float[np.ndarray, " T"],
) -> Iterator[str]:
    """The short form, for frames at the times 0, step, 2 step, and so on."""
    frames, count = frequencies.shape
    lines = _header("Formant 2", 0, round(frames * step, 9))
    lines += [f"nx = {frames}", f"dx = {step}", "x1 = 0", f"maxnFormants = {count}"]
    pairs = np.stack([frequencies, bandwidths], 2).reshape(frames, -1)
    return formatted_rows("\n".join(lines), f"%.3f\n{count}" + "\n%.1f" * 2 * count, intensities, pairs)
