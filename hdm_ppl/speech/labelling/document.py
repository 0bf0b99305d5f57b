"""A recording that is being labelled, and its files."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from hdm_ppl.io import labels
from hdm_ppl.io.audio import RATE, read_audio, sampling_rate
from hdm_ppl.io.columns import find_columns, format_table
from hdm_ppl.io.files import as_text, first_free, reading, write_text
from hdm_ppl.io.intervals import Tiers, as_tier
from hdm_ppl.io.praat import format_textgrid
from hdm_ppl.speech.refit import Point, as_points, refit_tracks
from hdm_ppl.speech.tracker import track_samples

SUFFIXES = ".TextGrid", ".labels.csv", ".points.csv", ".tracks.csv"


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None


def _read_points(path: Path, frames: int) -> list[Point]:
    with reading(path, labels.MOST_BYTES) as data:
        table = find_columns(as_text(data), dict.fromkeys(Point._fields, ()), Point._fields)
        return as_points(zip(*map(table.numbers, Point._fields), strict=True), frames)


def _labels_for(audio: Path, folder: Path) -> Path | None:
    """An earlier save, or else labels beside the recording."""
    beside = {path.suffix.lower(): path for path in audio.parent.iterdir() if path.stem == audio.stem}
    found = (
        folder / f"{audio.stem}.TextGrid",
        *(beside.get(suffix) for suffix in labels.FORMATS if suffix != ".csv"),
    )
    return next((path for path in found if path and path.is_file()), None)


class Document:
    """Saving replaces only files that were opened or saved here, and that nothing has changed since."""

    def __init__(self, audio: Path, label_file: Path | None, out: Path | None, channel: int | None) -> None:
        self.audio, self.samples = audio, read_audio(audio, channel)
        self.folder, self.duration = out or (label_file or audio).parent, len(self.samples) / RATE
        label_file = label_file or _labels_for(audio, self.folder)
        self.tiers: Tiers = (
            labels.read_tiers(label_file, sampling_rate(audio)) if label_file else {"phones": []}
        )
        format_textgrid(self.tiers)  # labels that cannot be saved are refused before any work
        self.folder.mkdir(parents=True, exist_ok=True)
        automatic = track_samples(self.samples, None, "hdm", None)
        self.frames, self.tracks = len(automatic), lru_cache(4)(partial(refit_tracks, automatic))
        self.points: list[Point] = []
        self._stem, self._own = audio.stem, dict[Path, Any]()
        if label_file and label_file.resolve() == (self.folder / f"{label_file.stem}.TextGrid").resolve():
            self._stem = label_file.stem
            grid, _, points, _ = files = self._files(self._stem)
            if points.is_file():
                self.points = _read_points(points, self.frames)
            self._own = {path: _stamp(path) for path in (files if points.is_file() else [grid])}

    def _files(self, stem: str) -> list[Path]:
        return [self.folder / (stem + suffix) for suffix in SUFFIXES]

    def _free_stem(self) -> str:
        return first_free(
            self._stem,
            lambda stem: any(_stamp(path) not in (None, self._own.get(path)) for path in self._files(stem)),
        )

    @property
    def destination(self) -> Path:
        return self._files(self._free_stem())[0]

    def save(self, tiers: list[tuple[str, Any]], points: list[Any]) -> Path:
        if len(named := {str(name): as_tier(tier) for name, tier in tiers}) < len(tiers):
            raise ValueError("two tiers have the same name")
        points = as_points(points, self.frames)
        tracks, self._stem = self.tracks(tuple(points)), self._free_stem()
        spoken = {name: [one for one in tier if one.label] for name, tier in named.items()}
        writers: tuple[Any, ...] = (
            partial(labels.write_labels, labels=named),
            partial(labels.write_labels, labels=spoken),
            partial(write_text, text=format_table(Point._fields, points)),
            tracks.save,
        )
        for write, path in zip(writers, self._files(self._stem), strict=True):
            write(path)
            self._own[path] = _stamp(path)
        self.tiers, self.points = named, points
        return self.destination
