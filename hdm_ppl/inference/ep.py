"""Expectation propagation in one forward and one backward pass.

The backward pass carries what later frames say about x, one potential a state, and lets it
decide between earlier states. Kim's pass leaves that out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from hdm_ppl.inference.beliefs import Beliefs, Marginals, Pair, likeliest_path, likeliest_states
from hdm_ppl.inference.blocks import blocks_of, joined
from hdm_ppl.inference.filtering import (
    Filtered,
    ForwardFrame,
    Junction,
    Past,
    blank_start,
    filter_forward,
    join,
)
from hdm_ppl.inference.method import AnalyticMethod, Inference
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.sampling import Sampler, chain_sampler
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels.discrete_chain import Probs, Transitions, normalize
from hdm_ppl.kernels.frames import scan_frames
from hdm_ppl.kernels.gaussian import Potential, collapse
from hdm_ppl.kernels.links import Links
from hdm_ppl.kernels.small import (
    Factors,
    identity_like,
    invert,
    matmul,
    matvec,
    outer,
    sandwich,
    symmetrize,
    transpose,
    vecmat,
)
from hdm_ppl.kernels.switching import Cue, Problem

# For directions that no later frame sees. Both act in whitened coordinates, so free of units.
_RIDGE, _TINY = 1e-10, 1e-200
_FEW_STATES = 8
_FORWARD, _BACK, _BOTH = np.array([[True, False], [False, True], [True, True]])


class _Later(NamedTuple):
    """What the backward pass carries."""

    log_probs: Float[Array, " K"]
    future: Potential
    moves: Float[Array, "K K"]

    @staticmethod
    def at_end(last: Filtered) -> "_Later":
        log_probs, (mean, cov) = last
        zeros: Any = [
            np.zeros(shape, mean.dtype)
            for shape in (log_probs.shape, mean.shape, cov.shape, 2 * log_probs.shape)
        ]
        return _Later(log_probs, Potential(mean, *zeros[:3]), zeros[3])


class _Frames(NamedTuple):
    probs: Probs
    transitions: Transitions | None
    pairs: Pair


def _future_of_earlier(
    past: Past, junction: Junction, links: Links, later_given_earlier: Float[Array, "K K"]
) -> Potential:
    """Each earlier state's collapsed posterior, divided by its filtered Gaussian.

    In coordinates where the filtered Gaussian is standard, the components' mean covariance is I - G
    and their means have scatter D. Plain moment matching gives I - G + D, which can exceed I and
    leave a negative precision. I - G (G + D)^-1 G agrees with it to first order, and cannot.
    Nothing is subtracted from I: where the filter is nearly certain, G is far below rounding.
    """
    noise, _, (cov, _, variance_lost) = junction.earlier
    weights = links.pick(later_given_earlier)
    within, lost, mean = (links.sum_over_later(weights * x) for x in (cov, variance_lost, noise))
    spread = noise - links.earlier(mean)
    scatter, identity = links.sum_over_later(weights * outer(spread, spread)), identity_like(within)
    gained = jnp.where(identity, lost, -within)
    if links.sources is not None:  # a state that leads nowhere learns nothing
        within += identity * (1 - links.sum_over_later(weights))
    total = gained + scatter
    share = matmul(gained, invert(total + identity * (_RIDGE * jnp.abs(total) + _TINY))[0])
    precision = matmul(invert(within + symmetrize(matmul(share, scatter)))[0], matmul(share, gained))
    root, whitener = past.factors
    return Potential(
        center=past.mean + matvec(root, mean),
        value=jnp.zeros_like(past.log_probs),  # any scale for each state cancels
        gradient=vecmat(mean, whitener),
        precision=sandwich(transpose(whitener), symmetrize(precision)),
    )


def _backward(keep_transitions: bool, problem: Problem, past: Past, later: _Later) -> tuple[_Later, _Frames]:
    def retreat(later: _Later, frame: tuple[Cue, Potential, Past]) -> tuple[_Later, _Frames]:
        (log_probs, future, moves), (cue, evidence, past) = later, frame
        potential = future.plus(evidence)
        elimination = problem.model.step(cue).eliminate(potential.precision)

        def meet(links: Links) -> tuple[_Later, _Frames]:
            junction = join(problem.model, cue, links, past, potential, elimination)
            earlier_given_later, log_masses = normalize(junction.log_joint, axis=0)
            # Holding q(s[t]) as it is keeps the marginals consistent, and errors in the potentials local.
            log_joint = junction.log_joint + jnp.where(
                log_masses > -jnp.inf, log_probs - log_masses, -jnp.inf
            )
            later_given_earlier, earlier_log_probs = normalize(links.spread(log_joint), axis=1)
            counted = moves + cue.row * jnp.exp(earlier_log_probs)[:, None] * later_given_earlier
            earlier = _Later(
                earlier_log_probs,
                _future_of_earlier(past, junction, links, later_given_earlier),
                counted,
            )
            kept = later_given_earlier if keep_transitions else None
            return earlier, _Frames(jnp.exp(log_probs), kept, junction.pair(earlier_given_later))

        return problem.with_links(cue, meet)

    return scan_frames(retreat, later, (problem.cues, problem.evidence, past), problem.length, reverse=True)


class _Passed(NamedTuple):
    last: Filtered
    forward: ForwardFrame
    later: _Later
    frames: _Frames
    marginals: Marginals


@partial(compiled, static_argnums=0)
def _pass(
    keep_transitions: bool,
    block: Problem,
    start: Filtered,
    past: Past,
    later: _Later,
    ways: Bool[np.ndarray, " 2"],
) -> _Passed:
    """Forward from `start`, back from `later` over `past`, or both ways over a sequence's last block.

    One function compiles sooner than two, and most sequences then take a single call.
    """
    lengths = block.length * ways
    last, forward = filter_forward(block._replace(length=lengths[0]), start)
    past, later = jax.tree.map(
        partial(jnp.where, ways[0]), (forward.past, _Later.at_end(last)), (past, later)
    )
    later, frames = _backward(keep_transitions, block._replace(length=lengths[1]), past, later)
    return _Passed(
        last,
        forward,
        later,
        frames,
        Marginals(frames.probs, jax.vmap(collapse)(frames.probs, frames.pairs.after)),
    )


@lru_cache(16)
def _blanks(frames: int, shape: tuple[int, ...], dtype: Any) -> tuple[Filtered, Past, _Later]:
    """The filter's start, and stand-ins for what a forward pass does not read."""
    start, zeros = blank_start(shape, dtype), lambda leaf: np.zeros((frames, *leaf.shape), dtype)
    past = Past(
        *jax.tree.map(zeros, (start.log_probs, start.moments.mean, Factors(*[start.moments.cov] * 2)))
    )
    return jax.device_put((start, past, _Later.at_end(start)))


def _sweep(problem: Problem, transitions: bool, back: bool) -> Iterator[_Passed]:
    """Each block's results: in order going forward, or else from the last block `back` to the first."""
    blocks, root = blocks_of(problem), problem.model.steps.root
    start, blank, later = _blanks(blocks[0].padded, root.shape[1:], root.dtype)
    # With few states they cost nothing, and a compilation is saved.
    run, earlier = partial(_pass, transitions or problem.num_states <= _FEW_STATES), []
    for block in blocks[: len(blocks) - back]:
        start, forward, *_ = passed = run(block, start, blank, later, _FORWARD)
        if back:
            earlier.append(forward)
        else:
            yield passed
    if back:
        yield (passed := run(blocks.pop(), start, blank, later, _BOTH))
        while earlier:
            forward = earlier.pop()
            yield (
                passed := run(blocks.pop(), start, forward.past, passed.later, _BACK)._replace(
                    forward=forward
                )
            )


def filter_in_blocks(problem: Problem) -> Iterator[tuple[Filtered, ForwardFrame]]:
    return (one[:2] for one in _sweep(problem, False, False))


def _propagate(
    problem: Problem, keep: Callable[[_Passed], Any], transitions: bool = False
) -> tuple[list, Array, float]:
    """What is kept of each block, the expected moves, and the log evidence."""
    kept, log_evidence = [], 0.0
    for passed in _sweep(problem, transitions, True):
        kept.append(keep(passed))
        log_evidence += np.asarray(passed.forward.log_density).sum()
    return kept[::-1], passed.later.moves, log_evidence


def state_chain(problem: Problem) -> tuple[Probs, Transitions]:
    """The posterior over states alone: where the iterating and sampling methods start."""
    probs, transitions = jax.tree.map(
        np.array, joined(_propagate(problem, lambda one: one.frames[:2], True)[0], problem.padded)
    )
    transitions[0] = probs[0]
    return probs, transitions


@dataclass(frozen=True)
class EP(AnalyticMethod):
    """Expectation propagation. Its evidence is the filter's."""

    name = "ep"
    evidence_kind = "approximation"

    def footprint(self, task: Task) -> tuple[float, float]:
        return 0, 2.5

    def sampler(self, task: Task) -> Sampler:
        return chain_sampler(task.problem, state_chain(task.problem)[1])

    def infer(self, problem: Problem, memory: PyTree) -> Inference:
        last, forward = filter_forward(problem)
        later, (probs, _, pairs) = _backward(False, problem, forward.past, _Later.at_end(last))
        return Inference(
            Beliefs(probs, later.moves, pairs), likeliest_states(problem, probs), forward.log_density.sum()
        )

    def run(self, problem: Problem, memory: PyTree = None) -> Inference:
        """Without the path, which an E step does not need."""
        kept, moves, log_evidence = _propagate(problem, lambda one: (one.frames.probs, one.frames.pairs))
        probs, pairs = joined(kept, problem.padded)
        return Inference(Beliefs(probs, moves, pairs), None, log_evidence)  # type: ignore[arg-type]

    def smooth(self, task: Task) -> Posterior:
        kept, _, log_evidence = _propagate(task.problem, lambda one: one.marginals)
        marginals = joined(kept, len(task.sequence))
        return self.posterior(
            task, marginals, likeliest_path(task.problem, marginals.probs), log_evidence, True
        )
