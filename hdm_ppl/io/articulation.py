"""Positions of pellets and coils: X-ray microbeam, EST tracks, and tables from articulographs."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hdm_ppl.io.files import as_text, reading
from hdm_ppl.io.parameters import EST_MARK, Parameters, parse_est
from hdm_ppl.io.tables import Table, parse_table

MOST_BYTES = 2**28

_PELLETS = tuple(f"{pellet}_{axis}" for pellet in "ul ll t1 t2 t3 t4 mni mnm".split() for axis in "xy")  # noqa: SIM905
_LOST, _MICROMETRES = 1e6, 1e3
# MOCHA-TIMIT lists five coils' x and then their y, twice over, in hundredths of a millimetre.
_COILS = tuple(
    f"{coil}_{axis}"
    for five in ("ui li ul ll tt", "tb td v spare bn")
    for axis in "xy"
    for coil in five.split()
)
_SLOWEST, _FASTEST = 20, 5000  # samples a second


def _microbeam(table: Table) -> Parameters:
    times, values = _split_times(table)
    if values.shape[1] != len(_PELLETS):
        raise ValueError(
            f"it has {values.shape[1] + 1} columns; a .txy file has the time, and x and y of 8 pellets"
        )
    lost = (values.reshape(len(values), -1, 2) == _LOST).any(2).repeat(2, 1)
    return Parameters(times / 1e6, np.where(lost, np.nan, values / _MICROMETRES), _PELLETS)


def _split_times(table: Table) -> tuple[np.ndarray, np.ndarray]:
    if table.times is None:
        return table.values[:, 0], table.values[:, 1:]
    return np.array([float(cell.replace(",", ".") or "nan") for cell in table.times]), table.values


def _articulograph(table: Table, rate: float | None) -> Parameters:
    if rate is not None and table.times is None:
        return Parameters(np.arange(len(table.values)) / rate, table.values, table.channels)
    times, values = _split_times(table)
    if table.channels is None and values.shape[1] == len(_COILS) + 1 and np.isin(values[:, 0], (0, 1)).all():
        return Parameters(times, np.where(values[:, :1] == 1, values[:, 1:] / 100, np.nan), _COILS)
    return Parameters(times, values, table.channels and table.channels[-values.shape[1] :])


def _parse(data: bytes, is_microbeam: bool, rate: float | None, columns: list[str] | None) -> Parameters:
    if data.startswith(EST_MARK):
        return parse_est(data)
    text = as_text(data).replace("\r\n", "\n").replace("\r", "\n")
    if re.search(r"\d +-?\d", text):  # some writers mix tabs and spaces
        text = text.replace("\t", " ")
    try:
        table = parse_table(text, columns, None)
    except ValueError as error:
        raise ValueError(str(error).replace("--columns", "columns=")) from None
    return _microbeam(table) if is_microbeam else _articulograph(table, rate)


def read_articulation(
    path: str | Path,
    channels: Sequence[str] | None = None,
    rate: float | None = None,
    columns: list[str] | None = None,
) -> Parameters:
    """Times in seconds, and positions with NaN where a pellet or coil was lost.

    Args:
        channels: names for the columns after the time, in place of the file's own.
        rate: samples a second, for a table without a column of times.
        columns: those of a table to read, by name, with any time first. By default, all.
    """
    if rate is not None and not _SLOWEST <= rate <= _FASTEST:
        raise ValueError(f"rate is {rate!r}; it must be from {_SLOWEST} to {_FASTEST:,} samples a second")
    with reading(path, MOST_BYTES) as data:
        found = _parse(data, Path(path).suffix.lower() == ".txy", rate, columns)
        steps, count = np.diff(found.times), found.values.shape[1]
        if not (len(steps) and count and (steps > 0).all() and _SLOWEST <= 1 / np.median(steps) <= _FASTEST):
            raise ValueError(
                f"its first column must be times in seconds that rise by {1 / _FASTEST:g} to "
                f"{1 / _SLOWEST:g}, "
                "with positions after them; if it has no times, give the rate"
            )
        if np.isinf(found.values).any():
            raise ValueError("it holds an infinite position")
        if channels is not None and len(channels) != count:
            raise ValueError(f"it has {count} channels, but {len(channels)} are named")
    return found if channels is None else found._replace(channels=tuple(channels))
