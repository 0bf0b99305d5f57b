"""`hdm evaluate`."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from hdm_ppl.cli.batch import SUFFIXES, attempt_each, report_failures
from hdm_ppl.io import audio
from hdm_ppl.io.files import find_files, write_text
from hdm_ppl.io.formants import FormantTable, read_formants
from hdm_ppl.io.ledger import Ledger
from hdm_ppl.io.pairing import Partners
from hdm_ppl.speech.scoring import errors, summarize

_REFERENCES = ".fb", ".csv"


def _as_path(name: str) -> Path:
    """A name without its suffix may yet hold a dot."""
    path = Path("/", name.replace("\\", "/"))
    return path if path.suffix.lower() in {*audio.SUFFIXES, ".csv"} else Path(f"{path}.wav")


def _references(place: Path, tracks: int) -> Callable[[Path], FormantTable]:
    """From a recording's path to its reference."""
    if place.is_dir():
        files = Partners(find_files([place], _REFERENCES), _REFERENCES, f"reference in {place}")
        return lambda path: read_formants(files.of(path))
    table = read_formants(place)
    if table.files is None:
        if tracks > 1:
            raise ValueError(
                f"{place} has no column 'file', so it cannot serve {tracks} tracks; give a folder"
            )
        return lambda _: table
    rows = pd.Series(table.files).groupby(table.files).indices
    named = {_as_path(str(name)): places for name, places in rows.items()}
    names = Partners(list(named), (), f"file in {place}")
    return lambda path: table.rows(named[names.of(path)])


def evaluate(paths: list[Path], reference: Path, out: Path | None) -> None:
    extras = tuple(suffix for suffix in SUFFIXES if suffix != ".csv")
    tracks = [file for file in find_files(paths, {".csv"}) if file in paths or not file.name.endswith(extras)]
    tracks = [
        file
        for file in tracks
        if file in paths or file.resolve() not in (reference.resolve(), out and out.resolve())
    ]
    if out and out.resolve() in {file.resolve() for file in (*tracks, reference)}:
        raise ValueError(f"--out would overwrite the input {out}")
    reference_of = _references(reference, len(tracks))
    sources = {folder: Ledger(folder, SUFFIXES).sources() for folder in {file.parent for file in tracks}}

    def score(file: Path) -> pd.DataFrame:
        return errors(file, reference_of(sources[file.parent].get(file.stem, file)))

    results = attempt_each(score, tracks, "scoring")
    if scored := [found for found in results.values() if not isinstance(found, Exception)]:
        table = summarize(scored)
        print(f"Errors in Hz, over {len(scored)} files:")
        print(
            table.round(1)
            .assign(coverage_90=table["coverage_90"].round(3))
            .reset_index()
            .to_string(index=False, na_rep="-")
        )
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            write_text(out, table.to_csv())
    report_failures(results)
