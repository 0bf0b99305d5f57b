"""Iterated linearisation of a nonlinear or non-Gaussian emission (Deng 3.6), with step control.

Each round smooths under the emission's expansion, and moves the expansion towards that posterior.
For one path and Gaussian noise this is Gauss-Newton with a line search, so log p(x, y) never falls.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.beliefs import Beliefs, Marginals, marginals_of
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.task import Around, Task
from hdm_ppl.inference.views import emitting
from hdm_ppl.kernels.frames import real_frames
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.system.emission import Emission
from hdm_ppl.system.padded import Frame, Padded
from hdm_ppl.system.system import System

MOST_ROUNDS = 100
_TOLERANCE = 1e-6  # on what a whole step would gain, in nats a frame
_SHORTEST_STEP = 1e-6
# At the kinks of a piecewise linear function, the tangent keeps promising a little that no step delivers.
_KINK_STEP, _KINK_TOLERANCE = 0.1, 0.05
# States can flip to and fro with the expansion, which no line search sees; shorter steps settle that.
_ROUNDS_AT_FULL_STEP = 30


def emission_view(system: System, data: Padded, beliefs: Beliefs) -> Marginals:
    """The probabilities of the emission's entries, and the moments of x."""
    _, entries, count = emitting(system, data, beliefs)
    moments = system.process.layout.latent_moments(marginals_of(beliefs).moments)
    view = Marginals(beliefs.probs @ jax.nn.one_hot(entries, count), moments)
    view = jax.tree.map(lambda x: jnp.pad(x, [(0, len(data.y) - len(x))] + [(0, 0)] * (x.ndim - 1)), view)
    return real_frames(view, data.length)


@compiled
def _step(system: System, data: Padded, around: Around, posterior: Marginals, longest: float) -> Around:
    (old, old_pull, _), (probs, new), emission = around, posterior, system.emission
    move, frames = new.mean - old.mean, system.frames(data)

    def mixed(values: Array) -> Array:
        weights = probs.reshape(len(probs), *[1] * (values.ndim - 2), -1)
        return jnp.where(weights > 0, weights * values, 0).sum(-1)

    def log_density(part: Emission, x: Moments, frame: Frame) -> Array:
        return part.expected_log_density(x, frame) if part.averages else part.log_density(x.mean, frame)

    def fit_at(share: Array) -> Array:
        x = Moments(old.mean + share * move, old.cov)
        return mixed(
            emission.for_entries(
                lambda part: jax.vmap(Partial(log_density, part))(x, frames), system.num_states
            )
        ).sum()

    _, _, gradient, precision = jax.tree.map(mixed, system.evidence(data, data.length, old))
    bent = jnp.einsum("tij,tj->ti", precision, move)
    # At a posterior mean the prior's pull balances the evidence's gradient. That gives the prior's
    # curvature along the move, even where its noise is singular.
    new_pull = gradient - bent
    prior_curvature = jnp.maximum(jnp.vdot(move, new_pull - old_pull), 0)
    prior_slope = prior_curvature - jnp.vdot(move, new_pull)
    promise, start = 0.5 * (jnp.vdot(move, bent) + prior_curvature), fit_at(jnp.zeros(()))
    widening = precision @ (new.cov - old.cov) * emission.averages
    settled = promise + 0.25 * jnp.vdot(widening, widening.mT) < _TOLERANCE * data.length

    def too_long(share: Array) -> Array:
        gain = fit_at(share) - start + share * (prior_slope - 0.5 * share * prior_curvature)
        return ~(gain >= 0.5 * share * promise) & (share > _SHORTEST_STEP) & ~settled

    share: Float[Array, ""] = lax.while_loop(too_long, lambda share: share / 2, jnp.asarray(longest, float))
    moments, pull = jax.tree.map(lambda a, b: a + share * (b - a), (old, old_pull), (new, new_pull))
    return Around(moments, pull, settled | ((share < _KINK_STEP) & (promise < _KINK_TOLERANCE * data.length)))


def settle(
    system: System,
    data: Padded,
    infer: Callable[[Around | None], Marginals],
    around: Around | None,
    rounds: int = MOST_ROUNDS,
) -> Around:
    """`infer` gives the `emission_view` under an expansion, or with none, of the prior."""
    if around is None:
        mean, cov = infer(None).moments
        around = Around(Moments(mean, 0 * cov), 0 * mean)
    for count in range(rounds):
        longest = 1.0 if count < _ROUNDS_AT_FULL_STEP else 0.5
        around = _step(system, data, around._replace(converged=False), infer(around), longest)
        if around.converged:
            break
    return around


def linearized(task: Task, rounds: int = MOST_ROUNDS) -> Task:
    """The task with its emission expanded around the posterior, from `task.around` or the prior mean."""
    if task.system.is_linear:
        return task
    task, view, memory = replace(task, padded=task.data), Partial(emission_view, task.system, task.data), None

    def infer(around: Around | None) -> Marginals:
        nonlocal memory
        posterior, _, memory = Auto().expect(replace(task, around=around, memory=memory), view)
        return posterior

    return replace(task, around=settle(task.system, task.data, infer, task.around, rounds))
