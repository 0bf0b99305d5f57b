"""The discrete chain: forward-backward, Viterbi and sampling, exact with forbidden transitions.

A backward pass on log messages turns the posterior into a Markov chain that runs forward
(Lee 9.74). That chain holds posterior probabilities, so underflow in it loses nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from hdm_ppl.kernels import parallel
from hdm_ppl.kernels.frames import (
    Length,
    accelerated,
    at,
    following,
    is_real,
    previous,
    real_frames,
    scan_frames,
)

type Path = Int[Array, " T"]
type Probs = Float[Array, "T K"]
# Entry [t, i, j] is q(s[t] = j | s[t-1] = i). Every row of frame 0 holds q(s[0]).
type Transitions = Float[Array, "T K K"]


class Scores(NamedTuple):
    """The log factors of a chain. Pairwise scores that vary by frame ignore frame 0."""

    initial: Float[Array, " K"]
    pairwise: Float[Array, "K K"] | Float[Array, "T K K"]
    unary: Float[Array, "T K"]

    def frames(self) -> "_Frame":
        varying = self.pairwise if self.pairwise.ndim == 3 else None
        return _Frame(jnp.arange(len(self.unary)) == 0, varying, self.unary)

    def of_moves(self, frames: Array, earlier: Array, later: Array) -> Array:
        """The pairwise scores of moves into the given frames. The three indices broadcast."""
        return self.pairwise[(frames, earlier, later)[-self.pairwise.ndim :]]

    def moves_into(self, frame: "_Frame") -> Float[Array, "K K"]:
        return self.pairwise if frame.pairwise is None else frame.pairwise

    def pairwise_at(self, frame: "_Frame") -> Float[Array, "K K"]:
        return jnp.where(frame.is_first, self.initial, self.moves_into(frame))


class _Frame(NamedTuple):
    is_first: Array
    pairwise: Array | None
    unary: Array


def normalize(scores: Array, axis: int = -1) -> tuple[Array, Array]:
    """Probabilities and the log of their total. Scores that are all -inf give uniform ones."""
    top = scores.max(axis, keepdims=True)
    weights = jnp.exp(jnp.where(top > -jnp.inf, scores - top, 0))
    total = weights.sum(axis, keepdims=True)
    return weights / total, (top + jnp.log(total)).squeeze(axis)


def _in_parallel(states: int) -> bool:
    return accelerated() and states <= parallel.MOST_STATES


def _looking_ahead(scores: Scores, length: Length, best: bool) -> Float[Array, "T K K"]:
    """Each move's score with all that follows it, but for a constant at each frame."""
    tables = jax.vmap(scores.pairwise_at)(scores.frames()) + scores.unary[:, None]
    return tables + parallel.log_futures(tables, is_real(len(tables), length), best)[:, None]


def condition(scores: Scores, length: Length = None) -> tuple[Transitions, Float[Array, ""]]:
    """The posterior as a Markov chain, and the log of the sum over all paths."""
    if _in_parallel(len(scores.initial)):
        transitions, _ = normalize(moves := _looking_ahead(scores, length, best=False))
        # Any one path's score, less its log posterior probability, is the log of the sum.
        path = parallel.follow(moves.argmax(2))
        chosen = transitions[jnp.arange(len(path)), previous(path), path]
        log_total = path_score(scores, path, length) - real_frames(jnp.log(chosen), length).sum()
        return real_frames(transitions, length), log_total
    constant = jnp.exp(scores.pairwise) if scores.pairwise.ndim == 2 else None
    safe_total = float(jnp.finfo(scores.unary.dtype).tiny) ** 0.5

    def retreat(future: Array, frame: _Frame) -> tuple[Array, tuple[Array, Array]]:
        top = (future + frame.unary).max()
        ahead = future + frame.unary - top

        def in_logs() -> tuple[Array, Array]:
            return normalize(scores.pairwise_at(frame) + ahead)

        if constant is None:
            transitions, future = in_logs()
        else:
            # K exponentials in place of K^2, unless a row's whole weight may have underflowed.
            weights = constant * jnp.exp(ahead)
            total = weights.sum(1)
            transitions, future = lax.cond(
                ~frame.is_first & (total.min() > safe_total),
                lambda: (weights / total[:, None], jnp.log(total)),
                in_logs,
            )
        return future, (transitions, top)

    future, (transitions, tops) = scan_frames(
        retreat, jnp.zeros_like(scores.unary[0]), scores.frames(), length, reverse=True
    )
    return transitions, future[0] + tops.sum()


def marginals(transitions: Transitions, length: Length = None) -> Probs:
    if _in_parallel(transitions.shape[1]):
        return real_frames(parallel.chain_marginals(transitions), length)

    def advance(probs: Array, transition: Array) -> tuple[Array, Array]:
        probs = (probs[:, None] * transition).sum(0)
        return probs, probs

    start = jnp.zeros_like(transitions[0, 0]).at[0].set(1)
    return scan_frames(advance, start, transitions, length)[1]


def pair_marginals(transitions: Transitions, probs: Probs) -> Float[Array, "T K K"]:
    """q(s[t-1] = i, s[t] = j); zero at frame 0."""
    return previous(probs)[:, :, None] * transitions


class Summary(NamedTuple):
    probs: Probs
    moves: Float[Array, "K K"]  # expected transition counts
    log_total: Float[Array, ""]


def summarize(scores: Scores, length: Length = None) -> Summary:
    transitions, log_total = condition(scores, length)
    probs = marginals(transitions, length)
    return Summary(probs, pair_marginals(transitions, probs).sum(0), log_total)


def summarize_scaled(scores: Scores, length: Length = None) -> tuple[Summary, Bool[Array, ""]]:
    """The same for constant pairwise log probabilities, with no logs in the loops and no K^2 numbers a frame.

    It also says whether it is exact, which it is unless some state's whole future underflowed.
    """
    moves, real = jnp.exp(scores.pairwise), is_real(len(scores.unary), length)
    tops, backward = scores.unary.max(1, keepdims=True), lax.optimization_barrier(moves.T)

    # Each operation in a loop costs more than its arithmetic, so all else is done outside.
    def retreat(totals: Array, likelihood: Array) -> tuple[Array, Array]:
        ahead = likelihood * totals / totals.sum()
        return ahead @ backward, ahead

    def advance(reached: Array, ratio: Array) -> tuple[Array, Array]:
        weights = reached * ratio
        return weights @ moves, weights

    likelihoods = jnp.exp(scores.unary - tops)
    _, aheads = scan_frames(retreat, jnp.ones(len(moves)), likelihoods, length, reverse=True)
    # For the moves out of each frame; the last has none.
    totals = jnp.where(following(real)[:, None], following(aheads) @ backward, 1)
    start = jnp.exp(scores.initial)
    mass = start @ aheads[0]
    weights = scan_frames(advance, start / mass, aheads / totals, length)[1]
    log_total = real_frames(jnp.log(totals.sum(1)) + tops[:, 0], length).sum() + jnp.log(mass)
    summary = Summary(weights * totals, moves * (weights.T @ following(aheads)), log_total)
    return summary, jnp.minimum(totals.min(), mass) > float(jnp.finfo(moves.dtype).tiny) ** 0.5


def summarize_quickly(scores: Scores, length: Length, scaled: bool) -> tuple[Summary, Bool[Array, ""]]:
    """`summarize_scaled` where that is wanted and helps, and otherwise `summarize`."""
    if scaled and scores.pairwise.ndim == 2 and not _in_parallel(len(scores.initial)):
        return summarize_scaled(scores, length)
    summary = summarize(scores, length)
    return summary, jnp.isfinite(summary.log_total) | (not scaled)


def reverse_transitions(scores: Scores, length: Length = None) -> Transitions:
    """Entry [t, i, j] is q(s[t-1] = i | s[t] = j), defined even where q(s[t] = j) underflows."""

    def advance(past: Array, frame: _Frame) -> tuple[Array, Array]:
        transitions, past = normalize(past[:, None] + scores.pairwise_at(frame), axis=0)
        past += frame.unary
        return past - past.max(), transitions

    return scan_frames(advance, jnp.zeros_like(scores.unary[0]), scores.frames(), length)[1]


@jax.custom_jvp
def log_normalizer(scores: Scores, length: Length = None) -> Float[Array, ""]:
    """The log of the sum over all paths. Its gradient is the marginals, finite beside any -inf."""
    return condition(scores, length)[1]


@log_normalizer.defjvp
def _log_normalizer_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (scores, length), (change, _) = primals, tangents
    transitions, value = condition(scores, length)
    probs = marginals(transitions, length)
    pairs = pair_marginals(transitions, probs)
    pairs = pairs.sum(0) if scores.pairwise.ndim == 2 else pairs
    weights = Scores(probs[0], pairs, probs)
    return value, jnp.stack([jnp.vdot(*pair) for pair in zip(weights, change, strict=True)]).sum()


def viterbi(scores: Scores, length: Length = None) -> Path:
    """The backward pass keeps only the best totals; the forward one finds the best move from one state."""
    if _in_parallel(len(scores.initial)):
        choices = lax.argmax(_looking_ahead(scores, length, best=True), 2, jnp.int32)
        return real_frames(parallel.follow(choices), length)

    def retreat(future: Array, frame: _Frame) -> tuple[Array, Array]:
        ahead = future + frame.unary
        ahead -= ahead.max()
        return (scores.moves_into(frame).T + ahead[:, None]).max(0), ahead

    def advance(state: Array, frame: _Frame) -> tuple[Array, Array]:
        moves = at(scores.moves_into(frame), state)
        return (lax.argmax(jnp.where(frame.is_first, scores.initial, moves) + frame.unary, 0, jnp.int32),) * 2

    _, aheads = scan_frames(retreat, jnp.zeros_like(scores.unary[0]), scores.frames(), length, reverse=True)
    return scan_frames(advance, jnp.int32(0), scores.frames()._replace(unary=aheads), length)[1]


def choose(probs: Float[Array, " K"], uniform: Float[Array, ""]) -> Int[Array, ""]:
    """The state that a uniform number in [0, 1) selects; never one of probability zero."""
    states = jnp.arange(len(probs))
    cumulative = jnp.where(states <= states[:, None], probs, 0).sum(1)
    return (cumulative <= uniform * cumulative[-1]).sum(dtype=jnp.int32)


def sample_path(transitions: Transitions, uniforms: Float[Array, " T"], length: Length = None) -> Path:
    if _in_parallel(transitions.shape[1]):
        return real_frames(
            parallel.follow(jax.vmap(jax.vmap(choose, (0, None)))(transitions, uniforms)), length
        )

    def advance(state: Array, frame: tuple[Array, Array]) -> tuple[Array, Array]:
        state = choose(at(frame[0], state), frame[1])
        return state, state

    return scan_frames(advance, jnp.int32(0), (transitions, uniforms), length)[1]


def path_score(scores: Scores, path: Path, length: Length = None) -> Float[Array, ""]:
    frames = jnp.arange(1, len(path))
    moves = jnp.concatenate([scores.initial[path[:1]], scores.of_moves(frames, path[:-1], path[1:])])
    terms = moves + scores.unary[jnp.arange(len(path)), path]
    return jnp.where(is_real(len(path), length), terms, 0).sum()
