"""Tables of frames by channels, from .npy files and from text as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

MOST_BYTES = 2**30

_MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "?", "-", "--", "."}
_NUMBER = re.compile(
    r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII
)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_DATE_OR_CLOCK = re.compile(
    r"\d{1,4}([-/:]\d{1,2}|\.\d{1,2}\.\d|[- ]?Q\d|[- ][a-z]{3})[\w :./+-]*", re.IGNORECASE
)
_TIME_NAME = re.compile(
    r"(|t|time|times|timestamp|seconds|date|datetime|year|quarter|frame|index|unnamed: 0)([ _]*[(\[].*[)\]]|[ _](s|ms|sec))?",
    re.IGNORECASE,
)

type Row = tuple[int, list[str]]  # the line number and the cells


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


def read_table(
    path: Path, columns: list[str] | None = None, label_column: str | None = None
) -> Table:
    """Read `columns`, by name; by default, all but a time column and `label_column`."""
    try:
        if path.stat().st_size > MOST_BYTES and path.suffix.lower() != ".npy":
            raise ValueError(f"it is larger than {MOST_BYTES // 2**30} GiB; save it as .npy")
        if path.suffix.lower() != ".npy":
            return _parse(read_text(path), columns, label_column)
        if columns or label_column:
            raise ValueError("a .npy file has no column names to choose by")
        return Table(np.load(path, allow_pickle=False))
    except (ValueError, EOFError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _DATE_OR_CLOCK.fullmatch(cell))


def _rows(text: str, delimiter: str) -> list[Row]:
    if delimiter == " ":
        text = re.sub(r"(?m)^ +| +$", "", text)
    reader = csv.reader(
        io.StringIO(text.replace("\N{MINUS SIGN}", "-")), delimiter=delimiter, skipinitialspace=True
    )
    return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]


def _delimiter(text: str) -> str:
    """The first candidate that most of the last lines hold. Commas come late, as they may be decimal."""
    lines = [line.strip(" ") for line in text[-100_000:].splitlines()[-50:] if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "0", line) for line in lines]
    spaced = [line for line in unquoted if not _DATE_OR_CLOCK.match(line)]
    tests = {
        "\t": ("\t", unquoted),
        ";": (";", unquoted),
        "|": (r"\|", unquoted),
        " ": (r"\d +[-+.\d]", spaced),
    }
    for delimiter, (pattern, sample) in tests.items():
        if 2 * sum(bool(re.search(pattern, line)) for line in sample) > len(lines):
            return delimiter
    return ","


def _header_and_body(rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
    """Skips titles and comments above the table, and empty rows and columns at its edges."""
    filled = [cells for _, cells in rows if any(cells) and not cells[0].startswith("# ")]
    if not any(_is_value(cell) for cells in filled for cell in cells):
        raise ValueError("it holds no numbers")
    width = Counter(len(cells) for cells in filled if any(map(_is_value, cells))).most_common(1)[0][
        0
    ]
    comment = next(
        (cells for _, cells in reversed(rows) if cells and cells[0].startswith("# ")), None
    )
    rows = [
        (line, cells or [""])
        for line, cells in rows
        if (width == 1 or any(cells) or len(cells) > 1)
        and not (cells and cells[0].startswith("# "))
    ]

    def is_data(cells: list[str]) -> bool:
        values, words = (
            sum(map(_is_value, cells)),
            sum(not _is_value(cell) and cell.lower() not in _MISSING for cell in cells),
        )
        return values >= max(words, 1) and (len(cells) == width or words == 0)

    first = next((place for place, (_, cells) in enumerate(rows) if is_data(cells)), None)
    if first is None:
        raise ValueError("no row is mostly numbers")
    above = [
        place
        for place in range(first)
        if any(cell.lower() not in _MISSING for cell in rows[place][1])
    ]
    body = rows[above[-1] + 1 if above else 0 :]
    while not any(body[-1][1]):
        body.pop()
    titles = [rows[place][1] for place in above] or (
        [[comment[0][2:], *comment[1:]]] if comment else []
    )
    header = next(
        (
            cells
            for cells in titles[::-1]
            if len(cells) >= width - 1 and sum(map(bool, cells)) >= min(2, width)
        ),
        None,
    )
    if (
        header is None
        and titles
        and width == 2
        and all(re.fullmatch(r"-?\d+,\d+|-?\d*", ",".join(cells)) for _, cells in body)
    ):
        raise ValueError(
            "it may be one column with decimal commas, or two of whole numbers; name every column in a header, and use decimal points"
        )
    if header is None and _is_numbered_header(body):
        header, body = body[0][1], body[1:]
    return _trimmed(header, body, width)


def _is_numbered_header(body: list[Row]) -> bool:
    """The header 0, 1, 2 that pandas writes for unnamed columns."""
    names = [cell for cell in body[0][1] if cell]
    fractional = any("." in cell for _, cells in body[1:20] for cell in cells)
    return len(names) > 1 and names == [str(number) for number in range(len(names))] and fractional


def _trimmed(
    header: list[str] | None, body: list[Row], width: int
) -> tuple[list[str] | None, list[Row]]:
    for line, cells in body:
        if len(cells) < width or any(cells[width:]):
            raise ValueError(f"line {line} has {len(cells)} cells, but most lines have {width}")
    if header is not None and len(header) == width - 1:
        header = [*header, ""] if not any(cells[width - 1] for _, cells in body) else ["", *header]
    if header is not None and any(header[width:]):
        raise ValueError(f"the header has {len(header)} names, but most lines have {width} cells")
    used = [
        column
        for column in range(width)
        if (header and header[column]) or any(cells[column] for _, cells in body)
    ]
    kept = used if header else list(range(used[0], used[-1] + 1))
    return header and [header[column] for column in kept], [
        (line, [cells[column] for column in kept]) for line, cells in body
    ]


def _numbers(body: list[Row], column: int, name: str) -> Float[np.ndarray, " T"]:
    cells = [(line, row[column]) for line, row in body if row[column].lower() not in _MISSING]
    for line, cell in cells:
        if not _NUMBER.fullmatch(cell):
            raise ValueError(
                f"line {line}, column {name}: {cell!r} is not a plain number; mend it, or choose other columns with --columns"
            )
    commas = [(line, cell) for line, cell in cells if "," in cell]
    if commas and (
        any("." in cell for _, cell in cells)
        or all(_THOUSANDS.fullmatch(cell) for _, cell in commas)
    ):
        raise ValueError(
            f"line {commas[0][0]}, column {name}: the comma in {commas[0][1]!r} may mark decimals or thousands; write decimal points and no thousands marks"
        )
    return np.array(
        [
            np.nan if row[column].lower() in _MISSING else float(row[column].replace(",", "."))
            for _, row in body
        ]
    )


def _check_times(body: list[Row], column: int, name: str) -> None:
    cells = [row[column] for _, row in body]
    if all(_NUMBER.fullmatch(cell) for cell in cells):
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
        if len(steps) and len(
            uneven := np.flatnonzero(np.abs(steps - np.median(steps)) >= 0.5 * np.median(steps))
        ):
            raise ValueError(
                f"line {body[uneven[0] + 1][0]}: the time column {name} does not rise in even steps; give missing frames empty cells, or choose the channels with --columns"
            )
    elif bad := next(
        ((line, row[column]) for line, row in body if row[column] and not _is_value(row[column])),
        None,
    ):
        raise ValueError(
            f"line {bad[0]}, column {name}: {bad[1]!r} is not a time; choose the channels with --columns"
        )


def _parse(text: str, columns: list[str] | None, label_column: str | None) -> Table:
    header, body = _header_and_body(_rows(text, _delimiter(text)))
    names = header or [str(column) for column in range(len(body[0][1]))]

    def find(name: str) -> int:
        if names.count(name) != 1:
            raise ValueError(
                f"it needs one column named {name!r}; its columns are {', '.join(names)}"
            )
        return names.index(name)

    def is_time(column: int) -> bool:
        named = (
            header is not None
            and _TIME_NAME.fullmatch(names[column])
            and (names[column] != "" or column == 0)
        )
        return len(names) > 1 and bool(named or _DATE_OR_CLOCK.fullmatch(body[0][1][column]))

    label = None if label_column is None else find(label_column)
    clocks = (
        []
        if columns
        else [column for column in range(len(names)) if column != label and is_time(column)]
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
    return Table(
        np.column_stack([_numbers(body, column, repr(names[column])) for column in chosen]),
        tuple(names[column] for column in chosen) if header else None,
        [row[clocks[-1]] for _, row in body] if clocks else None,
        None if label is None else [row[label] for _, row in body],
    )
