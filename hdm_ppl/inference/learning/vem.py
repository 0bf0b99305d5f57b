"""Point estimates by variational EM (Lee 9.4)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.learning.checkpoint import Checkpoint
from hdm_ppl.inference.learning.em import Climb, Estimate, Learner, count_frames
from hdm_ppl.inference.learning.guesses import first_estimate
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.start import search
from hdm_ppl.inference.method import Method
from hdm_ppl.inference.options import Options, resolve
from hdm_ppl.inference.smooth import METHODS
from hdm_ppl.system.features import Feature

# On little data steps are cheap, so EM goes on for a while in case it is only crossing a plateau.
_SHORT_DATA, _PATIENCE, _PATIENT_ITERATIONS = 500, 30, 60


class FitMethod(Options):
    can_resume: ClassVar[bool] = True
    lacks: ClassVar[frozenset[Feature]] = frozenset()

    def smoothing(self) -> Method:
        """The smoother that it rests on."""
        return Auto()

    def fit(self, learner: Learner, checkpoint: Checkpoint) -> Fit:
        raise NotImplementedError


def bare_fit(learner: Learner, run: Climb, method: str) -> Fit:
    """A climb as a result, without its posteriors."""
    system = run.estimate.system.checked()
    dims = {
        site: system.parts()[name].axes_of(field) for (name, field), site in learner.reading.verbatim.items()
    }
    return Fit(
        system,
        run.estimate.evaluation.values,
        [],
        np.array(run.history),
        run.converged,
        method,
        dims,
        channels=learner.reading.sequences[0].channels,
        reading=learner.reading,
    )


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
    tolerance: float = 1e-4
    restarts: int = 6
    search: bool = True

    name = "vem"

    def smoothing(self) -> Method:
        return resolve(self.smoother, METHODS)

    def fit(self, learner: Learner, checkpoint: Checkpoint) -> Fit:
        smoother, run = self.smoothing(), self.climb(learner, checkpoint)
        result = bare_fit(learner, run, self.name)
        if getattr(learner.everything, "identity", None):  # files, whose posteriors need not fit in memory
            return result
        # Warm starts carry the bound that the fit reached into its posteriors.
        posteriors = learner.smooth(result.system, smoother, run.memories)
        settled = result.system.is_linear or all(posterior.converged for posterior in posteriors)
        return replace(result, posteriors=posteriors, converged=result.converged and settled)

    def climb(self, learner: Learner, checkpoint: Checkpoint) -> Climb:
        reading = learner.reading
        smoother, sequences = self.smoothing(), learner.everything
        estimate = first_estimate(learner)
        system = estimate.system.checked()
        for name, part in system.singular_parts().items():
            if name.removesuffix(".targets") in reading.learned:
                raise ValueError(
                    "EM cannot move the parameters of a part with singular noise, such as "
                    f"{part.title('cov')}"
                )
        earlier: list[float] = []
        if saved := checkpoint.saved:
            earlier = list(saved.history[:-1])
            params = reading.split(saved.params)
            estimate = Estimate(params, reading.evaluate(params), estimate.centers)
        elif self.search:
            estimate, searched = search(learner, self.restarts)
            # Another smoother, or more data, has another objective.
            same = smoother == Auto() and count_frames(sequences) == count_frames(reading.sequences)
            earlier = searched if same else []
        run = learner.expect(estimate, sequences, smoother)
        run = replace(run, history=earlier + run.history, converged=bool(saved and saved.converged))
        if not run.converged and not checkpoint.state:

            def keep(run: Climb) -> None:
                checkpoint.offer(lambda: bare_fit(learner, run, self.name))

            limit = len(run.history) + self.max_iterations

            def climb(run: Climb, tolerance: float, most: int) -> Climb:
                return learner.climb(
                    run, sequences, smoother, min(most, limit - len(run.history)), tolerance, keep
                )

            run = climb(run, self.tolerance, limit)
            if run.converged and count_frames(sequences) <= _SHORT_DATA:
                further = climb(run, self.tolerance / _PATIENCE, _PATIENT_ITERATIONS)
                run = further if further.converged else climb(further, self.tolerance, limit)
        return run


@dataclass(frozen=True)
class AutoFit(VEM):
    """EM with the `auto` smoother as its E step, which unlike mean field does not bias the noise."""

    smoother: str | Method = "auto"

    name = "auto"
