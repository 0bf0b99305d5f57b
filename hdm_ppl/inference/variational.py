"""What the two variational smoothers share: the state-averaged chain, and ascent on a bound."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from hdm_ppl.kernels.discrete_chain import Probs
from hdm_ppl.kernels.frames import at, map_frames
from hdm_ppl.kernels.gaussian import Potential, Quadratic, Step
from hdm_ppl.kernels.gaussian_chain import Steps
from hdm_ppl.kernels.switching import Cue, Problem
from hdm_ppl.system.features import NO_DENSITY, Feature

# Averaging log densities needs a density over the whole stack, and a chain that does not read x.
MEAN_FIELD_LACKS = NO_DENSITY | {Feature.HIGHER_ORDER, Feature.RECURRENT, Feature.VAST}


def quadratics(problem: Problem) -> Quadratic:
    """One row for the start and one for the dynamics, as in `problem.model.steps`."""
    return lax.map(Step.quadratic, problem.model.steps)


def terms_at(table: Quadratic, cue: Cue) -> Quadratic:
    return at(table, cue.row).driven(cue.drive)


def averaged_chain(problem: Problem, probs: Probs) -> tuple[Steps, Potential]:
    """The Gaussian chain whose log density is the average of log p(x, y | s), but for a constant."""
    table = quadratics(problem)

    def average(cue: Cue, probs: Array, evidence: Potential) -> tuple:
        terms = terms_at(table, cue), evidence.gradient_at_zero(), evidence.precision
        return jax.tree.map(lambda term: (term * probs).sum(-1), terms)

    steps, gradient, precision = map_frames(average, problem.length, problem.cues, probs, problem.evidence)
    return Steps(steps), Potential(
        jnp.zeros_like(gradient), jnp.zeros_like(gradient[:, 0]), gradient, precision
    )


class Ascent[State](NamedTuple):
    state: State
    bound: Float[Array, ""]
    converged: Bool[Array, ""]
    history: Float[Array, " iterations"]


def ascend[State](
    update: Callable[[State], tuple[State, Float[Array, ""]]],
    state: State,
    max_iterations: int,
    least_gain: Float[Array, ""],
) -> Ascent[State]:
    """Repeat `update` until the bound gains less than `least_gain`."""

    def unfinished(carry: tuple[int, Ascent]) -> Bool[Array, ""]:
        return (carry[0] < max_iterations) & ~carry[1].converged & ~jnp.isnan(carry[1].bound)

    def iterate(carry: tuple[int, Ascent]) -> tuple[int, Ascent]:
        count, last = carry
        state, bound = update(last.state)
        return count + 1, Ascent(
            state, bound, bound - last.bound < least_gain, last.history.at[count].set(bound)
        )

    start = Ascent(state, jnp.array(-jnp.inf), jnp.array(False), jnp.full(max_iterations, jnp.nan))
    return lax.while_loop(unfinished, iterate, (0, start))[1]
