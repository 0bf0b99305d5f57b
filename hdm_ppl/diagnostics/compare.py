"""`compare`: several inference methods on one problem, in one table."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from hdm_ppl.diagnostics.comparison import Comparison
from hdm_ppl.diagnostics.reference import Beside, opening, sites_beside
from hdm_ppl.diagnostics.scores import as_truth, calibration_error, state_scores
from hdm_ppl.diagnostics.timing import timed
from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.exact import Exact
from hdm_ppl.inference.gibbs import Gibbs
from hdm_ppl.inference.learning.fit import FIT_METHODS, fit
from hdm_ppl.inference.learning.gibbs import GibbsFit
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.vem import VEM, FitMethod
from hdm_ppl.inference.options import Options, resolve
from hdm_ppl.inference.posterior import Posterior, evidence_kind_of
from hdm_ppl.inference.smooth import METHODS, smooth_all
from hdm_ppl.inference.task import Task
from hdm_ppl.system.observe import Program
from hdm_ppl.system.sequence import Data, Sequence, as_sequences
from hdm_ppl.system.system import System

SMOOTHERS = "auto", "kim", "structured", "mixture", "gibbs", "svi", "nuts"
FITTERS = "auto", "vem", "mixture", "gibbs", "svi", "nuts"

_COLUMNS = ["seconds", "compile_seconds", "log_evidence", "evidence_kind", "converged", "distance"]
_COLUMNS += ["mean_distance", "coverage", "calibration_error", "ess_per_second"]
_REFERENCE_FRAMES, _REFERENCE_SECONDS = 4096, 120.0

type Outcome = Fit | list[Posterior]


def _only_fits(method: Any) -> bool:
    names = {kind.name for kind in FIT_METHODS} - {kind.name for kind in METHODS}
    return isinstance(method, FitMethod) or (isinstance(method, str) and method in names)


def _resolved(method: Any, fit_each: bool) -> tuple[str, Options]:
    """To fit by a smoother is to make it EM's E step."""
    fits = _only_fits(method) or (fit_each and method in [kind.name for kind in FIT_METHODS])
    chosen: Any = resolve(method, FIT_METHODS) if fits else resolve(method, METHODS)
    return chosen.name, VEM(chosen) if fit_each and not fits else chosen


def _by_label(methods: list[Any], fit_each: bool) -> dict[str, Any]:
    if not methods:
        raise ValueError("methods is empty")
    chosen = dict.fromkeys(_resolved(method, fit_each) for method in methods)
    names = [name for name, _ in chosen]
    return {name if names.count(name) == 1 else repr(method): method for name, method in chosen}


def _posteriors(outcome: Outcome) -> list[Posterior]:
    return outcome.posteriors if isinstance(outcome, Fit) else outcome


def _own_figures(outcome: Outcome, seconds: float) -> dict[str, Any]:
    posteriors = _posteriors(outcome)
    judged: list[Any] = [outcome] if isinstance(outcome, Fit) else posteriors
    return {
        "log_evidence": sum(posterior.log_evidence for posterior in posteriors),
        "evidence_kind": evidence_kind_of(posteriors),
        "converged": all(one.converged for one in judged),
        "ess_per_second": np.min([one.diagnostics.get("ess", np.nan) for one in judged]) / seconds,
    }


def _distances(outcome: Outcome, reference: Outcome) -> dict[str, float]:
    """For fits, the means and intervals are those of the sites."""
    beside = Beside.of(_posteriors(outcome), _posteriors(reference))
    found = {"distance": beside.distance(), "calibration_error": calibration_error(*beside.confidence())}
    if not (isinstance(outcome, Fit) and isinstance(reference, Fit)):
        return found | beside.of_latent()
    if not reference.draws:
        return found
    draws = outcome.draws or {name: value[None, None] for name, value in outcome.params.items()}
    return (
        found
        | sites_beside(draws, reference.draws).of_latent()
        | ({} if outcome.draws else {"coverage": np.nan})
    )


def _trusted(system: System | None, sequences: list[Sequence]) -> Options:
    if system is None:
        return GibbsFit(chains=6)  # so that its draws are not the row's
    exact = system.is_linear and all(Auto().choose(Task(system, one)) == Exact() for one in sequences)
    return Exact() if exact else Gibbs(chains=4)


def _reference(
    run: Callable[[], Outcome], name: str, budget: float | None, outcomes: dict[str, Outcome]
) -> tuple[Outcome | None, str]:
    try:
        found = timed(run, max(budget or 0, _REFERENCE_SECONDS), repeat=False)[0]
    except (ValueError, FloatingPointError, TimeoutError) as error:
        if "nuts" not in outcomes:
            return None, f"none, as {name} failed: {error}"
        found, name = outcomes["nuts"], "the row nuts"
    return found, name + ", which did not converge" * (not _own_figures(found, 1)["converged"])


def compare(
    system_or_model: System | Program,
    y: Data,
    methods: Iterable[Any] | None = None,
    states: Any = None,
    *,
    fit_each: bool = False,
    budget: float | None = None,
    reference: Any = "auto",
    seed: int = 0,
    progress: bool = False,
) -> Comparison:
    """Run each method on `y`, and tabulate time, evidence, convergence, distance and calibration.

    Args:
        system_or_model: a `System`, or a program, which is fitted once for all the methods.
        y: as for `smooth`.
        methods: names or objects. One that fails gets a row with the reason in the column `error`.
        states: the true states, an array for each sequence. Names, and any labels for a program,
            are first matched to the system's states one to one.
        fit_each: let each method fit the program itself. A method that only fits implies this.
        budget: the seconds that each method may run, apart from compiling.
        reference: the method to measure distances from: by default `exact` or `gibbs`. None skips it.
        seed: for the fit and the methods that sample.
        progress: show progress bars.
    """
    if methods is None:
        methods = FITTERS if fit_each else SMOOTHERS
    listed = [methods] if isinstance(methods, str | Options) else list(methods)
    fit_each = fit_each or any(map(_only_fits, listed))
    chosen, sequences = _by_label(listed, fit_each), as_sequences(y)
    trusted = None if reference in (None, "auto") else _resolved(reference, fit_each)[1]
    if budget is not None and not budget > 0:
        raise ValueError(f"budget is {budget!r}; it must be a positive number of seconds")
    truth, match = (None, False) if states is None else as_truth(states, [len(one) for one in sequences])
    subject: Any = system_or_model
    system = subject if isinstance(subject, System) else None
    if system is not None:
        if fit_each:
            raise ValueError("a System has nothing to fit; compare smoothers, or give a program")
        for sequence in sequences:
            system.check(sequence)
    elif not fit_each:
        fitted = fit(subject, y, seed=seed, progress=progress)
        system, sequences = fitted.system, fitted.sequences

    def run(method: Any, sequences: list[Sequence], seed: int) -> Outcome:
        return (
            fit(subject, y, method, seed) if system is None else smooth_all(system, sequences, method, seed)
        )

    rows: dict[str, dict[str, Any]] = {}
    outcomes: dict[str, Outcome] = {}
    for label, method in (bar := tqdm(chosen.items(), desc="comparing", unit="method", disable=not progress)):
        bar.set_postfix_str(label)
        try:
            outcomes[label], seconds, compiling = timed(
                partial(run, method, sequences, seed), budget, not fit_each
            )
        except Exception as error:  # whatever befalls one method, the others still count
            rows[label] = {"converged": False, "error": str(error) or type(error).__name__}
        else:
            rows[label] = {
                "seconds": seconds,
                "compile_seconds": compiling,
                **_own_figures(outcomes[label], seconds),
            }
    basis, name = None, "none"
    if reference is not None and outcomes:
        some = opening(sequences, _REFERENCE_FRAMES)
        trusted = trusted or _trusted(system, some)
        # Fits of one seed start alike, and so number their states alike.
        basis, name = _reference(
            partial(run, trusted, some, seed + (not fit_each)), trusted.name, budget, outcomes
        )
    for label, outcome in outcomes.items():
        if basis is not None:
            rows[label] |= _distances(outcome, basis)
        if truth is not None:
            rows[label] |= state_scores(_posteriors(outcome), truth, match or system is not subject)
    columns = _COLUMNS + ["accuracy", "brier"] * (truth is not None) + ["error"] * (len(outcomes) < len(rows))
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="method"), columns)
    fits = {label: one for label, one in outcomes.items() if isinstance(one, Fit)}
    return Comparison(table, {label: _posteriors(one) for label, one in outcomes.items()}, system, name, fits)
