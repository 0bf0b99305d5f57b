"""What the commands on recordings do."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdm_ppl.cli.batch import SUFFIXES, Batch, attempt_each, own_results, single_file, stamp_of
from hdm_ppl.io import audio, labels
from hdm_ppl.io.columns import as_cell
from hdm_ppl.io.files import find_files, replacing, write_text
from hdm_ppl.io.intervals import Interval
from hdm_ppl.io.pairing import Partners
from hdm_ppl.speech import tracker, trajectories
from hdm_ppl.speech.phones import phone_tier
from hdm_ppl.speech.tracks import COLUMNS
from hdm_ppl.speech.tract import checked_scale
from hdm_ppl.speech.vowels import checked_points, measure_vowels

if TYPE_CHECKING:
    from hdm_ppl.cli.main import TrackOptions


def _label_finder(place: Path | None, recordings: list[Path], out: Path) -> Callable[[Path], Path | None]:
    if place is None or single_file(place, "--labels", recordings):
        return lambda _: place
    results = own_results(out, "track")
    files = [file for file in find_files([place], labels.FORMATS) if file.resolve() not in results]
    return Partners(files, list(labels.FORMATS), f"label file in {place}", recordings).of


def _points(text: str) -> list[float]:
    try:
        return checked_points(map(float, text.split(",")))
    except ValueError:
        raise ValueError(
            f"--points is {text!r}; it must be shares of the vowel from 0 to 1, such as 0.25,0.5"
        ) from None


@dataclass(frozen=True)
class _Tracking:
    options: "TrackOptions"
    label_file: Callable[[Path], Path | None]

    def read(self, path: Path) -> tuple[audio.Samples, list[Interval] | None]:
        samples, file = audio.read_audio(path, self.options.channel), self.label_file(path)
        if file is None:
            return samples, None
        return samples, phone_tier(labels.read_labels(file, self.options.tier, audio.sampling_rate(path)))

    def talker(self, path: Path) -> str:
        return os.path.dirname(os.path.abspath(path)) if self.options.pool == "folder" else ""

    def stamp(self, path: Path) -> str:
        return stamp_of([path, self.label_file(path)], self.options)

    def pooled_lengths(self, recordings: list[Path]) -> dict[str, float]:
        """A bad file is left out here, and reported when it is tracked."""
        probes: dict[str, list] = {}
        results = attempt_each(lambda path: tracker.probes_of(*self.read(path)), recordings, "pooling")
        for path, found in results.items():
            if not isinstance(found, Exception):
                probes.setdefault(self.talker(path), []).append(found)
        return {talker: tracker.pooled_length(found) for talker, found in probes.items()}

    def write(self, path: Path, tract_length: float | None, output: Callable[[Path, str], Path]) -> None:
        options, (samples, tier) = self.options, self.read(path)
        tracks = tracker.track_samples(samples, tier, options.method, tract_length)
        tracks.save(output(path, ".csv"))
        if options.praat:
            tracks.save(output(path, ".Formant"))
        if options.residuals:
            tracks.save_residuals(output(path, ".residuals.csv"))
        if options.points and tier:
            table = measure_vowels(tracks, tier, _points(options.points))
            table = table.round(dict.fromkeys(COLUMNS[1:], 1) | {"presence": 3})
            table["label"] = table["label"].map(as_cell)
            write_text(output(path, ".vowels.csv"), table.to_csv(index=False, float_format="%.8g"))
        if options.plot:
            from hdm_ppl.speech.plots import LONGEST, plot_tracks

            shown = samples[: int(LONGEST * audio.RATE)]
            figure = plot_tracks(tracks, shown, audio.RATE, labels=tier, title=path.name)
            with replacing(output(path, ".png")) as draft:
                figure.savefig(draft, format="png")


def track(paths: list[Path], out: Path, again: bool, options: "TrackOptions") -> None:
    pools = options.pool != "file"
    tracker.check_options(options.method, options.tract_length, pools)
    if (options.points or options.tier) and not options.labels:
        raise ValueError("--points and --tier need --labels")
    if options.points:
        _points(options.points)
    recordings = find_files(paths, audio.SUFFIXES)
    tracking = _Tracking(options, _label_finder(options.labels, recordings, out))
    talkers: dict[str, list[Path]] = {}
    for path in filter(Path.exists, recordings if pools else ()):
        talkers.setdefault(tracking.talker(path), []).append(path)
    pool_stamps = {talker: stamp_of(sorted(files)) for talker, files in talkers.items()}
    extras = options.praat, options.residuals, options.points, options.plot
    batch = Batch(
        recordings,
        out,
        list(compress(SUFFIXES["track"], (True, *extras))),
        lambda path: tracking.stamp(path) + pool_stamps.get(tracking.talker(path), ""),
        again,
    )
    needed = set(map(tracking.talker, batch.pending))
    lengths = tracking.pooled_lengths(
        [path for talker, files in talkers.items() if talker in needed for path in files]
    )
    batch.run(
        lambda path: tracking.write(
            path, lengths.get(tracking.talker(path), options.tract_length), batch.output
        ),
        "tracking",
    )


def predict(
    paths: list[Path], out: Path, again: bool, model: str, tier: str | None, tract_length: float
) -> None:
    checked_scale(tract_length)
    files = find_files(paths, labels.FORMATS.keys() - {".csv", ".wrd"})
    batch = Batch(files, out, [".csv"], lambda path: stamp_of([path], model, tier, tract_length), again)

    def write(path: Path) -> None:
        tracks = trajectories.predict_formants(
            labels.read_labels(path, tier), model, tract_length=tract_length
        )
        tracks.save(batch.output(path, ".csv"))

    batch.run(write, "predicting")


def synthesize(paths: list[Path], out: Path, again: bool, tier: str | None, **voice: Any) -> None:
    from hdm_ppl.speech import synthesis

    synthesis.check_voice(**voice)
    results = own_results(out, "synthesize")
    files = [
        file for file in find_files(paths, labels.FORMATS.keys() - {".wrd"}) if file.resolve() not in results
    ]
    suffixes = list(SUFFIXES["synthesize"])
    batch = Batch(files, out, suffixes, lambda path: stamp_of([path], tier, voice), again, "synthesize")

    def write(path: Path) -> None:
        spoken = synthesis.synthesize(labels.read_labels(path, tier), **voice)
        sound, grid, formants, cepstra = (batch.output(path, suffix) for suffix in suffixes)
        spoken.save(sound)
        labels.write_labels(grid, spoken.labels)
        spoken.tracks.save(formants)
        spoken.save_cepstra(cepstra)

    batch.run(write, "synthesising")
