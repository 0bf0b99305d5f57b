"""Whether an approximation is surer than a short Gibbs run."""

import numpy as np

from hdm_ppl.diagnostics.checks.subject import Findings, Subject, listed
from hdm_ppl.diagnostics.reference import LEVEL, Beside, opening
from hdm_ppl.inference.gibbs import Gibbs
from hdm_ppl.inference.learning.fit import refit
from hdm_ppl.inference.learning.gibbs import GibbsFit
from hdm_ppl.inference.linearization import linearized
from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.sampling import r_hat_and_ess
from hdm_ppl.inference.task import Task
from hdm_ppl.system.features import Feature

_FRAMES = 2000
_GIBBS, _GIBBS_FIT = Gibbs(sweeps=250, warmup=50), GibbsFit(draws=250, warmup=50, chains=2)
_LEAST_COVERAGE, _LEAST_SPREAD = 0.8, 0.6


def _of_sites(subject: Subject) -> Findings:
    fit, reading = subject.program()
    subject.without(Feature.NONLINEAR)
    reference, narrow = refit(reading, _GIBBS_FIT, subject.seed).draws, {}
    for name in sorted(reading.sampled):
        # Sorted, as the two may number the states differently.
        ours, theirs = (np.sort(one[name].std((0, 1)), None) for one in (fit.draws, reference))
        if np.all(r_hat_and_ess(reference[name])[0] < 1.2) and (theirs > 0).any():
            narrow[name] = np.median(ours[theirs > 0] / theirs[theirs > 0])
    if found := [f"{name} ({ratio:.0%})" for name, ratio in narrow.items() if ratio < _LEAST_SPREAD]:
        yield (
            "The intervals from svi have only part of the width that a short Gibbs run gives, for "
            f"{listed(found)}.",
            "Fit with the method 'gibbs' before you report intervals.",
        )


def confidence(subject: Subject) -> Findings:
    posteriors, sequences = subject.posteriors, opening([one.sequence for one in subject.posteriors], _FRAMES)
    sites_drawn = subject.fit is not None and subject.fit.draw_kind == "variational"
    paths_trusted = all(
        one.evidence_kind == "exact" or one.smoother.draw_kind == "mcmc" for one in posteriors
    )
    if paths_trusted and not sites_drawn:
        return
    subject.without(*_GIBBS.lacks - {Feature.NONLINEAR})
    if subject.system.process.modes_each > 1:
        subject.without(Feature.SINGULAR)
    if not paths_trusted:
        # Under the same expansion of a nonlinear emission, which is therefore not itself checked.
        tasks = [Task(subject.system, one, subject.seed) for one in sequences]
        beside = Beside.of(posteriors, parallel_map(lambda task: _GIBBS.smooth(linearized(task)), tasks))
        claimed, wrong = 1 - beside.confidence().mean(1)
        coverage, method = beside.of_latent().get("coverage", LEVEL), posteriors[0].method
        faults = [f"expects {claimed:.1%} of its states to be wrong, not {wrong:.1%}"] * int(
            wrong > 2 * claimed + 0.01
        )
        faults += [f"has {LEVEL:.0%} intervals for x that hold {coverage:.0%}"] * (coverage < _LEAST_COVERAGE)
        if faults:
            yield (
                f"By a short Gibbs run, {method} is overconfident: it {listed(faults)}.",
                "Take probabilities and intervals from smoothing by "
                f"'{'gibbs' if method == 'ep' else 'auto'}'.",
            )
    if sites_drawn:
        yield from _of_sites(subject)
