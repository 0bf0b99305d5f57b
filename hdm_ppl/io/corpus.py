"""Tables on disk, for a fit that never holds them all."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hdm_ppl.inference.learning.streaming import Stored
from hdm_ppl.io.files import find_files
from hdm_ppl.io.tables import read_table
from hdm_ppl.system.sequence import Sequence

_SUFFIXES = ".csv", ".tsv", ".npy"


def _read(path: Path) -> Sequence:
    table = read_table(path)
    return Sequence(table.values, channels=table.channels)


class Corpus(Stored):
    """Files with one sequence each, to give to `fit` in place of the data.

    Args:
        files: or folders, which mean the .csv, .tsv and .npy files in and below them.
        read: from a path to an array or a `Sequence`. By default, as the command line reads a table.
    """

    def __init__(self, files: str | Path | Iterable[str | Path], read: Callable[[Path], Any] = _read) -> None:
        found = find_files(map(Path, [files] if isinstance(files, str | Path) else files), _SUFFIXES)
        super().__init__([path.absolute() for path in found], read)
