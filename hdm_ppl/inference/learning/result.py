"""The result of fitting a program."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from hdm_ppl.inference.posterior import EvidenceKind, Posterior, evidence_kind_of
from hdm_ppl.system.system import System

if TYPE_CHECKING:
    from xarray import DataTree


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

    @property
    def evidence_kind(self) -> EvidenceKind:
        return evidence_kind_of(self.posteriors)

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, which `load` reads. A failure leaves any earlier file as it was."""
        from hdm_ppl.inference.storage import save  # xarray is slow to import

        save(self, Path(path))

    def to_arviz(self) -> "DataTree":
        from hdm_ppl.inference.datatree import as_datatree  # xarray is slow to import

        draws = self.draws or {name: value[None, None] for name, value in self.params.items()}
        return as_datatree(self.posteriors, draws, self.dims, method=self.method, converged=self.converged)

    def __repr__(self) -> str:
        return (
            f"Fit(method={self.method!r}, states={self.system.num_states}, sequences={len(self.posteriors)}, "
            f"iterations={len(self.history)}, converged={self.converged}, params={list(self.params)})"
        )
