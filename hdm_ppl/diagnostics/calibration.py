"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018).

If a method's posteriors are right, a site drawn from its prior has a uniform rank among them.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from scipy.stats import chi2
from tqdm import tqdm

from hdm_ppl.inference.datatree import systems_of
from hdm_ppl.inference.learning.draws import align, require_priors
from hdm_ppl.inference.learning.fit import FIT_METHODS, check_supported, refit
from hdm_ppl.inference.learning.gibbs import GibbsFit
from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.inference.learning.vem import VEM, FitMethod
from hdm_ppl.inference.one_step import log_likelihoods
from hdm_ppl.inference.options import resolve
from hdm_ppl.inference.replicas import frames_given, keys_of, prior_paths
from hdm_ppl.inference.summaries import as_html, as_text
from hdm_ppl.system.checks import check_count
from hdm_ppl.system.observe import Program
from hdm_ppl.system.sequence import Data

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FALSE_ALARMS = 0.01
_LIKELIHOOD_DRAWS = 40
_SHORT_GIBBS = GibbsFit(draws=200, warmup=50, chains=2)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """`ranks` has a row a run, and for each entry of each site the share of draws below the truth."""

    ranks: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """Neyman's smooth test. `bias` and `excess_spread` are standard normal under uniform ranks."""
        centred, root = 2 * self.ranks - 1, len(self.ranks) ** 0.5
        bias, spread = -(3**0.5) * centred.mean() * root, 5**0.5 * (1 - 3 * centred**2).mean() / 2 * root
        p = chi2.sf(bias**2 + spread**2, 2)
        faults = np.where(
            bias.abs() > spread.abs(),
            np.where(bias > 0, "too high", "too low"),
            np.where(spread > 0, "too wide", "too narrow"),
        )
        verdict = np.where(p < _FALSE_ALARMS / len(p), faults, "fine")
        return pd.DataFrame({"bias": bias, "excess_spread": spread, "p": p, "verdict": verdict})

    @property
    def passed(self) -> bool:
        return bool((self.table["verdict"] == "fine").all())

    def plot(self) -> "Figure":
        from hdm_ppl.diagnostics.plots.scores import plot_ranks

        return plot_ranks(self.ranks[self.table["p"].sort_values().index])

    def _title(self) -> str:
        return f"{'No sign of miscalibration' if self.passed else 'Miscalibrated'} in {len(self.ranks)} runs."

    def __repr__(self) -> str:
        return as_text(self._title(), self.table.sort_values("p"))

    def _repr_html_(self) -> str:
        return as_html(self._title(), self.table.sort_values("p"))


def _one_run(reading: Reading, source: Reading, method: FitMethod, seed: int) -> dict[str, float]:
    rng, keys = np.random.default_rng(seed), keys_of(seed, 3, 1 + len(reading.sequences))
    truth = source.at(source.compile(Reading.draw_prior)(source.evaluate(source.start).values, keys[0]))
    sequences, paths = [], []
    for one, key in zip(reading.sequences, keys[1:], strict=True):
        like = one.unchecked(y=np.zeros_like(one.y)) if one.is_blank else one
        hidden = prior_paths([truth.system], like, [key])
        sequences.append(one.unchecked(y=frames_given([truth.system], like, **hidden, keys=[key])[0]))
        paths.append(hidden["states"][0])
    fit = refit(reading.on(sequences), method, seed)
    values = {name: truth.values[name][None, None] for name in reading.sites}
    if not fit.system.has_streams:  # the fit numbers the states in its own way
        probs = np.concatenate([one.state_probs for one in fit.posteriors])
        values = align(
            reading, values, fit.dims, (probs.T @ np.eye(probs.shape[1])[np.concatenate(paths)])[None, None]
        )
    totals = log_likelihoods(
        [truth.system, *systems_of(reading, fit.draws, _LIKELIHOOD_DRAWS)[0]], sequences
    ).sum(1)
    pairs = {"log_likelihood": (totals[1:], totals[0])}
    for name in sorted(reading.sampled):
        for place in np.ndindex(values[name].shape[2:]):
            pairs[name + str(list(place)) * bool(place)] = (
                fit.draws[name][:, :, *place],
                values[name][0, 0, *place],
            )
    return {
        name: ((draws < true).sum() + rng.random() * (1 + (draws == true).sum())) / (draws.size + 1)
        for name, (draws, true) in pairs.items()
    }


def calibrate(
    model: Program,
    like: Data,
    method: str | FitMethod = _SHORT_GIBBS,
    runs: int = 100,
    seed: int = 0,
    *,
    truth: Program | None = None,
    progress: bool = False,
) -> Calibration:
    """Draw sites from the prior, simulate data, fit them, and rank the true values among the draws.

    Args:
        like: data, or blank sequences, whose lengths, gaps, inputs and known states the simulations take.
        method: one that gives draws; by default a short run of `gibbs`.
        truth: a program with the same sites to simulate from instead, to see what a wrong model costs.
    """
    check_count("runs", runs)
    chosen: Any = resolve(method, FIT_METHODS)
    if isinstance(chosen, VEM) or not getattr(chosen, "sample", True):
        raise ValueError(f"{chosen.name} gives a point estimate, which has no ranks; use gibbs, svi or nuts")
    with jax.enable_x64(True):
        reading = Reading(model, like)
        require_priors(reading, "calibrate")
        check_supported(reading.first_system(), reading.sequences, chosen)
        if (source := reading if truth is None else Reading(truth, like)).sites != reading.sites:
            raise ValueError(
                f"truth has the sites {sorted(source.sites)}, but the model {sorted(reading.sites)}"
            )
        seeds = tqdm(
            np.random.default_rng(seed).integers(2**31, size=runs),
            "calibrating",
            unit="run",
            disable=not progress,
        )
        return Calibration(pd.DataFrame([_one_run(reading, source, chosen, int(one)) for one in seeds]))
