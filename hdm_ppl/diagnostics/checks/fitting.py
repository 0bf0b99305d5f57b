"""Whether the method finished, and whether another start ends in the same place."""

import numpy as np

from hdm_ppl.diagnostics.checks.subject import Findings, Subject, listed
from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.labels import match_labels
from hdm_ppl.inference.learning.em import Estimate, Learner
from hdm_ppl.inference.learning.fit import refit
from hdm_ppl.inference.learning.guesses import first_estimate
from hdm_ppl.inference.learning.vem import AutoFit
from hdm_ppl.inference.posterior import Posterior

_FEWEST_EFFECTIVE = 100
_RESTARTS, _RESTART_FRAMES = 2, 20_000
_OTHER_STATES = 0.1  # of the frames
_LONGER = {
    "gibbs": "draws",
    "nuts": "draws and warmup",
    "svi": "steps",
    "marginal": "draws or max_iterations",
}


def _figures(diagnostics: dict[str, float]) -> str:
    return (
        f" ({', '.join(f'{name} {value:.3g}' for name, value in diagnostics.items())})" if diagnostics else ""
    )


def convergence(subject: Subject) -> Findings:
    if (fit := subject.fit) and not fit.converged:
        yield (
            f"The fit by {fit.method} did not converge{_figures(fit.diagnostics)}.",
            "Pass the method as an object from hdm.methods with more "
            f"{_LONGER.get(fit.method, 'max_iterations')}."
            + " Chains also fail to agree on sites that the data do not identify."
            * (fit.draw_kind == "mcmc"),
        )
    elif fit and fit.diagnostics.get("ess", np.inf) < _FEWEST_EFFECTIVE:
        yield (
            f"One site has only {fit.diagnostics['ess']:.0f} effective draws, too few for its interval.",
            "Pass the method as an object from hdm.methods with more draws.",
        )
    if unfinished := [number for number, one in enumerate(subject.posteriors) if not one.converged]:
        first = subject.posteriors[unfinished[0]]
        yield (
            f"Smoothing by {first.method} did not converge on sequence "
            f"{listed(unfinished)}{_figures(first.diagnostics)}.",
            "Give the method more iterations, sweeps or draws, or compare it with another.",
        )


def _disagreement(ours: list[Posterior], theirs: list[Posterior]) -> float:
    a, b = (
        np.unique(np.concatenate([one.path for one in each]), return_inverse=True)[1]
        for each in (ours, theirs)
    )
    return float(np.mean(match_labels(a, b, int(max(a.max(), b.max())) + 1)[b] != a))


def restarts(subject: Subject) -> Findings:
    fit, reading = subject.program()
    reading = reading.on(sequences := subject.some(_RESTART_FRAMES))
    # The fit first climbs on, so that an early stop or a posterior mean is not taken for another optimum.
    learner, method, params = Learner(reading, subject.seed), AutoFit(), reading.split(fit.params)
    start = Estimate(params, reading.evaluate(params), first_estimate(learner).centers)
    given = learner.expect(start, sequences, Auto())
    own = learner.climb(given, sequences, Auto(), method.max_iterations, method.tolerance)
    before, ours = (learner.smooth(run.estimate.system.checked(), Auto()) for run in (given, own))
    if fit.converged and _disagreement(before, ours) > _OTHER_STATES:  # that did lead to another
        own, ours = given, before
    rivals = [refit(reading, method, subject.seed + 1001 + number) for number in range(_RESTARTS)]
    gains = np.array([one.history[-1] for one in rivals]) - own.objective
    apart = np.array([_disagreement(ours, one.posteriors) for one in rivals])
    margin, best = max(5.0, 0.005 * sum(map(len, sequences))), gains.argmax()
    if gains[best] > margin:
        yield (
            f"Another start fits better, by {gains[best]:.0f} nats, and changes the state of "
            f"{apart[best]:.0%} of the frames.",
            f"Fit again with seed={subject.seed + 1001 + best} and others, and keep the highest history[-1].",
        )
    elif (tied := (gains > -margin) & (apart > _OTHER_STATES)).any():
        yield (
            f"Another start fits about as well, with other states in {apart[tied].max():.0%} of the frames.",
            "Do not interpret the states. Try fewer, or pin them down with priors or some known states.",
        )
    elif (apart > _OTHER_STATES).all():
        yield (
            f"No other start found this optimum again; the best of {_RESTARTS} is {-gains[best]:.0f} nats "
            "worse.",
            "A better one may exist. Fit with more seeds, and keep the highest history[-1].",
        )
