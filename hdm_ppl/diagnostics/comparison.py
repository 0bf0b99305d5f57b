"""The result of `compare`."""

from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.summaries import as_html, as_text
from hdm_ppl.system.system import System

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# So that the table fits a terminal or a page.
_SHORT = {
    "compile_seconds": "compile",
    "log_evidence": "evidence",
    "evidence_kind": "kind",
    "mean_distance": "mean_dist",
    "calibration_error": "calib_err",
    "ess_per_second": "ess/s",
}
_DECIMALS = dict.fromkeys(
    ["distance", "mean_distance", "calibration_error", "coverage", "accuracy", "brier"], 3
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`table` has a row a method; `posteriors` has its result for each sequence.

    Attributes:
        reference: what the distances are measured from, in words.
        fits: each method's own, where each fitted the program.
    """

    table: pd.DataFrame
    posteriors: dict[str, list[Posterior]]
    system: System | None
    reference: str = "none"
    fits: dict[str, Fit] = field(default_factory=dict)

    def plot(self) -> "Figure":
        """Error against time."""
        from hdm_ppl.diagnostics.plots.scores import plot_comparison

        return plot_comparison(self.table)

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        failures = self.table["error"].dropna().items() if "error" in self.table else ()
        table = self.table.drop(columns="error", errors="ignore").dropna(axis=1, how="all")
        notes = [f"Reference: {self.reference}.", *(f"{name} failed: {error}" for name, error in failures)]
        return table.round(_DECIMALS | {"compile_seconds": 1}).rename(columns=_SHORT).rename_axis(None), notes

    def __repr__(self) -> str:
        table, notes = self._shown()
        return "\n".join([as_text("", table), *notes])

    def _repr_html_(self) -> str:
        table, notes = self._shown()
        return as_html("", table) + "".join(f"<p>{escape(note)}</p>" for note in notes)
