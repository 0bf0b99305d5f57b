"""The result of fitting a program."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from hdm_ppl.inference.posterior import DrawKind, EvidenceKind, Posterior, evidence_kind_of
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

if TYPE_CHECKING:
    from xarray import DataTree

    from hdm_ppl.inference.learning.program import Reading


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted program.

    Attributes:
        system: the system at `params`.
        params: a point estimate for each of the program's sites.
        posteriors: one for each sequence, under `system`.
        history: the objective at each iteration: log evidence, or its bound, plus log prior.
        converged: False if the fit reached its iteration limit or broke down.
        dims: the names of the axes of those sites that are parameters of the system.
        draws: each site by chain and draw, from the methods that give a posterior.
        diagnostics: the figures behind `converged`, such as the largest R-hat.
        sample_stats: `diverging` by chain and draw, from the samplers.
        channels: the names of the first sequence's, which a fit without posteriors needs too.
        reading: the program on its data. It is neither saved nor pickled.
    """

    system: System
    params: dict[str, np.ndarray]
    posteriors: list[Posterior]
    history: Float[np.ndarray, " iterations"]
    converged: bool
    method: str
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    draws: dict[str, np.ndarray] = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    channels: tuple[str, ...] | None = None
    reading: "Reading | None" = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"reading": None}

    @property
    def sequences(self) -> list[Sequence]:
        return [posterior.sequence for posterior in self.posteriors]

    @property
    def draw_kind(self) -> DrawKind:
        return "point estimate" if not self.draws else "variational" if self.method == "svi" else "mcmc"

    @property
    def evidence_kind(self) -> EvidenceKind:
        return evidence_kind_of(self.posteriors)

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, which `load` reads. A failure leaves any earlier file as it was."""
        from hdm_ppl.inference.storage import save  # xarray is slow to import

        save(self, Path(path))

    def to_arviz(self, *, predictive: bool = True, state_names: Any = None, seed: int = 0) -> "DataTree":
        """With `predictive`, it also has the prior, simulated data and each sequence's log likelihood."""
        from hdm_ppl.inference.datatree import fit_tree  # xarray is slow to import

        return fit_tree(self, predictive, state_names, seed)

    def __str__(self) -> str:
        from hdm_ppl.inference.summaries import as_text, site_table, state_table

        return as_text(repr(self), site_table(self), state_table(self.posteriors))

    def _repr_html_(self) -> str:
        from hdm_ppl.inference.summaries import as_html, site_table, state_table

        return as_html(repr(self), site_table(self), state_table(self.posteriors))

    def __repr__(self) -> str:
        return (
            f"Fit(method={self.method!r}, states={self.system.num_states}, sequences={len(self.posteriors)}, "
            f"iterations={len(self.history)}, converged={self.converged}, params={list(self.params)})"
        )
