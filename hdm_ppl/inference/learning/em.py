"""The EM loop, for any program and any E step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from hdm_ppl.inference.learning.closed_form import update_direct
from hdm_ppl.inference.learning.gradient import gradient_update
from hdm_ppl.inference.learning.program import Evaluation, Params, Reading
from hdm_ppl.inference.learning.statistics import Centers, Statistics, collect_statistics, extrapolate
from hdm_ppl.inference.method import Expectation, Method, Task
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

_MOST_SHARED_PADDING = 1024
# In tolerances. An approximate E step can lower its own estimate of the evidence near the top.
_TOLERATED_FALL = 100


@dataclass(frozen=True)
class Estimate:
    params: Params
    evaluation: Evaluation
    centers: Centers

    @property
    def system(self) -> System:
        return self.evaluation.system


@dataclass(frozen=True)
class Climb:
    """Where a run of EM stands. The last entry of `history` is the objective at `estimate`."""

    estimate: Estimate
    statistics: Statistics
    history: list[float]
    converged: bool = False
    memories: list[Any] = field(default_factory=list)

    @property
    def objective(self) -> float:
        """-inf after an overflow."""
        finite = all(np.isfinite(leaf).all() for leaf in (*self.statistics, self.history[-1]))
        return self.history[-1] if finite else -np.inf


class Learner:
    """E and M steps for one program. `report` is told the objective after each E step."""

    def __init__(self, reading: Reading, seed: int, report: Callable[[float], None]) -> None:
        self.reading, self.seed, self.report = reading, seed, report
        self._gradient_update = gradient_update(reading)
        self._padding = min(max(map(len, reading.sequences)), _MOST_SHARED_PADDING)

    def task(self, system: System, sequence: Sequence, memory: Any = None) -> Task:
        return Task(system, sequence, self.seed, memory, self._padding)

    def smooth(self, system: System, smoother: Method, memories: list[Any] | None = None) -> list[Posterior]:
        jobs = zip_longest(self.reading.sequences, memories or [])
        return parallel_map(lambda job: smoother.smooth(self.task(system, *job)), jobs)

    def expect(
        self,
        estimate: Estimate,
        sequences: list[Sequence],
        smoother: Method,
        memories: list[Any] | None = None,
    ) -> Climb:
        def one(job: tuple[Sequence, Any]) -> Expectation:
            task = self.task(estimate.system, *job)
            result = smoother.expect(
                task, Partial(collect_statistics, task.system, task.data, estimate.centers)
            )
            return jax.device_get(result._replace(memory=None))._replace(memory=result.memory)

        results = parallel_map(one, zip_longest(sequences, memories or []))
        statistics, log_evidence = jax.tree.map(
            lambda *terms: sum(terms), *(result[:2] for result in results)
        )
        objective = float(log_evidence + estimate.evaluation.log_prior)
        self.report(objective)
        return Climb(estimate, statistics, [objective], memories=[result.memory for result in results])

    def maximize(self, estimate: Estimate, statistics: Statistics) -> Estimate:
        centers = estimate.centers
        direct = update_direct(self.reading.direct, estimate.evaluation, statistics, centers)
        params = Params(direct, estimate.params.unconstrained)
        if params.unconstrained:
            params = Params(direct, self._gradient_update(params, statistics, centers))
        return Estimate(params, self.reading.evaluate(params), centers)

    def climb(
        self,
        run: Climb,
        sequences: list[Sequence],
        smoother: Method,
        iterations: int,
        tolerance: float,
        after_step: Callable[[Climb], None] = lambda run: None,
    ) -> Climb:
        """Iterate until a plain EM step gains less than `tolerance` a frame.

        EM crawls along ridges, so the statistics are extrapolated with Nesterov's momentum. A step
        that would lower the objective is not taken, and ends the momentum.
        """
        least_gain = tolerance * sum(map(len, sequences))
        earlier, streak = run.statistics, 0
        for _ in range(iterations):
            statistics = (
                extrapolate(earlier, run.statistics, streak / (streak + 3)) if streak else run.statistics
            )
            new = self.expect(self.maximize(run.estimate, statistics), sequences, smoother, run.memories)
            gain = new.objective - run.objective
            if gain > 0 or smoother.is_stochastic:
                earlier, run = run.statistics, replace(new, history=run.history + new.history)
                after_step(run)
            if not streak and not gain >= least_gain and not smoother.is_stochastic:
                return replace(run, converged=gain > -_TOLERATED_FALL * least_gain)
            streak = streak + 1 if gain >= least_gain and not smoother.is_stochastic else 0
        return run
