"""What every smoothing method is, and the steps that they share."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from hdm_ppl.inference.batching import map_batches
from hdm_ppl.inference.beliefs import Beliefs, Marginals, marginals_of
from hdm_ppl.inference.options import Options
from hdm_ppl.inference.posterior import DrawKind, EvidenceKind, Posterior
from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.inference.sampling import Sampler
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels.discrete_chain import Path
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.features import Feature
from hdm_ppl.system.layout import select

# Reduces beliefs to something that can be averaged over paths. A pytree, so it may close over arrays.
type Collect = jax.tree_util.Partial
MARGINALS = jax.tree_util.Partial(marginals_of)


class Expectation(NamedTuple):
    """An E step: what was collected, and where the next one can start."""

    collected: PyTree
    log_evidence: Float[Array, ""]
    memory: PyTree


class Method(Options):
    evidence_kind: ClassVar[EvidenceKind]
    draw_kind: ClassVar[DrawKind] = "variational"
    is_stochastic: ClassVar[bool] = False
    lacks: ClassVar[frozenset[Feature]] = frozenset({Feature.VAST})
    linearizes: ClassVar[bool] = True  # its result rests on the expansion of a nonlinear emission

    def footprint(self, task: Task) -> tuple[float, float]:
        """The numbers that it holds a frame, for each pair of modes and each entry of a mode's moments."""
        return 0, 5

    def bytes_needed(self, task: Task) -> float:
        """At its peak, as measured: to within a factor of two."""
        system, sequence = task.system, task.sequence
        modes = system.process.modes_each * (
            system.num_states if sequence.transcript is None else len(sequence.transcript)
        )
        (pairs, moments), size = self.footprint(task), system.process.layout.size + 1
        each_frame = pairs * modes**2 + (moments * modes + 8) * size**2 + 3 * system.num_channels
        return 8.0 * (bucket(len(sequence)) * each_frame + 4 * (modes * size) ** 2)

    def check(self, task: Task) -> None:
        """Raise ValueError, before any compiling, if the method cannot do this task."""
        task.system.refuse(self.lacks, self.name)

    def smooth(self, task: Task) -> Posterior:
        raise NotImplementedError

    def smooth_together(self, tasks: list[Task]) -> list[Posterior]:
        """On an accelerator."""
        return list(map(self.smooth, tasks))

    def expect(self, task: Task, collect: Collect) -> Expectation:
        """The posterior average of `collect(beliefs)`."""
        raise ValueError(f"{self.name} cannot be an E step; use structured, mixture, ep, kim, gibbs or exact")

    def sampler(self, task: Task) -> Sampler:
        """Of its posterior, for a method that makes no draws as it runs."""
        raise NotImplementedError

    def posterior(
        self, task: Task, marginals: Marginals, path: Path, log_evidence: Any, converged: Any, **extras: Any
    ) -> Posterior:
        """From padded results over modes."""
        probs, states = task.by_label(task.trim(marginals.probs)), task.as_states(task.trim(path))
        return self.posterior_of_states(
            task, marginals._replace(probs=probs), states, log_evidence, converged, **extras
        )

    def posterior_of_states(
        self, task: Task, marginals: Marginals, path: Any, log_evidence: Any, converged: Any, **extras: Any
    ) -> Posterior:
        probs, stack = np.asarray(marginals.probs), Moments(*map(task.trim, marginals.moments))
        if not all(np.isfinite(values.sum()) for values in (probs, *map(np.asarray, stack))):
            raise FloatingPointError(
                f"{self.name} overflowed; unstable dynamics over a long gap, or data on a vast scale, "
                "can cause this"
            )
        process, kind = task.system.process, self.evidence_kind
        layout = process.layout
        mean, cov = map(np.asarray, layout.latent_moments(stack))
        if len(layout.targets):
            extras["targets"], extras["target_cov"] = select(stack, layout.targets)
        if task.system.has_streams:
            extras["stream_sizes"] = process.stream_sizes
        if task.around and self.linearizes:
            kind, converged = "approximation", converged and task.around.converged
        return Posterior(
            state_probs=probs,
            path=path,
            mean=mean,
            cov=cov,
            log_evidence=float(np.asarray(log_evidence)),
            evidence_kind=kind,
            converged=bool(np.asarray(converged)),
            method=self.name,
            sequence=task.sequence,
            system=task.system,
            smoother=self,
            **extras,
        )


class Inference(NamedTuple):
    beliefs: Beliefs
    path: Path
    log_evidence: Float[Array, ""]
    converged: Bool[Array, ""] | bool = True
    history: Float[Array, " iterations"] | None = None  # NaN past the last iteration
    memory: PyTree = None


class AnalyticMethod(Method):
    """A method that is one compiled function from a problem to beliefs."""

    keeps_state_moments: ClassVar[bool] = False

    def begin(self, problem: Problem) -> PyTree:
        """The first `memory` of a method that iterates."""
        return None

    def infer(self, problem: Problem, memory: PyTree) -> Inference:
        raise NotImplementedError

    def run(self, problem: Problem, memory: PyTree = None) -> Inference:
        return _infer(self, problem, self.begin(problem) if memory is None else memory)

    def smooth(self, task: Task) -> Posterior:
        return self._finish(task, self.run(task.problem, task.memory))

    def smooth_together(self, tasks: list[Task]) -> list[Posterior]:
        results = map_batches(
            type(self).infer, (self,), [(one.problem, self.begin(one.problem)) for one in tasks]
        )
        return list(map(self._finish, tasks, results))

    def _finish(self, task: Task, result: Inference) -> Posterior:
        marginals = collected(MARGINALS, result.beliefs)
        extras: dict[str, Any] = {}
        if result.history is not None:
            history = np.asarray(result.history)
            extras["history"] = history[~np.isnan(history)]
        if self.keeps_state_moments:
            means, covs = (
                np.moveaxis(task.trim(x), -1, 1)
                for x in task.system.process.layout.latent_moments(result.beliefs.pairs.after)
            )
            extras["state_means"], extras["state_covs"] = _fold_moments(
                task, task.trim(marginals.probs), means, covs
            )
        return self.posterior(task, marginals, result.path, result.log_evidence, result.converged, **extras)

    def expect(self, task: Task, collect: Collect) -> Expectation:
        result = self.run(task.problem, task.memory)
        return Expectation(collected(collect, result.beliefs), result.log_evidence, result.memory)


@partial(compiled, static_argnums=0)
def _infer(method: AnalyticMethod, problem: Problem, memory: PyTree) -> Inference:
    return method.infer(problem, memory)


@compiled
def collected(collect: Callable, beliefs: Beliefs) -> PyTree:
    return collect(beliefs)


def _fold_moments(
    task: Task, probs: np.ndarray, means: np.ndarray, covs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the modes by state. A state that a transcript lacks has NaN moments."""
    if task.labels is None:
        return means, covs
    weights = probs + np.finfo(float).tiny
    weights = weights / task.by_label(weights)[:, task.labels].clip(min=np.finfo(float).tiny)
    folded = task.by_label(weights[..., None] * means)
    spread = means - folded[:, task.labels]
    covs = task.by_label(weights[..., None, None] * (covs + spread[..., None] * spread[..., None, :]))
    absent = ~np.isin(np.arange(task.system.num_states), task.labels)
    folded[:, absent] = covs[:, absent] = np.nan
    return folded, covs
