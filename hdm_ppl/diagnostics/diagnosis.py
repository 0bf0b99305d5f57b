"""`diagnose`: plain findings about a result, each with what to do."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import jax
from tqdm import tqdm

from hdm_ppl.diagnostics.checks import confidence, dynamics, fitting, identification, states
from hdm_ppl.diagnostics.checks.subject import CannotCheck, Findings, Subject
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.posterior import Posterior

CHECKS: dict[str, Callable[[Subject], Findings]] = {
    "convergence": fitting.convergence,
    "restarts": fitting.restarts,
    "empty_states": states.empty_states,
    "duplicate_states": states.duplicate_states,
    "stability": dynamics.stability,
    "identification": identification.identification,
    "innovations": dynamics.innovations,
    "dwell": states.dwell,
    "confidence": confidence.confidence,
}
_WIDTH = 100

type Result = Fit | Posterior | list[Posterior]


class Finding(NamedTuple):
    check: str
    message: str
    advice: str


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """It iterates over its findings. `skipped` says why each of those checks could not be made."""

    findings: list[Finding]
    passed: list[str]
    skipped: dict[str, str]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def _rest(self) -> list[str]:
        lines = [f"Passed: {', '.join(self.passed)}."] * bool(self.passed)
        return lines + [f"Not checked, {check}: {reason}." for check, reason in self.skipped.items()]

    def _title(self) -> str:
        return f"{len(self) or 'No'} finding{'s' * (len(self) != 1)}."

    def __repr__(self) -> str:
        def wrap(text: str, indent: str = "") -> str:
            return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent="  ")

        found = [
            wrap(f"{one.check}: {one.message}") + "\n" + wrap(f"To do: {one.advice}", "  ") for one in self
        ]
        return "\n\n".join([self._title(), *found, "\n".join(map(wrap, self._rest()))]).rstrip()

    def _repr_html_(self) -> str:
        items = "".join(
            f"<li><b>{one.check}.</b> {escape(one.message)}<br><i>To do:</i> {escape(one.advice)}</li>"
            for one in self
        )
        return f"<p><b>{self._title()}</b></p><ul>{items}</ul><p>{'<br>'.join(map(escape, self._rest()))}</p>"


def posteriors_of(result: Result) -> list[Posterior]:
    posteriors = (
        result.posteriors if isinstance(result, Fit) else result if isinstance(result, list) else [result]
    )
    if not all(isinstance(one, Posterior) for one in posteriors):
        raise TypeError(f"this takes a Fit, a Posterior or a list of those, not a {type(result).__name__}")
    if not posteriors:
        raise ValueError(
            "the fit holds no data, as it is unfinished or of a Corpus; smooth some sequences with its system"
        )
    return posteriors


def diagnose(
    result: Result, checks: Iterable[str] | None = None, seed: int = 0, *, progress: bool = False
) -> Diagnosis:
    """Look for reasons not to trust a fit, or the posteriors from `smooth`.

    Args:
        checks: the names of those to make; by default all. "restarts" fits twice more.
        seed: for the restarts and the simulations.
    """
    names = list(CHECKS) if checks is None else [checks] if isinstance(checks, str) else list(checks)
    if unknown := [name for name in names if name not in CHECKS]:
        raise ValueError(f"unknown check {unknown[0]!r}; choose from {', '.join(CHECKS)}")
    posteriors = posteriors_of(result)
    subject = Subject(posteriors[0].system, posteriors, result if isinstance(result, Fit) else None, seed)
    diagnosis = Diagnosis([], [], {})
    for name in (bar := tqdm(names, desc="diagnosing", unit="check", disable=not progress)):
        bar.set_postfix_str(name)
        before = len(diagnosis)
        try:
            with jax.enable_x64(True):
                diagnosis.findings.extend(Finding(name, *one) for one in CHECKS[name](subject))
        except (CannotCheck, FloatingPointError) as reason:
            diagnosis.skipped[name] = str(reason)
        else:
            diagnosis.passed.extend([name] * (len(diagnosis) == before))
    return diagnosis
