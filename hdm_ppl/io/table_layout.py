"""Finding the header and the rows of a text table, among titles, comments, units and blank lines."""

import csv
import io
import re
from collections import Counter

type Row = tuple[int, list[str]]  # the line number and the cells

MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "?", "-", "--", "."}
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
DATE_OR_CLOCK = re.compile(
    r"\d{1,4}([-/:]\d{1,2}|\.\d{1,2}\.\d|[- ]?Q\d|[- ][a-z]{3})[\w :./+-]*", re.IGNORECASE
)
# A cell that was meant as data, and must not pass for a name.
_SPOILED_NUMBER = re.compile(r"#[A-Z/0]+[!?]|(.*\s)?\W*\d+\W\d+\W*|\W*\d+\W*")
_UNIT = re.compile(r"|-|%|°|\(.*\)|\[.*\]|[kcm]?(s|m|v|hz)(/s.*)?|sec|deg|rad", re.IGNORECASE)


def is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE_OR_CLOCK.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not is_value(cell) and cell.lower() not in MISSING


def _delimiter(text: str) -> str:
    """The first candidate that most of the last lines hold. Commas come last, as they may be decimal."""
    lines = [re.sub(r'"[^"]*"', "0", line) for line in text[-100_000:].splitlines()[-50:] if line.strip()]

    def is_spaced(line: str) -> bool:
        cells = line.split()
        return len(cells) > 1 and not any(_is_word(cell) or cell.endswith(",") for cell in cells)

    for delimiter in "\t;| ":
        if 2 * sum(is_spaced(line) if delimiter == " " else delimiter in line for line in lines) > len(lines):
            return delimiter
    return ","


def _rows(text: str) -> list[Row]:
    text = re.sub(r"(?m)^ +| +$", "", text).replace("\N{MINUS SIGN}", "-")
    # A comment above the table may be its header, as NumPy writes it; other comments are skipped.
    reader = csv.reader(
        io.StringIO(text), delimiter=_delimiter(re.sub(r"(?m)^# .*", "", text)), skipinitialspace=True
    )
    rows, started = [], False
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if cells and (cells[0] + " ").startswith("# "):
            names = (
                [cells[0][2:], *cells[1:]]
                if cells[0] != "#" or reader.dialect.delimiter != " "
                else cells[1:]
            )
            if started or any(map(is_value, names)):
                continue
            cells = names
        started = started or any(map(is_value, cells))
        rows.append((reader.line_num, cells))
    return rows


def _first_data_row(rows: list[Row], width: int) -> int:
    def is_data(cells: list[str]) -> bool:
        spoiled = sum(bool(_SPOILED_NUMBER.fullmatch(cell)) and not is_value(cell) for cell in cells)
        values, words = sum(map(is_value, cells)) + spoiled, sum(map(_is_word, cells)) - spoiled
        return values >= max(words, 1) and (len(cells) == width or words == 0)

    first = next((place for place, (_, cells) in enumerate(rows) if is_data(cells)), None)
    if first is None:
        raise ValueError("no row is mostly numbers")
    # Frames with nothing in them may come first. A row of dashes there is units.
    while (
        first and rows[first - 1][1] and not any(_is_word(cell) or cell == "-" for cell in rows[first - 1][1])
    ):
        first -= 1
    return first


def _header(above: list[list[str]], body: list[Row], width: int) -> list[str] | None:
    filled = sum(any(column) for column in zip(*(cells for _, cells in body[:100]), strict=False))
    names = [cells for cells in above if len(cells) >= width - 1 and sum(map(bool, cells)) >= min(2, filled)]
    if len(names) > 1 and all(map(_UNIT.fullmatch, names[-1])):
        return names[-2]
    if names:
        return names[-1]
    if (
        any(map(any, above))
        and width == 2
        and all(re.fullmatch(r"(-?\d+(,\d+)?)?", ",".join(cells)) for _, cells in body)
    ):
        raise ValueError(
            "it may be one column with decimal commas, or two of whole numbers; name every column in "
            "a header, and use decimal points"
        )
    return None


def _is_numbered_header(body: list[Row]) -> bool:
    """The header 0, 1, 2 that pandas writes for unnamed columns."""
    names = [cell for cell in body[0][1] if cell]
    fractional = any("." in cell for _, cells in body[1:20] for cell in cells)
    return names == [str(number) for number in range(len(names))] and len(names) > 1 and fractional


def header_and_body(text: str) -> tuple[list[str] | None, list[Row]]:
    """The names, if there are any, and rows of as many cells."""
    rows = _rows(text)
    widths = Counter(len(cells) for _, cells in rows if any(map(is_value, cells)))
    if not widths:
        raise ValueError("it holds no numbers")
    ((width, _),) = widths.most_common(1)
    first = _first_data_row(rows, width)
    body = rows[first:]
    while not any(body[-1][1]):
        body.pop()
    if width == 1 and (blank := next((line for line, cells in body if not cells), None)):
        raise ValueError(
            f"line {blank} is blank, which in one column may be a missing frame; write NA there, or delete it"
        )
    body = [(line, cells) for line, cells in body if cells]
    header = _header([cells for _, cells in rows[:first]], body, width)
    if header is None and _is_numbered_header(body):
        header, body = body[0][1], body[1:]
    return _trimmed(header, body, width)


def _trimmed(header: list[str] | None, body: list[Row], width: int) -> tuple[list[str] | None, list[Row]]:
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
