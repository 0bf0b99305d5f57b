"""Formant tracking beside Praat: `formants.py [accuracy] [labels] [talkers] [speed] [--dev]`.

Figures are on held-out talkers and seeds; --dev uses those that settings were chosen on.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import parselmouth
import soundfile
from clock import milliseconds, process
from recordings import CONDITIONS, DATA, RATE, VOICES, Recording, sentences, words

import hdm_ppl as hdm
from hdm_ppl.speech.scoring import errors, summarize

HELD_OUT = "--dev" not in sys.argv
CEILING_GRID = range(4000, 8001, 250)


def praat(recording: Recording, ceiling: float = 5500, count: float = 5) -> pd.DataFrame:
    sound = parselmouth.Sound(recording.samples, recording.rate)
    found = sound.to_formant_burg(max_number_of_formants=count, maximum_formant=ceiling)
    times = found.xs()
    return pd.DataFrame(
        {"time": times} | {f"F{n}": [found.get_value_at_time(n, time) for time in times] for n in (1, 2, 3)}
    )


def scored(tracks: list, recordings: list[Recording]) -> dict[str, float]:
    """Mean absolute errors of F1 to F3. Where Praat gives no value, it is not charged."""
    parts = [
        errors(track, pd.DataFrame(one.formants, columns=["F1", "F2", "F3"]).assign(time=one.times))
        for track, one in zip(tracks, recordings, strict=True)
    ]
    whole, groups = summarize(parts), {}
    for group in {one.group for one in recordings}:
        own = [part for part, one in zip(parts, recordings, strict=True) if one.group == group]
        groups[group] = summarize(own).loc["F1-F3", "mean_absolute_error"]
    each = whole["mean_absolute_error"].rename({"F1-F3": "all"}).to_dict()
    return each | groups | {"coverage %": 100 * whole.loc["F1-F3", "coverage_90"]}


def best_settings(recordings: list[Recording]) -> dict[str, tuple[float, float]]:
    """For each group, the ceiling and number of formants with which Praat does best on these."""
    best = {}
    for group in VOICES:
        own = [one for one in recordings if one.group == group]
        own = own[:: -(-len(own) // 40)]
        narrow = own[0].rate < RATE
        grid = [(ceiling, count) for ceiling in (3400, 4000) for count in (3, 3.5, 4, 4.5)] if narrow else []
        grid = grid or [(ceiling, 5) for ceiling in CEILING_GRID]
        best[group] = min(grid, key=lambda setting: scored([praat(one, *setting) for one in own], own)["all"])
    return best


def ours(recordings: list[Recording], **options: object) -> list:
    return hdm.track([one.samples for one in recordings], recordings[0].rate, **options)


def pooled(recordings: list[Recording]) -> list:
    talkers = dict.fromkeys(one.talker for one in recordings)
    return [
        track
        for talker in talkers
        for track in ours([one for one in recordings if one.talker == talker], pool=True)
    ]


def accuracy() -> None:
    for source in (words, sentences):
        chosen_on, scored_on = source(False), source(HELD_OUT)
        for name, degrade in CONDITIONS.items():
            dev, test = (
                [degrade(one, seed) for seed, one in enumerate(found)] for found in (chosen_on, scored_on)
            )
            settings = best_settings(dev)
            rows = {
                "hdm": ours(test),
                "praat": [praat(one) for one in test],
                "praat by group": [praat(one, *settings[one.group]) for one in test],
                "snakes": ours(test, method="snakes"),
            }
            if name == "clean":
                rows["lee"] = ours(test, method="lee")
            if source is words:
                rows["hdm, pooled"] = pooled(test)
            else:
                rows["hdm, labels"] = ours(test, labels=[one.phones for one in test])
            table = pd.DataFrame({row: scored(tracks, test) for row, tracks in rows.items()}).T
            print(f"\n{len(test)} {source.__name__}, {name}; Praat's settings by group: {settings}")
            print(table[["all", *VOICES, "F1", "F2", "F3", "coverage %"]].round(1).to_string(), flush=True)


def labels() -> None:
    """Lee Table 5.3, with tracks in place of his hand labels."""
    files = sorted((DATA / "arctic_slt" / ("test" if HELD_OUT else "train")).glob("*.flac"))
    tracks = hdm.track(files, pool=True)
    references = [track.to_frame().query("presence > 0.5")[["time", "F1", "F2", "F3"]] for track in tracks]
    for model in "ABCD":
        predicted = [
            hdm.speech.predict_formants(
                file.with_suffix(".lab"), model, tract_length=tracks[0].tract_length[0]
            )
            for file in files
        ]
        inside = [
            table[table["time"] <= one.times[-1]] for table, one in zip(references, predicted, strict=True)
        ]
        print(
            model, hdm.speech.evaluate(predicted, inside)[["mean_absolute_error", "coverage_90"]].T.round(2)
        )


def talkers() -> None:
    """Women and men of AN4 take turns; a frame is right if its tract is within 7% of its talker's own."""
    folders = sorted((DATA / "an4" / ("test" if HELD_OUT else "train")).iterdir())
    speech = {
        one.name: np.hstack([hdm.speech.read_audio(file) for file in sorted(one.glob("*.flac"))])
        for one in folders
    }
    lengths = {name: hdm.track(samples, RATE, pool=True).tract_length[0] for name, samples in speech.items()}
    changes = sum(
        np.count_nonzero(np.diff(hdm.track(samples, RATE).tract_length)) for samples in speech.values()
    )
    print(
        f"{changes} false changes in {sum(map(len, speech.values())) / RATE / 60:.1f} minutes; lengths",
        lengths,
    )
    pairs = [(woman, man) for woman in speech for man in speech if (woman[0], man[0]) == ("f", "m")]
    for seconds in (1.5, 3, 8):
        shares, size = [], int(seconds * RATE)
        for pair in pairs:
            found = hdm.track(
                np.hstack([speech[name][turn * size :][:size] for turn in (0, 1) for name in pair]), RATE
            )
            truth = np.repeat([lengths[name] for name in 2 * pair], int(100 * seconds))
            shares.append(np.average(abs(np.log(found.tract_length / truth)) < 0.07, weights=found.presence))
        print(f"turns of {seconds} s: {np.mean(shares):.2f} of speech")


def track(audio: Path, *options: str) -> Callable[[str], list]:
    return lambda out: [Path(sys.executable).with_name("hdm"), "track", audio, "--out", out, *options]


def speed() -> None:
    every = os.sched_getaffinity(0)
    one, sentence = {min(every)}, DATA / "arctic_slt/test/arctic_a0531.flac"
    with tempfile.TemporaryDirectory() as scratch:
        for run in ("first", "second"):
            print(
                f"one sentence, {run} run: "
                f"{process(track(sentence), every, JAX_COMPILATION_CACHE_DIR=scratch)[0]:.1f} s"
            )
        hour = np.hstack(
            [soundfile.read(file, dtype="int16")[0] for file in sorted(DATA.glob("a*/train/**/*.flac"))]
        )
        soundfile.write(
            path := Path(scratch, "hour.wav"), hour[: 3600 * RATE].repeat(3)[:, None].repeat(2, 1), 3 * RATE
        )
        del hour
        print("an hour of 48 kHz stereo: {:.1f} s, {:.2f} GB".format(*process(track(path), every)))
    for corpus in ("hillenbrand", "arctic_slt", "an4"):
        folder = DATA / corpus
        seconds = sum(soundfile.info(file).duration for file in folder.rglob("*.flac"))
        runs = {
            "praat": (
                lambda out, folder=folder: [
                    sys.executable,
                    Path(__file__).with_name("praat_corpus.py"),
                    folder,
                    out,
                ],
                one,
            ),
            "hdm, one core": (track(folder), one),
            "hdm, all cores": (track(folder), every),
        }
        took = np.median([[process(*run)[0] for run in runs.values()] for _ in range(3)], 0)
        print(
            corpus,
            f"{seconds / 60:.0f} min:",
            {name: f"{seconds / t:.0f}x" for name, t in zip(runs, took, strict=True)},
        )
    duration = soundfile.info(sentence).duration
    print(
        f"warm, {duration:.1f} s sentence: praat "
        f"{milliseconds(lambda: parselmouth.Sound(str(sentence)).to_formant_burg(0.01)):.1f} ms"
    )
    for method in ("hdm", "snakes", "lee"):
        print(f"  {method} {milliseconds(lambda method=method: hdm.track(sentence, method=method)):.1f} ms")


if __name__ == "__main__":
    for part in (speed, accuracy, labels, talkers):
        if part.__name__ in sys.argv or not set(sys.argv[1:]) - {"--dev"}:
            part()
