"""Pocketsphinx, with its own model of US English, as a peer. As a program it runs over a folder."""

import sys
from itertools import groupby
from pathlib import Path

import pocketsphinx
import soundfile


def _hear(decoder: pocketsphinx.Decoder, file: Path) -> None:
    decoder.start_utt()
    decoder.process_raw(soundfile.read(file, dtype="int16")[0].tobytes(), full_utt=True)
    decoder.end_utt()


def align(files: list[Path]) -> list[list[float] | None]:
    """The start of each spoken phone in each file's .lab, or None where it finds no alignment."""
    decoder, found = pocketsphinx.Decoder(lm=None, bestpath=False, loglevel="FATAL"), []
    for file in files:
        phones = [
            line.split()[2].replace("ax", "ah").upper()
            for line in file.with_suffix(".lab").read_text().splitlines()[1:]
        ]
        runs = [list(run) for is_pause, run in groupby(phones, "PAU".__eq__) if not is_pause]
        words = [f"{file.stem}_{number}" for number in range(len(runs))]
        for word, run in zip(words, runs, strict=True):
            decoder.add_word(word, " ".join(run), False)
        try:
            decoder.set_align_text(" ".join(words))
            _hear(decoder, file)
            decoder.set_alignment()
            _hear(decoder, file)
            starts = [phone.start for word in decoder.get_alignment() if word.name in words for phone in word]
        except RuntimeError:
            starts = []
        found.append([start / 100 for start in starts] if len(starts) == sum(map(len, runs)) else None)
    return found


def recognize(files: list[Path]) -> list[list[str]]:
    """With the settings that its documentation gives for phones."""
    phones = pocketsphinx.get_model_path("en-us/en-us-phone.lm.bin")
    decoder, found = (
        pocketsphinx.Decoder(lm=None, allphone=phones, lw=2.0, beam=1e-20, pbeam=1e-20, loglevel="FATAL"),
        [],
    )
    for file in files:
        _hear(decoder, file)
        found.append([one.word.lower() for one in decoder.seg() if one.word.isalpha() and one.word != "SIL"])
    return found


if __name__ == "__main__":
    {"align": align, "recognize": recognize}[sys.argv[1]](sorted(Path(sys.argv[2]).glob("*.flac")))
