"""The result of smoothing one sequence."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

if TYPE_CHECKING:
    from xarray import DataTree

    from hdm_ppl.inference.method import Method

type DrawKind = Literal["mcmc", "exact", "variational", "point estimate"]
type EvidenceKind = Literal["exact", "lower bound", "approximation", "none"]


def evidence_kind_of(posteriors: "list[Posterior]") -> EvidenceKind:
    """Of the sum of their evidence."""
    kinds = {posterior.evidence_kind for posterior in posteriors}
    return kinds.pop() if len(kinds) == 1 else "approximation"


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """What a method believes about the states s and the latent path x.

    Attributes:
        state_probs: p(s[t] | y).
        path: one best path of states; never one that the chain forbids.
        mean, cov: the moments of x[t], over all states.
        log_evidence: log p(y), with any known states, as `evidence_kind` qualifies it; NaN for "none".
        converged: whether the method passed its own test of convergence.
        history: the bound after each iteration, for the variational methods.
        state_means, state_covs: the moments of x[t] given s[t], from `mixture`.
        diagnostics: the figures behind `converged`, such as R-hat.
        draws: "states" and "latent_path" by chain and draw, from the sampling methods.
        targets, target_cov: the moments of the target at each frame, where targets are random.
        stream_sizes: the number of states of each stream.
    """

    state_probs: Float[np.ndarray, "T K"]
    path: Int[np.ndarray, " T"]
    mean: Float[np.ndarray, "T n"]
    cov: Float[np.ndarray, "T n n"]
    log_evidence: float
    evidence_kind: EvidenceKind
    converged: bool
    method: str
    sequence: Sequence
    system: System
    smoother: "Method"
    history: Float[np.ndarray, " iterations"] = field(default_factory=lambda: np.zeros(0))
    state_means: Float[np.ndarray, "T K n"] | None = None
    state_covs: Float[np.ndarray, "T K n n"] | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)
    draws: dict[str, np.ndarray] = field(default_factory=dict)
    targets: Float[np.ndarray, "T n"] | None = None
    target_cov: Float[np.ndarray, "T n n"] | None = None
    stream_sizes: tuple[int, ...] | None = None

    @property
    def stream_probs(self) -> list[Float[np.ndarray, "T K"]]:
        """Each stream's own `state_probs`."""
        joint = self.state_probs.reshape(len(self.path), *(self.stream_sizes or [-1]))
        axes = set(range(1, joint.ndim))
        return [joint.sum(tuple(axes - {axis})) for axis in sorted(axes)]

    @property
    def stream_paths(self) -> list[Int[np.ndarray, " T"]]:
        return list(np.unravel_index(self.path, self.stream_sizes or self.state_probs.shape[1:]))

    def draw(self, count: int = 400, seed: int = 0) -> dict[str, np.ndarray]:
        """A sampler's `draws`, or `count` independent ones from another method's posterior, as one chain."""
        from hdm_ppl.inference.replicas import draw_posterior

        return self.draws or draw_posterior(self, count, seed)

    def to_arviz(self, *, predictive: bool = True, state_names: Any = None, seed: int = 0) -> "DataTree":
        """With `predictive`, it also has draws from the prior, and data simulated from both."""
        from hdm_ppl.inference.datatree import posterior_tree  # xarray is slow to import

        return posterior_tree(self, predictive, state_names, seed)

    def _repr_html_(self) -> str:
        from hdm_ppl.inference.summaries import as_html, state_table

        return as_html(repr(self), state_table([self]))

    def __repr__(self) -> str:
        frames, states = self.state_probs.shape
        evidence = (
            "none" if self.evidence_kind == "none" else f"{self.log_evidence:.6g} ({self.evidence_kind})"
        )
        return (
            f"Posterior(method={self.method!r}, frames={frames}, states={states}, "
            f"log_evidence={evidence}, converged={self.converged})"
        )
