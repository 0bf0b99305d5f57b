"""The result of fitting a program."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from hdm_ppl.inference.posterior import Posterior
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
    """

    system: System
    params: dict[str, np.ndarray]
    posteriors: list[Posterior]
    history: Float[np.ndarray, " iterations"]
    converged: bool
    method: str
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def to_arviz(self) -> "DataTree":
        from hdm_ppl.inference.datatree import as_datatree  # xarray is slow to import

        draws = {name: value[None, None] for name, value in self.params.items()}
        return as_datatree(self.posteriors, draws, self.dims, method=self.method, converged=self.converged)

    def __repr__(self) -> str:
        return (
            f"Fit(method={self.method!r}, states={self.system.num_states}, sequences={len(self.posteriors)}, "
            f"iterations={len(self.history)}, converged={self.converged}, params={list(self.params)})"
        )
