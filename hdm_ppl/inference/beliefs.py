"""A posterior as compiled code holds it, in the one form that smoothing and learning both read."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.inference.blocks import resized
from hdm_ppl.kernels import discrete_chain
from hdm_ppl.kernels.discrete_chain import Path, Probs, Scores
from hdm_ppl.kernels.frames import previous, real_frames
from hdm_ppl.kernels.gaussian import Moments, collapse
from hdm_ppl.kernels.gaussian_chain import Smoothed
from hdm_ppl.kernels.small import outer
from hdm_ppl.kernels.switching import Problem


class Pair(NamedTuple):
    """The joint moments of x[t-1] and x[t], given s[t]."""

    before: Moments
    after: Moments
    cross: Float[Array, "*T n n K"]  # Cov(x[t], x[t-1])


class Beliefs(NamedTuple):
    """Moments are given s[t], on a last axis; where it has size one they hold for every state."""

    probs: Probs
    moves: Float[Array, "K K"]  # expected transition counts
    pairs: Pair
    # Where streams are inferred apart, their own beliefs. The rest is then over the emission's entries.
    streams: tuple["Beliefs", ...] = ()


def beliefs_of_chain(probs: Probs, moves: Float[Array, "K K"], smoothed: Smoothed) -> Beliefs:
    pairs = Pair(previous(smoothed.moments), smoothed.moments, smoothed.cross)
    return Beliefs(probs, moves, jax.tree.map(lambda x: x[..., None], pairs))


def beliefs_of_path(problem: Problem, path: Path, smoothed: Smoothed) -> Beliefs:
    probs = real_frames(jax.nn.one_hot(path, problem.num_states), problem.length)
    return beliefs_of_chain(probs, previous(probs).T @ probs, smoothed)


class Marginals(NamedTuple):
    probs: Probs
    moments: Moments  # of x[t], over all states


def marginals_of(beliefs: Beliefs) -> Marginals:
    """Lee 9.103, and the covariance of the same mixture."""
    moments = beliefs.pairs.after
    if moments.mean.shape[-1] == 1:
        return Marginals(beliefs.probs, jax.tree.map(lambda x: x[..., 0], moments))
    return Marginals(beliefs.probs, jax.vmap(collapse)(beliefs.probs, moments))


def blend[Tree](average: Tree, new: Tree, weight: Float[Array, ""] | float) -> Tree:
    """Update a running average. Frame-by-frame `Moments` become those of the mixture."""

    def mix(old: Moments | Array, new: Moments | Array) -> Moments | Array:
        mixed = jax.tree.map(lambda a, b: a + weight * (b - a), old, new)
        if isinstance(old, Moments) and isinstance(new, Moments):
            shift = new.mean - old.mean
            return Moments(mixed.mean, mixed.cov + weight * (1 - weight) * jax.vmap(outer)(shift, shift))
        return mixed

    return jax.tree.map(mix, average, new, is_leaf=lambda node: isinstance(node, Moments))


@jax.jit
def likeliest_states(problem: Problem, probs: Probs) -> Path:
    """The path that the chain allows with the highest product of marginal probabilities."""

    def possible(log_probs: Array) -> Array:
        return jnp.where(log_probs > -jnp.inf, 0.0, -jnp.inf)

    if problem.labels is not None:
        probs = probs @ (problem.labels[:, None] == problem.labels)
    unary = jnp.log(jnp.maximum(probs, jnp.finfo(probs.dtype).tiny)) + possible(problem.evidence.value)
    initial, pairwise, _ = problem.scores(unary)
    return discrete_chain.viterbi(Scores(possible(initial), possible(pairwise), unary), problem.length)


def likeliest_path(problem: Problem, probs: Any) -> Any:
    """`likeliest_states`, outside compiled code. A chain that forbids nothing needs no search."""
    model = problem.model
    is_free = all(np.isfinite(np.asarray(logs)).all() for logs in (model.log_initial, model.log_transitions))
    if is_free and problem.labels is None and problem.cues.log_switch is None:
        return np.asarray(probs).argmax(1)
    return likeliest_states(problem, resized(np.asarray(probs), problem.padded))
