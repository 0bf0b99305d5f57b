"""`hdm evaluate`."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

import pandas as pd

from hdm_ppl.cli.batch import SUFFIXES, attempt_each, ledger_in, report_failures
from hdm_ppl.io import audio
from hdm_ppl.io.files import find_files, write_text
from hdm_ppl.io.formants import FormantTable, read_formants
from hdm_ppl.io.pairing import Partners
from hdm_ppl.speech.scoring import errors, summarize

_REFERENCES = ".fb", ".csv"


def _as_path(name: str) -> Path:
    """A name without its suffix may yet hold a dot."""
    path = Path("/", name.replace("\\", "/"))
    return path if path.suffix.lower() in {*audio.SUFFIXES, ".csv"} else Path(f"{path}.wav")


def _references(place: Path, recordings: list[Path]) -> Callable[[Path], FormantTable]:
    """From a recording's path to its reference."""
    if place.is_dir():
        files = Partners(find_files([place], _REFERENCES), _REFERENCES, f"reference in {place}", recordings)
        return lambda path: read_formants(files.of(path))
    table = read_formants(place)
    if table.files is None:
        if len(recordings) > 1:
            raise ValueError(
                f"{place} has no column 'file', so it cannot serve {len(recordings)} tracks; give a folder"
            )
        return lambda _: table
    rows = {
        _as_path(str(name)): places
        for name, places in pd.Series(table.files).groupby(table.files).indices.items()
    }
    names = Partners(list(rows), (), f"row in {place}", recordings)
    return lambda path: table.rows(rows[names.of(path)])


def _track_files(paths: list[Path], reference: Path, out: Path | None) -> list[Path]:
    """In a folder, the other CSV files that the commands write or read are not tracks."""
    extras = tuple(set(chain(*SUFFIXES.values())) - {".csv", ".formants.csv"})
    given, others = set(paths), {reference.resolve(), out and out.resolve()}
    tracks = [
        file
        for file in find_files(paths, {".csv"})
        if file in given or not (file.name.endswith(extras) or file.resolve() in others)
    ]
    if not tracks:
        raise ValueError("there are no tracks to score")
    if out and out.resolve() in {file.resolve() for file in (*tracks, reference)}:
        raise ValueError(f"--out would overwrite the input {out}")
    return tracks


def evaluate(paths: list[Path], reference: Path, out: Path | None) -> None:
    tracks = _track_files(paths, reference, out)
    sources = {
        folder: ledger_in(folder, "track").sources()
        | {f"{name}.formants": source for name, source in ledger_in(folder, "align").sources().items()}
        for folder in {file.parent for file in tracks}
    }
    recordings = {file: sources[file.parent].get(file.stem, file) for file in tracks}
    reference_of = _references(reference, list(recordings.values()))
    results = attempt_each(lambda file: errors(file, reference_of(recordings[file])), tracks, "scoring")
    if scored := [found for found in results.values() if not isinstance(found, Exception)]:
        table = summarize(scored)
        rounded = table.round(dict.fromkeys(table, 1) | {"coverage_90": 3})
        print(f"Errors in Hz, over {len(scored)} files:")
        print(rounded.reset_index().to_string(index=False, na_rep="-"))
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            write_text(out, table.to_csv())
    report_failures(results)
