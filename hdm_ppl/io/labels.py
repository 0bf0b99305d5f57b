"""Time-aligned labels: TextGrid, xlabel, HTK, TIMIT and CSV."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from hdm_ppl.io.columns import find_columns, format_table
from hdm_ppl.io.files import reading, write_text
from hdm_ppl.io.intervals import Interval, Tiers, as_tier, without_gaps
from hdm_ppl.io.praat import format_textgrid, parse_textgrid
from hdm_ppl.io.table_layout import NUMBER

# In the order in which a recording's label file is looked for.
FORMATS = {".textgrid": "textgrid", ".phn": "timit", ".lab": "xlabel", ".csv": "csv", ".wrd": "timit"}
MOST_BYTES = 2**28

type Entries = Iterable[tuple[float, float, str]]

_ONLY_TIER = "phones"
_PHONE_TIER = re.compile(r".*\bphon(e|eme)?s?|segments?|mau", re.IGNORECASE)
_HTK_TICKS = 10**7  # in a second
_HTK_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"(\s.*)?')
_CSV_NAMES = {
    "start": ("begin", "onset", "tmin", "xmin", "start time", "start_time", "begin time"),
    "end": ("stop", "offset", "tmax", "xmax", "end time", "end_time"),
    "label": ("phone", "phoneme", "text"),
    "tier": (),
}


def _time(cell: str, line: int) -> float:
    if not NUMBER.fullmatch(cell):
        raise ValueError(f"line {line} has {cell!r} where a time should be")
    return float(cell.replace(",", "."))


def _fields(lines: list[str], first: int = 0) -> list[tuple[int, str, str, str]]:
    """Each line's number, its first two words, and the rest."""
    words = ((number, [*line.strip().split(None, 2), "", ""]) for number, line in enumerate(lines, 1))
    return [(number, *found[:3]) for number, found in words if found[0] and number > first]  # type: ignore[misc]


def _parse_xlabel(lines: list[str], header: int) -> Entries:
    """Each line is an end time, a colour and a label, which may have further fields."""
    separator = re.search(r"(?m)^separator (\S)", "\n".join(lines[:header]))
    start = 0.0
    for line, end, colour, rest in _fields(lines, header):
        if not colour.lstrip("-").isdigit():
            raise ValueError(f"line {line} needs an end time, a colour number and a label")
        yield start, (start := _time(end, line)), rest.split(separator[1])[0].strip() if separator else rest


def _htk_label(rest: str) -> str:
    """Scores and higher levels may follow it."""
    if quoted := _HTK_QUOTED.fullmatch(rest):
        return re.sub(r"\\(.)", r"\1", quoted[1])
    return rest.split()[0] if rest else ""


def _parse_lines(lines: list[str], ticks: float | None) -> Entries:
    """Each line is a start, an end and a label. Without `ticks`, integers are HTK's, others seconds."""
    rows = [row for row in _fields(lines) if row[1] != "."]
    if rows and rows[0][1] == "#!MLF!#":
        raise ValueError("it is an HTK master label file; split it into one label file for each recording")
    times = [(_time(start, line), _time(end, line)) for line, start, end, _ in rows]
    is_htk = ticks is None and all((start + end).isdigit() for _, start, end, _ in rows)
    if is_htk and times and max(map(max, times)) < 0.02 * _HTK_TICKS:
        raise ValueError(
            "its times are too small for HTK's units of 100 ns; write seconds with a decimal point, "
            "or name it .phn if they are samples"
        )
    ticks = ticks or (_HTK_TICKS if is_htk else 1)
    return [
        (start / ticks, end / ticks, _htk_label(row[3]) if is_htk else row[3])
        for (start, end), row in zip(times, rows, strict=True)
    ]


def _parse_durations(text: str) -> Entries:
    """Without a column of starts, each label follows the one before."""
    table = find_columns(text, _CSV_NAMES | {"duration": ("dur",)}, ("label", "duration"))
    durations = table.numbers("duration")
    starts = table.numbers("start") if "start" in table.places else durations.cumsum() - durations
    return zip(starts.round(9), (starts + durations).round(9), table.texts("label"), strict=True)


def _parse_csv(text: str) -> dict[str, Entries]:
    try:
        table = find_columns(text, _CSV_NAMES, ("start", "end", "label"))
    except ValueError:
        if not re.search(r"(?i)\bdur", text):
            raise
        return {_ONLY_TIER: _parse_durations(text)}
    names = table.texts("tier") if "tier" in table.places else [_ONLY_TIER] * len(table.body)
    tiers: dict = {} if names else {_ONLY_TIER: []}
    for name, *entry in zip(
        names, table.numbers("start"), table.numbers("end"), table.texts("label"), strict=True
    ):
        tiers.setdefault(name, []).append(entry)
    return tiers


def _parse(data: bytes, kind: str | None, rate: float) -> Mapping[str, Entries]:
    if kind == "textgrid":
        return parse_textgrid(data)
    text = data.decode("utf-8-sig")
    if kind == "csv":
        return _parse_csv(text)
    lines = re.split(r"\r\n|\r|\n", text)
    header = next((number for number, line in enumerate(lines, 1) if line.strip() == "#"), 0)
    if header:
        return {_ONLY_TIER: _parse_xlabel(lines, header)}
    return {_ONLY_TIER: _parse_lines(lines, rate if kind == "timit" else None)}


def read_tiers(path: str | Path, rate: float = 16000) -> Tiers:
    """Every tier by name. A format without tiers gives one, "phones". TIMIT counts samples at `rate`."""
    with reading(path, MOST_BYTES) as data:
        tiers = _parse(data, FORMATS.get(Path(path).suffix.lower()), rate)
        return {name: as_tier(entries) for name, entries in tiers.items()}


def read_labels(path: str | Path, tier: str | None = None, rate: float = 16000) -> list[Interval]:
    """One tier: the one named, or else the only one, or the one whose name says phones."""
    tiers = read_tiers(path, rate)
    if tier is None:
        names = [name for name in tiers if len(tiers) == 1 or _PHONE_TIER.fullmatch(name)]
    else:
        names = [name for name in tiers if name == tier]
    if len(names) != 1:
        problem = (
            "it is not clear which tier holds the phones" if tier is None else f"it has no tier {tier!r}"
        )
        raise ValueError(f"{path}: {problem}; choose the tier from {', '.join(map(repr, tiers))}")
    return tiers[names[0]]


def _format_csv(tiers: Tiers) -> str:
    width = 3 + (len(tiers) > 1)
    rows = ((*one, name)[:width] for name, tier in tiers.items() for one in tier)
    return format_table(list(_CSV_NAMES)[:width], rows)


def _format_lines(tier: list[Interval], kind: str, rate: float) -> str:
    for one in tier:
        if one.start < 0 or re.search(r"[\r\n]", one.label):
            raise ValueError(f"{kind} cannot hold a negative time or a line break, as {one} has")
    if kind == "xlabel":
        return "#\n" + "".join(f"{one.end:.7f} 125 {one.label}\n" for one in without_gaps(tier, 0, 0))

    def word(label: str) -> str:
        is_plain = kind == "timit" or re.fullmatch(r"[^\s\"'\\]+", label)
        return label if is_plain else '"' + re.sub(r'(["\\])', r"\\\1", label) + '"'

    ticks = rate if kind == "timit" else _HTK_TICKS
    return "".join(f"{round(one.start * ticks)} {round(one.end * ticks)} {word(one.label)}\n" for one in tier)


def write_labels(
    path: str | Path, labels: Entries | Mapping[str, Entries], format: str | None = None, rate: float = 16000
) -> None:
    """Write one tier, or in a TextGrid or CSV several by name.

    Args:
        format: "textgrid", "xlabel", "htk", "timit" or "csv". Default: by the suffix; .lab is xlabel.
        rate: of TIMIT's samples.
    """
    named = labels if isinstance(labels, Mapping) else {_ONLY_TIER: labels}
    tiers = {name: as_tier(entries) for name, entries in named.items()}
    match kind := (format or FORMATS.get(Path(path).suffix.lower(), "")).lower():
        case "textgrid":
            text = format_textgrid(tiers)
        case "csv":
            text = _format_csv(tiers)
        case "xlabel" | "htk" | "timit":
            if len(tiers) != 1:
                raise ValueError(f"{kind} holds one tier, not {len(tiers)}; write a TextGrid or CSV")
            text = _format_lines(next(iter(tiers.values())), kind, rate)
        case _:
            raise ValueError(
                f"cannot tell how to write {path}; the format is textgrid, xlabel, htk, timit or csv"
            )
    write_text(path, text)
