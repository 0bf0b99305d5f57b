"""The EM loop, for any program and any E step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.tree_util import Partial

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.learning.closed_form import update_direct
from hdm_ppl.inference.learning.gradient import GradientUpdate
from hdm_ppl.inference.learning.program import Evaluation, Params, Reading
from hdm_ppl.inference.learning.records import completed
from hdm_ppl.inference.learning.statistics import (
    Centers,
    Learned,
    Statistics,
    collect_statistics,
    combine,
    extrapolate,
)
from hdm_ppl.inference.linearization import MOST_ROUNDS, linearized
from hdm_ppl.inference.method import MARGINALS, Collect, Method
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import bucket, compiled, parallel_map
from hdm_ppl.inference.task import Around, Task
from hdm_ppl.inference.workers import Shards
from hdm_ppl.system.padded import UNKNOWN
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

_MOST_SHARED_PADDING = 1024
# In tolerances. An approximate E step can lower its own estimate of the evidence near the top.
_TOLERATED_FALL = 100
_ROUNDS_FROM_LAST_STEP = 10
_completed = compiled(completed)


class Memory(NamedTuple):
    """Where the last E step left one sequence."""

    smoother: Any = None
    around: Around | None = None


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
    memories: list[Memory] = field(default_factory=list)

    @property
    def objective(self) -> float:
        """-inf after an overflow."""
        finite = all(
            np.isfinite(leaf).all() for leaf in (*jax.tree.leaves(self.statistics.sums()), self.history[-1])
        )
        return self.history[-1] if finite else -np.inf


class Spread(NamedTuple):
    """Sequences that are not all here."""

    shards: Shards
    frames: int
    identity: str  # changes with the files


type Sequences = list[Sequence] | Spread


def count_frames(sequences: Sequences) -> int:
    return sequences.frames if isinstance(sequences, Spread) else sum(map(len, sequences))


class EStep:
    """It needs no program, so a worker can make its own."""

    def __init__(self, learned: Learned, seed: int, padding: int) -> None:
        self.learned, self.seed, self._padding = learned, seed, padding
        self._padded: WeakKeyDictionary[Sequence, Any] = WeakKeyDictionary()

    def task(self, system: System, sequence: Sequence) -> Task:
        if sequence not in self._padded:
            # To one size where that is cheap, and always with states, so that sequences share compiled code.
            states = np.full(len(sequence), UNKNOWN, np.int32) if sequence.states is None else sequence.states
            padded = sequence.unchecked(states=states).padded(bucket(max(len(sequence), self._padding)))
            self._padded[sequence] = jax.device_put(padded)
        return Task(system, sequence, self.seed, padded=self._padded[sequence])

    def _resumed(
        self, system: System, sequence: Sequence, memory: Memory | None, rounds: int = MOST_ROUNDS
    ) -> Task:
        smoother, around = memory or Memory()
        task = replace(self.task(system, sequence), memory=smoother, around=around)
        return linearized(task, rounds if around else MOST_ROUNDS)

    def collector(self, task: Task, centers: Centers) -> Collect:
        return Partial(collect_statistics, task.system, task.data, centers, self.learned)

    def finish(self, task: Task, statistics: Statistics) -> Statistics:
        """What the collector found, on the host and without padding."""
        records = statistics.records and jax.tree.map(
            task.trim, _completed(statistics.records, task.system, task.data)
        )
        return jax.tree.map(np.asarray, statistics.sums())._replace(records=records)

    def gather(
        self,
        system: System,
        centers: Centers,
        sequences: list[Sequence],
        smoother: Method,
        memories: list[Memory] | None,
    ) -> tuple[Statistics, float, list[Memory]]:
        def one(job: tuple[Sequence, Memory | None]) -> tuple[Statistics, float, Memory]:
            task = self._resumed(system, *job, _ROUNDS_FROM_LAST_STEP)
            found, log_evidence, memory = smoother.expect(task, self.collector(task, centers))
            return self.finish(task, found), float(np.asarray(log_evidence)), Memory(memory, task.around)

        parts, log_evidences, left = zip(
            *parallel_map(one, zip_longest(sequences, memories or [])), strict=True
        )
        return combine(parts), sum(log_evidences), list(left)


def _of_shard(
    settings: tuple, system: System, centers: Centers, smoother: Method, sequences: list[Sequence]
) -> tuple[Statistics, float]:
    return EStep(*settings).gather(system, centers, sequences, smoother, None)[:2]


class Learner(EStep):
    """E and M steps for one program. `report` is told the objective after each E step.

    Attributes:
        everything: the data. If they are spread, the reading has a sample of them.
    """

    def __init__(self, reading: Reading, seed: int, report: Callable[[float], None] = lambda _: None) -> None:
        super().__init__(reading.learned, seed, min(max(map(len, reading.sequences)), _MOST_SHARED_PADDING))
        self.reading, self.report, self._gradient_update = reading, report, GradientUpdate(reading)
        self.everything: Sequences = reading.sequences

    def smooth(
        self,
        system: System,
        smoother: Method,
        memories: list[Memory] | None = None,
        sequences: list[Sequence] | None = None,
    ) -> list[Posterior]:
        jobs = zip_longest(sequences or self.reading.sequences, memories or [])
        return parallel_map(lambda job: smoother.smooth(self._resumed(system, *job)), jobs)

    def latent_means(self, system: System, sequences: list[Sequence]) -> list[np.ndarray]:
        """By the E step's compiled code."""

        def one(sequence: Sequence) -> np.ndarray:
            task = self._resumed(system, sequence, None)
            return task.trim(Auto().expect(task, MARGINALS).collected.moments.mean)[
                :, system.process.layout.latent
            ]

        return parallel_map(one, sequences)

    def expect(
        self, estimate: Estimate, sequences: Sequences, smoother: Method, memories: list[Memory] | None = None
    ) -> Climb:
        system, centers, left = estimate.system, estimate.centers, list[Memory]()
        if isinstance(sequences, Spread):
            settings = self.learned, self.seed, self._padding
            statistics, evidence = sequences.shards.total(
                partial(_of_shard, settings, system, centers, smoother)
            )
        else:
            statistics, evidence, left = self.gather(system, centers, sequences, smoother, memories)
        self.report(objective := float(evidence + estimate.evaluation.log_prior))
        return Climb(estimate, statistics, [objective], memories=left)

    def jitter(
        self,
        estimate: Estimate,
        statistics: Statistics,
        sites: set[str],
        size: float,
        rng: np.random.Generator,
    ) -> Estimate:
        """Move some of the unconstrained sites at random, by `size` standard errors."""
        direct, free = estimate.params
        if not sites & set(free):
            return estimate
        errors = self._gradient_update.standard_errors(
            estimate.params, statistics.spelled_out(), estimate.centers
        )
        moved = {
            name: free[name] + size * np.asarray(errors[name]) * rng.normal(size=free[name].shape)
            for name in sorted(sites & set(free))
        }
        params = Params(direct, free | moved)
        return Estimate(params, self.reading.evaluate(params), estimate.centers)

    def maximize(self, estimate: Estimate, statistics: Statistics) -> Estimate:
        centers, statistics = estimate.centers, statistics.spelled_out()
        direct = update_direct(self.reading.direct, estimate.evaluation, statistics, centers)
        params = Params(direct, estimate.params.unconstrained)
        if params.unconstrained:
            params = Params(direct, self._gradient_update(params, statistics, centers))
        return Estimate(params, self.reading.evaluate(params), centers)

    def climb(
        self,
        run: Climb,
        sequences: Sequences,
        smoother: Method,
        iterations: int,
        tolerance: float,
        after_step: Callable[[Climb], None] = lambda run: None,
        reshape: Callable[[Statistics], Statistics] = lambda statistics: statistics,
    ) -> Climb:
        """Iterate until a plain EM step gains less than `tolerance` a frame.

        EM crawls along ridges, so the statistics are extrapolated with Nesterov's momentum. A step
        that would lower the objective is not taken, and ends the momentum. The M step sees the
        statistics through `reshape`.
        """
        least_gain = tolerance * count_frames(sequences)
        earlier, streak = run.statistics, 0
        for _ in range(iterations):
            statistics = (
                extrapolate(earlier, run.statistics, streak / (streak + 3)) if streak else run.statistics
            )
            new = self.expect(
                self.maximize(run.estimate, reshape(statistics)), sequences, smoother, run.memories
            )
            gain = new.objective - run.objective
            if gain > 0 or smoother.is_stochastic:
                earlier, run = run.statistics, replace(new, history=run.history + new.history)
                after_step(run)
            if not streak and not gain >= least_gain and not smoother.is_stochastic:
                return replace(run, converged=gain > -_TOLERATED_FALL * least_gain)
            streak = streak + 1 if gain >= least_gain and not smoother.is_stochastic else 0
        return run
