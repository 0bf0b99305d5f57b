"""Point estimates by variational EM (Lee 9.4)."""

from dataclasses import dataclass

import numpy as np

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.learning.em import Climb, Learner
from hdm_ppl.inference.learning.program import checked, parts_of
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.start import first_estimate, search
from hdm_ppl.inference.method import Method, Options, resolve
from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.smooth import METHODS, check_all
from hdm_ppl.system.checks import is_singular


class FitMethod(Options):
    def fit(self, learner: Learner) -> Fit:
        raise NotImplementedError


@dataclass(frozen=True)
class VEM(FitMethod):
    """Variational EM for the mode of the program's sites. The objective never falls.

    Args:
        smoother: the E step, by name or as an object.
        max_iterations: the most E steps of the last climb.
        tolerance: stop when a step gains less than this a frame.
        restarts: the segmentations of the data from which to search for a start.
        search: False starts from the program's own values: prior means, and initial `param` values.
    """

    smoother: str | Method = "structured"
    max_iterations: int = 300
    tolerance: float = 1e-5
    restarts: int = 6
    search: bool = True

    name = "vem"

    def fit(self, learner: Learner) -> Fit:
        smoother, reading = resolve(self.smoother, METHODS), learner.reading
        run = self.climb(learner)
        system = checked(run.estimate.system)
        # Warm starts carry the bound that the fit reached into its posteriors.
        jobs = zip(reading.sequences, run.memories, strict=True)
        posteriors = parallel_map(lambda job: smoother.smooth(learner.task(system, *job)), jobs)
        dims = {
            site: getattr(system, role).axes_of(field) for (role, field), site in reading.verbatim.items()
        }
        return Fit(
            system,
            run.estimate.evaluation.values,
            posteriors,
            np.array(run.history),
            run.converged,
            self.name,
            dims,
        )

    def climb(self, learner: Learner) -> Climb:
        smoother, sequences = resolve(self.smoother, METHODS), learner.reading.sequences
        estimate = first_estimate(learner)
        system = checked(estimate.system)
        check_all(system, sequences, smoother)
        for role in {role for role, _ in learner.reading.learned} - {"chain"}:
            if is_singular((part := parts_of(system)[role]).cov).any():
                raise ValueError(
                    "EM cannot move the parameters of a part with singular noise, such as "
                    f"{part.title('cov')}"
                )
        if self.search:
            estimate = search(learner, self.restarts, Auto())
        run = learner.expect(estimate, sequences, smoother)
        return learner.climb(run, sequences, smoother, self.max_iterations, self.tolerance)


@dataclass(frozen=True)
class AutoFit(VEM):
    """EM with the `auto` smoother as its E step, which unlike mean field does not bias the noise."""

    smoother: str | Method = "auto"

    name = "auto"
