"""Parallel streams, each smoothed on its own by `ep`, at a cost that adds over them (Deng Fig. 3).

They meet only in the emission. At each frame it sends a stream a Gaussian message, with the other
streams integrated out under what they believe apart from that frame: belief propagation.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hdm_ppl.inference.beliefs import Beliefs, Marginals, Pair, likeliest_path, marginals_of
from hdm_ppl.inference.ep import EP, state_chain
from hdm_ppl.inference.method import MARGINALS, Collect, Expectation, Inference, Method, collected
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import bucket, compiled
from hdm_ppl.inference.sampling import Draws, Sampler, chain_sampler
from hdm_ppl.inference.task import Task, with_sparse_links
from hdm_ppl.kernels.frames import is_real, map_frames
from hdm_ppl.kernels.gaussian import Moments, Potential
from hdm_ppl.kernels.small import dot, factor, invert, matmul, matvec, sandwich, symmetrize, transpose, vecmat
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.process import Process
from hdm_ppl.system.system import System

_MOST_JOINT_NUMBERS = 2**27
# A mixture can be wider than its message allows. This share of its precision is then left to the rest.
_LEAST_REST = 0.05


class _Streams(NamedTuple):
    """What all the streams believe of x, and the messages behind that. Matrices are block-diagonal."""

    mean: Float[Array, "*T n"]
    root: Float[Array, "*T n n"]
    rest: Float[Array, "*T n n"]  # the precision without the message, in units of `root`
    gradient: Float[Array, "*T n"]  # of the message, at `mean`
    precision: Float[Array, "*T n n"]
    value: Float[Array, "*T n"]  # of the message at `mean`, shared out over the block


class _Meeting(NamedTuple):
    """A frame's evidence times some streams' beliefs without their messages, in units of `root`."""

    cov: Float[Array, "n n"]
    pull: Float[Array, " n"]
    pivots: Float[Array, " n"]


def _meet(evidence: Potential, streams: _Streams, root: Array) -> _Meeting:
    cov, pivots = invert(sandwich(transpose(root), evidence.precision) + streams.rest)
    return _Meeting(cov, vecmat(evidence.gradient - streams.gradient, root), pivots)


@compiled
def _evidence(system: System, data: Padded, around: Moments | None) -> Potential:
    return jax.tree.map(lambda x: x[..., 0], system.evidence(data, data.length, around))


@compiled
def _message(
    evidence: Potential, streams: _Streams, place: Float[Array, "own n"], length: Array
) -> Potential:
    """To the stream that `place` picks out."""

    def one(evidence: Potential, streams: _Streams) -> Potential:
        evidence, others = evidence.about(streams.mean), streams.root * (1 - place.sum(0))
        meeting, coupling = _meet(evidence, streams, others), matmul(evidence.precision, others)
        gradient = evidence.gradient - matvec(coupling, matvec(meeting.cov, meeting.pull))
        precision = symmetrize(sandwich(place, evidence.precision - sandwich(coupling, meeting.cov)))
        return Potential(matvec(place, streams.mean), 0 * evidence.value, matvec(place, gradient), precision)

    return map_frames(one, length, evidence, streams)


@compiled
def _problem(alone: Process, data: Padded, message: Potential) -> Problem:
    return alone.problem(data, alone.layout.widen(jax.tree.map(lambda x: x[..., None], message)))


@compiled
def _absorb(
    streams: _Streams, place: Float[Array, "own n"], message: Potential, beliefs: Beliefs
) -> tuple[_Streams, Array]:
    """Replace one stream's share, and say how far its means moved, in variances."""
    size = len(place)
    mean, cov = marginals_of(beliefs).moments
    mean, factors = mean[:, :size], jax.vmap(factor)(cov[:, :size, :size])
    message = jax.vmap(Potential.about)(message, mean)
    taken, axes = jnp.linalg.eigh(factors.root.mT @ message.precision @ factors.root)
    least = jnp.where(taken > 1, _LEAST_REST, jnp.finfo(taken.dtype).eps ** 0.5)
    rest = axes * jnp.maximum(1 - taken, least)[:, None] @ axes.mT
    new = _Streams(
        mean,
        factors.root,
        rest,
        message.gradient,
        message.precision,
        message.value[:, None] / size + 0 * mean,
    )
    moved = jnp.einsum("tij,tj->ti", factors.whitener, mean - streams.mean @ place.T)

    def put(whole: Array, part: Array) -> Array:
        return whole * (1 - place.sum(0)) + (part @ place if part.ndim == 2 else place.T @ part @ place)

    return jax.tree.map(put, streams, new), (moved**2).sum()


@compiled
def _join(
    system: System, data: Padded, evidence: Potential, streams: _Streams, each: tuple[Beliefs, ...]
) -> tuple[Beliefs, Array]:
    """Beliefs about the whole stack, and what the frames add to the streams' own evidence (Bethe's sum)."""

    def one(evidence: Potential, streams: _Streams) -> tuple[Array, Array]:
        evidence = evidence.about(streams.mean)
        cov, pull, pivots = _meet(evidence, streams, streams.root)
        _, apart = invert(sandwich(transpose(streams.root), streams.precision) + streams.rest)
        correction = 0.5 * (dot(pull, matvec(cov, pull)) + jnp.log(apart / pivots).sum())
        return sandwich(streams.root, cov), evidence.value - streams.value.sum() + correction

    joint, corrections = map_frames(one, data.length, evidence, streams)
    means, covs = zip(*(marginals_of(beliefs).moments for beliefs in each), strict=True)
    latent = system.process.layout.latent
    cov = jax.vmap(jax.scipy.linalg.block_diag)(*covs).at[:, latent[:, None], latent].set(joint)
    after = Moments(jnp.concatenate(means, 1)[..., None], cov[..., None])
    probs = 1.0 * is_real(len(cov), data.length)[:, None]
    return Beliefs(probs, jnp.zeros((1, 1)), Pair(after, after, after.cov), each), corrections.sum()


def obstacle(task: Task) -> str | None:
    """Why the streams cannot be smoothed apart."""
    system = task.system
    if not system.has_streams:
        return "a system of streams"
    if system.emission.num_entries(system.num_states) > 1 or not all(one.state_dim for one in system.streams):
        return "an x in every stream, and one emission without a mixture for all states"
    if system.num_states * len(task.sequence) > _MOST_JOINT_NUMBERS:
        return f"at most {_MOST_JOINT_NUMBERS:,} frames times joint states, for `state_probs`"
    return None


@dataclass(frozen=True)
class Factored(Method):
    """Belief propagation between streams. `state_probs` is the product of the streams' own.

    Args:
        max_iterations: the most rounds over all the streams.
        tolerance: stop when a round moves the means of x by less than this, in variances a frame.
    """

    max_iterations: int = 30
    tolerance: float = 1e-3

    name = "factored"
    evidence_kind = "approximation"

    def check(self, task: Task) -> None:
        if need := obstacle(task):
            raise ValueError(f"{self.name} needs {need}; with few joint states, use the method 'auto'")

    def bytes_needed(self, task: Task) -> float:
        system = task.system
        own = sum(
            one.num_states * one.modes_each * (one.dynamics.stack_size + 1) ** 2 for one in system.streams
        )
        return (
            8.0
            * bucket(len(task.sequence))
            * (8 * own + 12 * system.process.layout.size**2 + 2 * system.num_states)
        )

    def _run(self, task: Task) -> tuple[Beliefs, Array, list[tuple[Problem, Inference]], bool, _Streams]:
        system, data = task.system, task.data
        evidence = _evidence(system, data, task.expanded_at)
        places: Any = [np.eye(system.state_dim)[block] for block in system.process.layout.latent_blocks]
        vectors: Any = np.zeros((len(data.y), system.state_dim))
        matrices = vectors[..., None] * vectors[:, None]
        streams = task.memory or _Streams(
            vectors, matrices, matrices + np.eye(system.state_dim), vectors, matrices, vectors
        )
        for count in range(task.memory is not None, self.max_iterations + 1):
            results, moved = [], 0.0
            # The first round hears nothing, and gives each stream's prior.
            heard = evidence if count else Potential(vectors, vectors[:, 0], vectors, matrices)
            for (alone, own), place in zip(system.process.split(data), places, strict=True):
                message = _message(heard, streams, place, data.length)
                problem = with_sparse_links(_problem(alone, own, message), task.sequence)
                results.append((problem, EP().run(problem)))
                streams, distance = _absorb(streams, place, message, results[-1][1].beliefs)
                moved += float(distance)
            if converged := count > 0 and moved < self.tolerance * len(task.sequence):
                break
        beliefs, correction = _join(system, data, evidence, streams, tuple(one.beliefs for _, one in results))
        return beliefs, correction + sum(one.log_evidence for _, one in results), results, converged, streams

    def smooth(self, task: Task) -> Posterior:
        beliefs, log_evidence, results, converged, _ = self._run(task)
        frames, process = len(task.sequence), task.system.process
        tables, paths = [], []
        for stream, (problem, result) in zip(process.streams, results, strict=True):
            tables.append(task.trim(result.beliefs.probs).reshape(frames, stream.num_states, -1).sum(2))
            paths.append(task.trim(likeliest_path(problem, result.beliefs.probs)) // stream.modes_each)
        probs = functools.reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(frames, -1), tables)
        marginals = Marginals(probs, collected(MARGINALS, beliefs).moments)
        return self.posterior_of_states(
            task, marginals, np.ravel_multi_index(paths, process.stream_sizes), log_evidence, converged
        )

    def sampler(self, task: Task) -> Sampler:
        """The streams are drawn apart. Its modes are each state's first."""
        process = task.system.process
        samplers = [chain_sampler(problem, state_chain(problem)[1]) for problem, _ in self._run(task)[2]]

        def draw(key: PRNGKeyArray) -> Draws:
            each = [one(own) for one, own in zip(samplers, jax.random.split(key, len(samplers)), strict=True)]
            paths = [
                np.asarray(one.states) // stream.modes_each
                for one, stream in zip(each, process.streams, strict=True)
            ]
            modes: Any = np.ravel_multi_index(paths, process.stream_sizes) * process.modes_each
            return Draws(modes, jnp.hstack([one.latent_path for one in each]))

        return draw

    def expect(self, task: Task, collect: Collect) -> Expectation:
        beliefs, log_evidence, _, _, streams = self._run(task)
        return Expectation(collected(collect, beliefs), log_evidence, streams)
