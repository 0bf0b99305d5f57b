"""Tables of frames by channels, from .npy files and from text as people and spreadsheets save it."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hdm_ppl.io.table_layout import DATE_OR_CLOCK, MISSING, NUMBER, Row, header_and_body, is_value

MOST_BYTES = 2**30

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TIME_NAME = re.compile(
    r"(|t|time|times|timestamp|seconds|date|datetime|year|quarter|frame|index|unnamed: 0)"
    r"([ _]*[(\[].*[)\]]|[ _](s|ms|sec))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Table:
    """`times` is the text of a time column, and `labels` that of a column of states, if there is one."""

    values: Float[np.ndarray, "T m"]
    channels: tuple[str, ...] | None = None
    times: list[str] | None = None
    labels: list[str] | None = None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as CSV in UTF-8, or as .npy") from None


def read_table(path: Path, columns: list[str] | None = None, label_column: str | None = None) -> Table:
    """Read `columns`, by name; by default, all but a time column and `label_column`."""
    try:
        if path.stat().st_size > MOST_BYTES and path.suffix.lower() != ".npy":
            raise ValueError(f"it is larger than {MOST_BYTES // 2**30} GiB; save it as .npy")
        if path.suffix.lower() != ".npy":
            return parse_table(read_text(path), columns, label_column)
        if columns or label_column:
            raise ValueError("a .npy file has no column names to choose by")
        return Table(np.load(path, allow_pickle=False))
    except (ValueError, EOFError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def column_numbers(body: list[Row], column: int, name: str, remedy: str) -> Float[np.ndarray, " T"]:
    cells = [(line, row[column]) for line, row in body if row[column].lower() not in MISSING]
    for line, cell in cells:
        if not NUMBER.fullmatch(cell):
            raise ValueError(f"line {line}, column {name}: {cell!r} is not a plain number; {remedy}")
    commas = [(line, cell) for line, cell in cells if "," in cell]
    if commas and (
        any("." in cell for _, cell in cells) or all(_THOUSANDS.fullmatch(cell) for _, cell in commas)
    ):
        raise ValueError(
            f"line {commas[0][0]}, column {name}: the comma in {commas[0][1]!r} may mark decimals or "
            "thousands; write decimal points and no thousands marks"
        )
    return np.array(
        [
            np.nan if row[column].lower() in MISSING else float(row[column].replace(",", "."))
            for _, row in body
        ]
    )


def _check_times(body: list[Row], column: int, name: str) -> None:
    cells = [row[column] for _, row in body]
    if all(NUMBER.fullmatch(cell) for cell in cells):
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
        if len(steps) and len(
            uneven := np.flatnonzero(np.abs(steps - np.median(steps)) >= 0.5 * np.median(steps))
        ):
            raise ValueError(
                f"line {body[uneven[0] + 1][0]}: the time column {name} does not rise in even steps; "
                "give missing frames empty cells, or choose the channels with --columns"
            )
    elif bad := next(
        ((line, row[column]) for line, row in body if row[column] and not is_value(row[column])), None
    ):
        raise ValueError(
            f"line {bad[0]}, column {name}: {bad[1]!r} is not a time; choose the channels with --columns"
        )


def parse_table(text: str, columns: list[str] | None, label_column: str | None) -> Table:
    header, body = header_and_body(text)
    names = header or [str(column) for column in range(len(body[0][1]))]

    def find(name: str) -> int:
        if names.count(name) != 1:
            raise ValueError(f"it needs one column named {name!r}; its columns are {', '.join(names)}")
        return names.index(name)

    def is_time(column: int) -> bool:
        named = (
            header is not None
            and _TIME_NAME.fullmatch(names[column])
            and (names[column] != "" or column == 0)
        )
        return len(names) > 1 and bool(named or DATE_OR_CLOCK.fullmatch(body[0][1][column]))

    label = None if label_column is None else find(label_column)
    clocks = (
        [] if columns else [column for column in range(len(names)) if column != label and is_time(column)]
    )
    for column in clocks:
        _check_times(body, column, repr(names[column]))
    chosen = (
        [find(name) for name in columns]
        if columns
        else [column for column in range(len(names)) if column not in (label, *clocks)]
    )
    if not chosen:
        raise ValueError("it has no columns of data")
    remedy = "mend it, or choose other columns with --columns"
    return Table(
        np.column_stack([column_numbers(body, column, repr(names[column]), remedy) for column in chosen]),
        tuple(names[column] for column in chosen) if header else None,
        [row[clocks[-1]] for _, row in body] if clocks else None,
        None if label is None else [row[label] for _, row in body],
    )
