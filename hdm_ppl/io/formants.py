"""Tables of formants: tracks, and the references that they are scored against."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hdm_ppl.io.columns import find_columns
from hdm_ppl.io.files import reading
from hdm_ppl.io.parameters import MOST_BYTES, read_parameters

RESONANCES = ("F1", "F2", "F3", "F4", "B1", "B2", "B3", "B4")
DEVIATIONS = tuple(f"{name}_sd" for name in RESONANCES)

_NAMES: dict[str, tuple[str, ...]] = {
    "time": ("t", "seconds"),
    "file": ("filename", "file name", "file_name"),
    **dict.fromkeys(RESONANCES + DEVIATIONS, ()),
}
_VTR_STEP = 0.01  # the period in those files' headers is unreliable
_LOWEST_MEDIAN_HZ = 20


class FormantTable(NamedTuple):
    times: Float[np.ndarray, " T"]
    columns: dict[str, Float[np.ndarray, " T"]]  # in Hz; NaN where nothing was measured
    files: np.ndarray | None = None  # each row's recording, if the table covers several

    def rows(self, chosen: np.ndarray) -> "FormantTable":
        return FormantTable(
            self.times[chosen], {name: values[chosen] for name, values in self.columns.items()}
        )


def _read_vtr(path: Path) -> FormantTable:
    values = read_parameters(path).values
    if values.shape[1] != len(RESONANCES):
        raise ValueError(f"{path}: it has {values.shape[1]} numbers a frame, where a .fb file has 8")
    return FormantTable(
        _VTR_STEP * np.arange(len(values)), dict(zip(RESONANCES, 1000 * values.T, strict=True))
    )


def _read_csv(path: Path) -> FormantTable:
    with reading(path, MOST_BYTES) as data:
        table = find_columns(data.decode("utf-8-sig").replace("--undefined--", "NA"), _NAMES, ("time", "F1"))
        times = table.numbers("time")
        if not np.isfinite(times).all():
            raise ValueError(f"line {table.lines[np.isfinite(times).argmin()]} has no time")
        columns = {name: table.numbers(name) for name in RESONANCES + DEVIATIONS if name in table.places}
        return FormantTable(times, columns, np.array(table.texts("file")) if "file" in table.places else None)


def read_formants(path: str | Path) -> FormantTable:
    """A CSV with the columns time, F1 and any later ones, or a .fb file of the VTR corpus."""
    path = Path(path)
    table = _read_vtr(path) if path.suffix.lower() == ".fb" else _read_csv(path)
    for name, values in table.columns.items():
        if np.isinf(values).any():
            raise ValueError(f"{path}: {name} holds an infinite value")
        if name in RESONANCES:
            values[values <= 0] = np.nan  # a common mark for "not measurable"
        measured = values[values > 0]
        if name in RESONANCES[:4] and len(measured) and np.median(measured) < _LOWEST_MEDIAN_HZ:
            raise ValueError(
                f"{path}: {name} is too small for Hz; if it is in kHz, name the column '{name} (kHz)'"
            )
    return table
