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
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.links import Links
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.checks import AnyArray
from hdm_ppl.system.features import Feature
from hdm_ppl.system.layout import select
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

# Reduces beliefs to something that can be averaged over paths. A pytree, so it may close over arrays.
type Collect = jax.tree_util.Partial
MARGINALS = jax.tree_util.Partial(marginals_of)


# Listing each mode's sources pays only where they are a small share of many modes.
_FEWEST_SPARSE_MODES, _LARGEST_SPARSE_SHARE = 12, 0.34


class Around(NamedTuple):
    """Where a nonlinear emission is expanded."""

    moments: Moments  # of x at each frame
    prior_pull: Float[Array, "T n"]  # minus the gradient of the log prior at their means
    converged: Bool[Array, ""] | bool = False


@dataclasses.dataclass(frozen=True)
class Task:
    """One sequence to be smoothed under one system."""

    system: System
    sequence: Sequence
    seed: int = 0
    memory: PyTree = None  # where an iterating method left off, to continue from there
    padded: Padded | None = None  # the sequence, if it is padded already
    around: Around | None = None

    @cached_property
    def data(self) -> Padded:
        return self.padded or self.sequence.padded(bucket(len(self.sequence)))

    @cached_property
    def problem(self) -> Problem:
        # Compiled apart, so that a smoother's code serves every emission and number of channels.
        return with_sparse_links(
            _problem(self.system, self.data, self.around and self.around.moments), self.sequence
        )

    @cached_property
    def labels(self) -> Int[np.ndarray, " K"] | None:
        labels = self.system.process.labels(self.data)
        return None if labels is None else np.asarray(labels)

    def trim(self, padded: Any, axis: int = 0) -> AnyArray:
        return np.asarray(padded)[(slice(None),) * axis + (slice(len(self.sequence)),)].copy()

    def as_states(self, path: np.ndarray) -> np.ndarray:
        return (path if self.labels is None else self.labels[path]).astype(np.int64)

    def by_label(self, values: Float[np.ndarray, "T K *rest"]) -> AnyArray:
        if self.labels is None:
            return values
        return np.einsum("tp...,pk->tk...", values, self.labels[:, None] == np.arange(self.system.num_states))


_problem = compiled(System.problem)


def _links(possible: Bool[np.ndarray, "K K"]) -> Links:
    count = max(1, possible.sum(0).max())
    if count > _LARGEST_SPARSE_SHARE * len(possible):
        return Links()
    sources: Any = np.argsort(~possible, axis=0, stable=True)[:count].astype(np.int32)
    uses = (sources.reshape(-1, 1) == np.arange(len(possible))) & np.take_along_axis(
        possible, sources, 0
    ).reshape(-1, 1)
    pairs = np.argsort(~uses, axis=0, stable=True)[: max(1, uses.sum(0).max())]
    onward: Any = np.where(np.take_along_axis(uses, pairs, 0), pairs, -1).astype(np.int32)
    return Links(sources, onward)


def with_sparse_links(problem: Problem, sequence: Sequence) -> Problem:
    """Spare the passes over pairs of modes those that the chain or the landmarks rule out."""
    if problem.num_states < _FEWEST_SPARSE_MODES:
        return problem
    possible, held = np.asarray(problem.model.log_transitions) > -np.inf, Links()
    if sequence.landmarks and not sequence.landmarks.elsewhere:
        held = _links(possible & (np.asarray(problem.model.switches) == 0))
    return problem._replace(links=_links(possible), held_links=None if held.sources is None else held)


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
    lacks: ClassVar[frozenset[Feature]] = frozenset({Feature.VAST})
    linearizes: ClassVar[bool] = True  # its result rests on the expansion of a nonlinear emission

    def check(self, task: Task) -> None:
        """Raise ValueError, before any compiling, if the method cannot do this task."""
        task.system.refuse(self.lacks, self.name)

    def smooth(self, task: Task) -> Posterior:
        raise NotImplementedError

    def expect(self, task: Task, collect: Collect) -> Expectation:
        """The posterior average of `collect(beliefs)`."""
        raise ValueError(f"{self.name} cannot be an E step; use structured, mixture, ep, kim, gibbs or exact")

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
        mean, cov = map(np.asarray, process.layout.latent_moments(stack))
        if len(process.layout.targets):
            extras["targets"], extras["target_cov"] = select(stack, process.layout.targets)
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
        result = self.run(task.problem, task.memory)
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
