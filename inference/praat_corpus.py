"""Praat's Burg tracker on a folder, with a CSV for each file: the peer of `hdm track FOLDER --out OUT`."""

import sys
from pathlib import Path

import parselmouth
from parselmouth.praat import call

folder, out = map(Path, sys.argv[1:])
for file in sorted(folder.rglob("*.flac")):
    formants = parselmouth.Sound(str(file)).to_formant_burg(time_step=0.01)
    table = call(formants, "Down to Table", "no", "yes", 3, "no", 3, "no", 1, "yes")
    call(table, "Save as comma-separated file", str(out / f"{file.stem}.csv"))
