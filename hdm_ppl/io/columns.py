"""Text tables whose columns are known by name."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hdm_ppl.io.table_layout import Row, is_value
from hdm_ppl.io.tables import column_numbers

_MOST_TITLE_LINES = 50
# A name, then perhaps a unit: "F1", "time (s)", "F2_Hz".
_HEADING = re.compile(r"#?\s*(.*?)(?:[\s_]*[(\[](.*)[)\]]|[\s_]+(s|sec|ms|k?hz))?", re.DOTALL)
_UNITS = {"": 1, "-": 1, "s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "hz": 1, "khz": 1e3}
# Spreadsheets take a cell that starts with one of these for a formula, unless an apostrophe comes first.
_FORMULA = r"'*[=+\-@\t\r]"


class Columns(NamedTuple):
    places: dict[str, tuple[int, str]]  # each name's column and unit
    body: list[Row]

    @property
    def lines(self) -> list[int]:
        return [line for line, _ in self.body]

    def numbers(self, name: str) -> Float[np.ndarray, " rows"]:
        """In seconds or Hz."""
        column, unit = self.places[name]
        if unit not in _UNITS:
            raise ValueError(f"column {name} has the unit {unit!r}; it must be s, ms, Hz or kHz")
        return _UNITS[unit] * column_numbers(self.body, column, name, "mend it")

    def texts(self, name: str) -> list[str]:
        return [re.sub(f"^'(?={_FORMULA})", "", cells[self.places[name][0]]) for _, cells in self.body]


def as_cell(text: str) -> str:
    return "'" + text if re.match(_FORMULA, text) else text


def format_table(header: Iterable[str], rows: Iterable[Iterable]) -> str:
    """As CSV, in which text stays text."""
    text = io.StringIO()
    cells = ([as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([list(header), *cells])
    return text.getvalue()


def _places(cells: list[str], aliases: dict[str, str]) -> dict[str, list[tuple[int, str]]]:
    places: dict[str, list[tuple[int, str]]] = {}
    for column, cell in enumerate(cells):
        if (heading := _HEADING.fullmatch(cell.lower())) and (name := aliases.get(heading[1])):
            places.setdefault(name, []).append((column, (heading[2] or heading[3] or "").strip()))
    return places


def _rows(text: str, delimiter: str) -> Iterable[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def _body(rows: Iterable[Row], header: list[str]) -> list[Row]:
    body = [(line, cells) for line, cells in rows if any(cells) and cells != header and cells[0][:2] != "# "]
    width = max(column for column, cell in enumerate(header) if cell) + 1
    for line, cells in body:
        if len(cells) < width or any(cells[len(header) :]):
            raise ValueError(f"line {line} has {len(cells)} cells, but the header has {width}")
    return body


def _with_units(table: Columns) -> Columns:
    """The units may have a row of their own, under the names."""
    cells = [cell.strip("()[]").lower() for cell in table.body[0][1]] if table.body else []
    if not (set(cells) & _UNITS.keys()) - {"", "-"} or any(map(is_value, cells)):
        return table
    return Columns(
        {name: (column, cells[column] or unit) for name, (column, unit) in table.places.items()},
        table.body[1:],
    )


def find_columns(text: str, names: dict[str, tuple[str, ...]], needed: tuple[str, ...]) -> Columns:
    """The table under the first line that has the `needed` names. `names` gives their other spellings."""
    aliases = {alias.lower(): name for name, others in names.items() for alias in (name, *others)}
    for delimiter in ",;\t| ":
        rows = _rows(text, delimiter)
        for _, (line, cells) in zip(range(_MOST_TITLE_LINES), rows, strict=False):
            places = _places(cells, aliases)
            if places.keys() >= set(needed):
                if twice := [name for name, found in places.items() if len(found) > 1]:
                    raise ValueError(f"line {line} has more than one column for {twice[0]}")
                return _with_units(
                    Columns({name: found[0] for name, found in places.items()}, _body(rows, cells))
                )
    raise ValueError(f"it needs a header line with the columns {', '.join(needed)}")
