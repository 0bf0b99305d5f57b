"""One sequence under one system, as the smoothers get it."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from hdm_ppl.inference.blocks import joined
from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.links import Links
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.checks import AnyArray
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

# Listing each mode's sources pays only where they are a small share of many modes.
_FEWEST_SPARSE_MODES, _LARGEST_SPARSE_SHARE = 12, 0.34
_PIECE, _MOST_IN_PIECES = 1024, 2**17  # frames; beyond that, compiling is the lesser cost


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

    @property
    def expanded_at(self) -> Moments | None:
        return None if self.around is None else self.around.moments

    @cached_property
    def problem(self) -> Problem:
        # Compiled apart, so that a smoother's code serves every emission and number of channels.
        problem = self._in_pieces() or _problem(self.system, self.data, self.expanded_at)
        return with_sparse_links(problem, self.sequence)

    def _in_pieces(self) -> Problem | None:
        """Where no frame's share depends on another's, a long sequence can use the code for a short one."""
        system, data = self.system, self.data
        if (
            self.padded
            or self.around
            or not _PIECE < len(data.y) <= _MOST_IN_PIECES
            or data.transcript is not None
        ):
            return None
        if (
            system.emission.lags
            or system.num_inputs
            or any(one.dynamics.anticipates for one in system.streams)
        ):
            return None

        def piece(start: int) -> Problem:
            frames = jax.tree.map(lambda leaf: leaf[start : start + _PIECE], data.unchecked(length=None))
            return _problem(system, frames.unchecked(length=np.int32(min(_PIECE, data.length - start))), None)

        pieces = list(map(piece, range(0, len(self.sequence), _PIECE)))
        evidence, cues = joined(((one.evidence, one.cues) for one in pieces), len(data.y))
        cues = cues._replace(row=np.minimum(np.arange(len(data.y), dtype=np.int32), 1))
        return jax.device_put(pieces[0]._replace(evidence=evidence, cues=cues, length=data.length))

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
