"""What every smoothing method is, and the steps that they share."""

import dataclasses
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, NamedTuple, get_args, get_origin

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from hdm_ppl.inference.beliefs import Beliefs, Marginals, marginals_of
from hdm_ppl.inference.posterior import EvidenceKind, Posterior
from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.kernels.discrete_chain import Path
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.sequence import Padded, Sequence
from hdm_ppl.system.system import System

# Reduces beliefs to something that can be averaged over paths. A pytree, so it may close over arrays.
type Collect = jax.tree_util.Partial
MARGINALS = jax.tree_util.Partial(marginals_of)


@dataclasses.dataclass(frozen=True)
class Task:
    """One sequence to be smoothed under one system."""

    system: System
    sequence: Sequence
    seed: int = 0
    memory: PyTree = None  # where an iterating method left off, to continue from there
    least_padding: int = 0  # lets sequences of different lengths share compiled code

    @cached_property
    def data(self) -> Padded:
        return self.sequence.padded(bucket(max(len(self.sequence), self.least_padding)))

    @cached_property
    def problem(self) -> Problem:
        # Compiled apart, so that a smoother's code serves every emission and number of channels.
        return _problem(self.system, self.data)

    @property
    def labels(self) -> Int[np.ndarray, " K"] | None:
        return self.data.transcript

    def trim(self, padded: Any, axis: int = 0) -> np.ndarray:
        return np.asarray(padded)[(slice(None),) * axis + (slice(len(self.sequence)),)].copy()

    def as_states(self, path: np.ndarray) -> np.ndarray:
        return (path if self.labels is None else self.labels[path]).astype(np.int64)

    def by_label(self, values: Float[np.ndarray, "T K *rest"]) -> np.ndarray:
        if self.labels is None:
            return values
        return np.einsum("tp...,pk->tk...", values, self.labels[:, None] == np.arange(self.system.num_states))


_problem = compiled(System.problem)


class Expectation(NamedTuple):
    """An E step: what was collected, and where the next one can start."""

    collected: PyTree
    log_evidence: Float[Array, ""]
    memory: PyTree


@dataclasses.dataclass(frozen=True)
class Options:
    """A choice of method with its options. Numbers must be positive, unless their default is zero."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, title = getattr(self, field.name), f"{type(self).__name__}.{field.name}"
            if get_origin(field.type) is Literal and value not in get_args(field.type):
                raise ValueError(f"{title} is {value!r}; choose from {get_args(field.type)}")
            if field.type is int and not isinstance(value, int | np.integer):
                raise ValueError(f"{title} is {value!r}; it must be a whole number")
            if field.type in (int, float) and field.default != 0 and not value > 0:
                raise ValueError(f"{title} is {value!r}; it must be positive")


def resolve[Kind: Options](method: str | Kind, kinds: list[type[Kind]]) -> Kind:
    by_name = {kind.name: kind for kind in kinds}
    if not isinstance(method, str) and isinstance(method, tuple(kinds)):
        return method
    if not isinstance(method, str) or method not in by_name:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(by_name)}")
    return by_name[method]()


class Method(Options):
    evidence_kind: ClassVar[EvidenceKind]
    is_stochastic: ClassVar[bool] = False

    def check(self, task: Task) -> None:
        """Raise ValueError, before any compiling, if the method cannot do this task."""

    def smooth(self, task: Task) -> Posterior:
        raise NotImplementedError

    def expect(self, task: Task, collect: Collect) -> Expectation:
        """The posterior average of `collect(beliefs)`."""
        raise ValueError(f"{self.name} cannot be an E step; use structured, mixture, ep, kim, gibbs or exact")

    def posterior(
        self, task: Task, marginals: Marginals, path: Path, log_evidence: Any, converged: Any, **extras: Any
    ) -> Posterior:
        probs, (mean, cov) = jax.tree.map(task.trim, marginals)
        if not np.isfinite(probs.sum() + mean.sum() + cov.sum()):
            raise FloatingPointError(
                f"{self.name} overflowed; unstable dynamics over a long gap, or data on a vast scale, "
                "can cause this"
            )
        return Posterior(
            state_probs=task.by_label(probs),
            path=task.as_states(task.trim(path)),
            mean=mean,
            cov=cov,
            log_evidence=float(np.asarray(log_evidence)),
            evidence_kind=self.evidence_kind,
            converged=bool(np.asarray(converged)),
            method=self.name,
            sequence=task.sequence,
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

    def _run(self, task: Task) -> Inference:
        return _infer(self, task.problem, self.begin(task.problem) if task.memory is None else task.memory)

    def smooth(self, task: Task) -> Posterior:
        result = self._run(task)
        marginals = _collect(MARGINALS, result.beliefs)
        extras: dict[str, Any] = {}
        if result.history is not None:
            history = np.asarray(result.history)
            extras["history"] = history[~np.isnan(history)]
        if self.keeps_state_moments:
            means, covs = (np.moveaxis(task.trim(x), -1, 1) for x in result.beliefs.pairs.after)
            extras["state_means"], extras["state_covs"] = _fold_moments(
                task, task.trim(marginals.probs), means, covs
            )
        return self.posterior(task, marginals, result.path, result.log_evidence, result.converged, **extras)

    def expect(self, task: Task, collect: Collect) -> Expectation:
        result = self._run(task)
        return Expectation(_collect(collect, result.beliefs), result.log_evidence, result.memory)


@partial(compiled, static_argnums=0)
def _infer(method: AnalyticMethod, problem: Problem, memory: PyTree) -> Inference:
    return method.infer(problem, memory)


@compiled
def _collect(collect: Callable, beliefs: Beliefs) -> PyTree:
    return collect(beliefs)


def _fold_moments(
    task: Task, probs: np.ndarray, means: np.ndarray, covs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Merge a transcript's positions by state. A state that it lacks has NaN moments."""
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
