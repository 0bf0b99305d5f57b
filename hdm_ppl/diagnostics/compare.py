"""`compare`: several inference methods on one problem, in one table."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from hdm_ppl.diagnostics.scores import as_truth, state_scores
from hdm_ppl.diagnostics.timing import timed
from hdm_ppl.inference.learning.fit import fit
from hdm_ppl.inference.method import Method
from hdm_ppl.inference.options import resolve
from hdm_ppl.inference.posterior import Posterior, evidence_kind_of
from hdm_ppl.inference.smooth import METHODS, smooth_all
from hdm_ppl.system.observe import Program
from hdm_ppl.system.sequence import Data, as_sequences
from hdm_ppl.system.system import System

DEFAULT_METHODS = "auto", "kim", "structured", "mixture", "gibbs", "svi", "nuts"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`table` has a row a method; `posteriors` has its result for each sequence."""

    table: pd.DataFrame
    posteriors: dict[str, list[Posterior]]
    system: System

    def __repr__(self) -> str:
        formats = {"seconds": "{:.4f}", "compile_seconds": "{:.1f}", "log_evidence": "{:.1f}"}
        return self.table.to_string(
            formatters={name: form.format for name, form in formats.items()},
            float_format="{:.3f}".format,
            na_rep="-",
        )

    def _repr_html_(self) -> str:
        return self.table.to_html()


def _by_label(methods: Iterable[str | Method]) -> dict[str, Method]:
    chosen = [
        resolve(method, METHODS) for method in ([methods] if isinstance(methods, str | Method) else methods)
    ]
    if not chosen:
        raise ValueError("methods is empty")
    names = [method.name for method in set(chosen)]
    return {method.name if names.count(method.name) == 1 else repr(method): method for method in chosen}


def _evidence(posteriors: list[Posterior]) -> dict[str, Any]:
    return {
        "log_evidence": sum(posterior.log_evidence for posterior in posteriors),
        "evidence_kind": evidence_kind_of(posteriors),
        "converged": all(posterior.converged for posterior in posteriors),
    }


def compare(
    system_or_model: System | Program,
    y: Data,
    methods: Iterable[str | Method] = DEFAULT_METHODS,
    states: Any = None,
    *,
    seed: int = 0,
    progress: bool = False,
) -> Comparison:
    """Smooth `y` by each method, and tabulate time, evidence, convergence and accuracy.

    Args:
        system_or_model: a `System`, or a program, which is fitted once for all the methods.
        y: as for `smooth`.
        methods: names or objects, as for `smooth`. One that cannot do the problem gets a row
            with the reason in the column `error`.
        states: the true states, an array for each sequence. Names, and any labels for a program,
            are first matched to the system's states one to one.
        seed: for the fit and the methods that sample.
        progress: show progress bars.
    """
    chosen, sequences = _by_label(methods), as_sequences(y)
    truth, match = (
        (None, False) if states is None else as_truth(states, [len(sequence) for sequence in sequences])
    )
    if isinstance(system_or_model, System):
        system = system_or_model
        for sequence in sequences:
            system.check(sequence)
    else:
        fitted = fit(system_or_model, y, seed=seed, progress=progress)
        system, sequences, match = (
            fitted.system,
            [posterior.sequence for posterior in fitted.posteriors],
            True,
        )
    rows: dict[str, dict[str, Any]] = {}
    results = {}
    for label, method in (bar := tqdm(chosen.items(), desc="comparing", unit="method", disable=not progress)):
        bar.set_postfix_str(label)
        try:
            results[label], seconds, compiling = timed(partial(smooth_all, system, sequences, method, seed))
        except (ValueError, FloatingPointError) as error:
            rows[label] = {"converged": False, "error": str(error)}
            continue
        rows[label] = {"seconds": seconds, "compile_seconds": compiling, **_evidence(results[label])}
        if truth is not None:
            rows[label] |= state_scores(results[label], truth, match)
    columns = ["seconds", "compile_seconds", "log_evidence", "evidence_kind", "converged"]
    columns += ["accuracy", "brier"] * (truth is not None) + ["error"] * (len(results) < len(rows))
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="method"), columns)
    return Comparison(table, results, system)
