"""Scores of formant tracks against reference measurements."""

from collections.abc import Iterable
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

from hdm_ppl.io.formants import RESONANCES, FormantTable, read_formants
from hdm_ppl.speech.tracks import Tracks

type Table = Tracks | FormantTable | pd.DataFrame | str | Path

_REACH = NormalDist().inv_cdf(0.95)
_OVERRUN = 0.03  # seconds by which a reference on another grid may pass the ends of a track


def _as_table(table: Table) -> FormantTable:
    if isinstance(table, str | Path):
        return read_formants(table)
    if isinstance(table, FormantTable):
        return table
    frame = table.to_frame() if isinstance(table, Tracks) else table
    if "time" not in frame or "F1" not in frame:
        raise ValueError("a table of formants needs the columns time and F1")
    names = [name for name in frame if str(name).removesuffix("_sd") in RESONANCES]
    files = frame["file"].to_numpy() if "file" in frame else None
    return FormantTable(
        frame["time"].to_numpy(float), {name: frame[name].to_numpy(float) for name in names}, files
    )


def errors(tracks: Table, reference: Table) -> pd.DataFrame:
    """A row for each reference value: the formant, the track's error there, and its deviation."""
    found, truth = _as_table(tracks), _as_table(reference)
    if truth.files is not None and len(set(truth.files)) > 1:
        raise ValueError("the reference covers several files; give the rows of one")
    if not len(found.times) or (np.diff(found.times) <= 0).any():
        raise ValueError("the times of the tracks must rise")
    measured = ~np.isnan(np.stack(list(truth.columns.values()))).all(0)
    outside = truth.times[
        measured & (np.abs(truth.times.clip(found.times[0], found.times[-1]) - truth.times) > _OVERRUN)
    ]
    if len(outside):
        raise ValueError(
            f"the reference has the time {outside[0]:g} s, but the tracks run from {found.times[0]:g} "
            f"to {found.times[-1]:g} s"
        )
    parts = []
    for name in RESONANCES:
        if name in found.columns and name in truth.columns:
            known = ~np.isnan(truth.columns[name])
            value, sd = (
                np.interp(truth.times[known], found.times, found.columns.get(column, np.nan * found.times))
                for column in (name, f"{name}_sd")
            )
            parts.append(
                np.column_stack(
                    [0 * truth.times[known] + RESONANCES.index(name), value - truth.columns[name][known], sd]
                )
            )
    return pd.DataFrame(np.vstack(parts), columns=["formant", "error", "sd"])


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    error, covered = rows["error"], (rows["error"].abs() <= _REACH * rows["sd"])[rows["sd"].notna()]
    return {
        "values": error.count(),
        "missed": error.isna().sum(),
        "mean_absolute_error": error.abs().mean(),
        "rms_error": (error**2).mean() ** 0.5,
        "bias": error.mean(),
        "coverage_90": covered.mean(),
    }


def summarize(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat(parts)
    if rows.empty:
        raise ValueError("the reference holds no values to score against")
    groups = {RESONANCES[int(number)]: group for number, group in rows.groupby("formant")}
    groups["F1-F3"] = rows[rows["formant"] < 3]
    return pd.DataFrame.from_dict(
        {name: _scores(group) for name, group in groups.items()}, "index"
    ).rename_axis("formant")


def evaluate(tracks: Table | list[Table], reference: Table | list[Table]) -> pd.DataFrame:
    """Errors in Hz at the reference's times, and the share of its values inside the 90% intervals.

    Each side is `Tracks`, a data frame, a CSV or .fb file, or a list of those. `missed` counts the
    reference values where the tracks are undefined.
    """
    ours, theirs = (side if isinstance(side, list) else [side] for side in (tracks, reference))
    if len(ours) != len(theirs) or not ours:
        raise ValueError(
            f"there are {len(ours)} tracks and {len(theirs)} references; each needs one of the other"
        )
    return summarize(map(errors, ours, theirs))
