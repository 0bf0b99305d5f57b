"""Results as small tables, for a terminal or a notebook."""

from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Int

from hdm_ppl.inference.posterior import Posterior

if TYPE_CHECKING:
    from hdm_ppl.inference.learning.result import Fit

_MOST_ROWS, _MOST_VALUES = 40, 6


def stays(path: Int[np.ndarray, " T"]) -> tuple[Int[np.ndarray, " stays"], Int[np.ndarray, " stays"]]:
    """The state and the length of each."""
    firsts = np.flatnonzero(np.diff(path, prepend=-1))
    return path[firsts], np.diff(firsts, append=len(path))


def state_table(posteriors: list[Posterior]) -> pd.DataFrame:
    if not posteriors:
        return pd.DataFrame()
    system = posteriors[0].system
    path, sure = (
        np.concatenate(each)
        for each in zip(
            *((one.path, one.state_probs[np.arange(len(one.path)), one.path]) for one in posteriors),
            strict=True,
        )
    )
    frames = np.bincount(path, minlength=system.num_states)
    visits = sum(np.bincount(stays(one.path)[0], minlength=system.num_states) for one in posteriors)
    some = np.where(frames, frames, np.nan)
    columns = {
        "frames": frames,
        "stays": visits,
        "mean_stay": some / np.maximum(visits, 1),
        "mean_probability": np.bincount(path, sure, system.num_states) / some,
    }
    return pd.DataFrame(columns, pd.Index(system.state_names or range(system.num_states), name="state"))


def _listed(values: np.ndarray) -> str:
    shown = " ".join(f"{value:.4g}" for value in values.ravel()[:_MOST_VALUES])
    return shown + " ..." * (values.size > _MOST_VALUES)


def site_table(fit: "Fit") -> pd.DataFrame:
    rows = {
        name: {"shape": "x".join(map(str, np.shape(value))), "estimate": _listed(np.asarray(value))}
        | ({"sd": _listed(fit.draws[name].std((0, 1)))} if name in fit.draws else {})
        for name, value in fit.params.items()
    }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("site")


def _number(value: float) -> str:
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.3g}"


def as_text(title: str, *tables: pd.DataFrame) -> str:
    shown = (
        table.to_string(max_rows=_MOST_ROWS, float_format=_number, na_rep="-")
        for table in tables
        if len(table)
    )
    return "\n\n".join(filter(None, [title, *shown]))


def as_html(title: str, *tables: pd.DataFrame) -> str:
    shown = (
        table.to_html(max_rows=_MOST_ROWS, float_format=_number, na_rep="-", border=0)
        for table in tables
        if len(table)
    )
    return f"<p>{escape(title)}</p>" * bool(title) + "".join(shown)
