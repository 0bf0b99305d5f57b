"""Recognition, alignment and articulation: the figures of docs/benchmarks.md.

Name parts to run only those. With --dev, a quarter of each training set stands in for its test set.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pocketsphinx_peer as sphinx
import soundfile
from clock import process
from rapidfuzz.distance import Levenshtein

from hdm_ppl import speech

DATA, HELD_OUT = Path(os.environ["HDM_DATA"]), "--dev" not in sys.argv
DICTIONARY = DATA / "an4" / "an4.dic"


def split(corpus: str) -> tuple[list[Path], list[Path]]:
    train, test = (sorted((DATA / corpus / part).rglob("*.flac")) for part in ("train", "test"))
    if HELD_OUT:
        return train, test
    talkers = sorted({file.parent for file in train})
    groups = [
        talkers.index(file.parent) if corpus == "an4" else number // 10 for number, file in enumerate(train)
    ]
    return tuple(
        [file for file, group in zip(train, groups, strict=True) if (group % 4 == 3) == out] for out in (0, 1)
    )


@cache
def trained(corpus: str, kind: str, **options: object) -> speech.SpeechModel:
    return speech.train(split(corpus)[0], kind, dictionary=DICTIONARY if corpus == "an4" else None, **options)


def spoken(tier: list[speech.Interval]) -> list[speech.Interval]:
    return [one for one in tier if one.label != "pau"]


def reporter(truths: list[list[str]]) -> Callable[[str, list[str]], None]:
    """It prints the error rate, and its change from the first with a 95% interval over sentences."""
    draws, rows = np.random.default_rng(0).integers(len(truths), size=(2000, len(truths))), []

    def report(name: str, texts: list[str]) -> None:
        rows.append(
            np.array([Levenshtein.distance(a, b.split()) for a, b in zip(truths, texts, strict=True)])
        )
        low, high = np.quantile(rows[-1][draws].sum(1) / rows[0][draws].sum(1) - 1, [0.025, 0.975])
        rate, change = rows[-1].sum() / sum(map(len, truths)), rows[-1].sum() / rows[0].sum() - 1
        print(f"{name}: {rate:.2%}, {change:+.1%} ({low:+.0%} to {high:+.0%})", flush=True)

    print(f"{len(truths)} sentences, {sum(map(len, truths))} labels")
    return report


def phones() -> None:
    files = split("arctic_slt")[1]
    truths = [[one.label for one in spoken(speech.read_labels(file.with_suffix(".lab")))] for file in files]
    report = reporter(truths)

    def run(name: str, model: speech.SpeechModel, **options: object) -> None:
        report(name, [one.text for one in speech.recognize(model, files, **options)])

    run("hmm", trained("arctic_slt", "hmm"))
    for without in ((), ("dynamics",), ("context",), ("dynamics", "context")):
        model = trained("arctic_slt", "hdm", **({"without": without} if without else {}))
        run(f"hdm without {without}", model)
        run("  its dynamic model alone", model, hmm_weight=0)
    run("hdm with landmarks", trained("arctic_slt", "hdm"), landmarks=True)
    run("hmm with residuals", trained("arctic_slt", "hmm", residuals=True))

    sure, right = [], []
    for truth, found in zip(
        truths, speech.recognize(trained("arctic_slt", "hdm"), files, confidence=True), strict=True
    ):
        wrong = {
            edit.dest_pos for edit in Levenshtein.editops(truth, found.text.split()) if edit.tag != "delete"
        }
        sure += [
            value for value, one in zip(found.confidence, found.phones, strict=True) if one.label != "pau"
        ]
        right += [place not in wrong for place in range(len(found.text.split()))]
    for low, high in ((0, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 1)):
        chosen = (low < np.array(sure)) & (np.array(sure) <= high)
        print(
            f"confidence {low} to {high}: {chosen.mean():.0%} of phones, "
            f"{np.array(right)[chosen].mean():.0%} right"
        )


def alignment() -> None:
    train, files = split("arctic_slt")

    def misses(files: list[Path], starts: list) -> np.ndarray:
        truths = [
            [one.start for one in spoken(speech.read_labels(file.with_suffix(".lab")))] for file in files
        ]
        return np.concatenate([np.subtract(a, b) for a, b in zip(starts, truths, strict=True) if a])

    def report(name: str, errors: np.ndarray) -> None:
        shares = ", ".join(
            f"{np.mean(np.abs(errors) <= ms / 1000 + 1e-9):.1%} within {ms} ms" for ms in (10, 20)
        )
        print(
            f"{name}: {len(errors)} boundaries, {shares}, mean {1000 * np.abs(errors).mean():.1f} ms",
            flush=True,
        )

    for kind in ("hdm", "hmm"):
        found = speech.align(
            trained("arctic_slt", kind), files, [file.with_suffix(".lab") for file in files], formants=False
        )
        report(kind, errors := misses(files, [[one.start for one in spoken(each.phones)] for each in found]))
        sd = [
            sd
            for each in found
            for sd, one in zip(each.start_sd, each.phones, strict=True)
            if one.label != "pau"
        ]
        print(f"  {np.mean(np.abs(errors) < 1.645 * np.array(sd)):.0%} inside the 90% intervals")
    report("pocketsphinx", errors := misses(files, sphinx.align(files)))
    lag = np.median(misses(train[:50], sphinx.align(train[:50])))
    report(f"pocketsphinx less its lag of {1000 * lag:.0f} ms on the training set", errors - lag)


def words() -> None:
    files = split("an4")[1]
    report = reporter([file.with_suffix(".txt").read_text().split() for file in files])
    lists = speech.recognize(trained("an4", "hmm"), files, best=20)
    report("hmm", [one.text for one in lists])
    report(
        "hmm with residuals",
        [one.text for one in speech.recognize(trained("an4", "hmm", residuals=True), files)],
    )
    for name, weight in (("rescored", {}), ("rescored by the bound and n-gram alone", {"hmm_weight": 0})):
        ranked = speech.rescore(trained("an4", "hdm"), files, [one.hypotheses for one in lists], **weight)
        report(name, [one[0].text for one in ranked])
    report("hdm", [one.text for one in speech.recognize(trained("an4", "hdm"), files)])


def speed() -> None:
    every, corpus = os.sched_getaffinity(0), DATA / "arctic_slt"
    one, test = {min(every)}, corpus / "test"
    seconds = sum(soundfile.info(file).duration for file in test.glob("*.flac"))

    def hdm(*arguments: object) -> Callable[[str], list]:
        return lambda out: [Path(sys.executable).with_name("hdm"), *arguments, "--out", out]

    with tempfile.TemporaryDirectory() as scratch:
        cache = {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
        for kind in ("hdm", "hmm"):
            command = hdm("train", corpus / "train", "--kind", kind)(f"{scratch}/{kind}")
            seconds_taken, memory = process(lambda _, command=command: command, every, **cache)
            print(f"train {kind}: {seconds_taken:.0f} s, {memory:.2f} GB", flush=True)
        for command in ("align", "recognize"):
            runs = {"pocketsphinx": (lambda _: [sys.executable, sphinx.__file__, command, test], one)}  # noqa: B023
            for kind in ("hdm", "hmm"):
                runs |= {
                    f"{kind} on {len(cores)}": (hdm(command, f"{scratch}/{kind}", test), cores)
                    for cores in (every, one)
                }
            took = np.array([[process(*run, **cache)[0] for run in runs.values()] for _ in range(4)])
            fresh = process(*runs[f"hdm on {len(every)}"], JAX_COMPILATION_CACHE_DIR=f"{scratch}/{command}")[
                0
            ]
            print(
                command,
                {name: f"{seconds / t:.0f}x" for name, t in zip(runs, np.median(took[1:], 0), strict=True)},
            )
            print(
                f"first after training {seconds / took[0, 1]:.0f}x; with nothing compiled "
                f"{seconds / fresh:.0f}x",
                flush=True,
            )
        files, long = sorted((corpus / "train").glob("*.flac")), Path(scratch, "long.wav")
        soundfile.write(
            long, np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files]), 16000
        )
        long.with_suffix(".txt").write_text(
            " ".join(one.label for file in files for one in speech.read_labels(file.with_suffix(".lab")))
        )
        for command in ("align", "recognize"):
            cost = process(hdm(command, f"{scratch}/hdm", long), every, **cache)
            print(
                f"{command} {soundfile.info(long).duration / 60:.0f} minutes in one file:",
                "{:.0f} s, {:.2f} GB".format(*cost),
            )


def articulation() -> None:
    stem = DATA / "mocha" / "fsew0_001"
    recording = speech.jaw_relative(speech.read_articulation(stem.with_suffix(".ema")))
    for ahead in (False, True):
        fit = speech.fit_articulators(recording, stem.with_suffix(".lab"), ahead=ahead)
        error = np.sqrt(np.mean((fit.fitted[0] - fit.positions[0]) ** 2))
        print(f"ahead={ahead}: {error:.2f} mm, mean lead {1000 * fit.leads[0].mean():.0f} ms")
    print(f"about the mean: {np.sqrt(fit.positions[0].var(0).mean()):.2f} mm")


if __name__ == "__main__":
    for part in (speed, phones, alignment, words, articulation):
        if part.__name__ in sys.argv or not set(sys.argv[1:]) - {"--dev"}:
            part()
