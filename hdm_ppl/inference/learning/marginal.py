"""Learning on the forward pass's likelihood, with the states and the latent path integrated out."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.infer import NUTS

from hdm_ppl.inference.filtering import filter_forward
from hdm_ppl.inference.learning.checkpoint import Checkpoint
from hdm_ppl.inference.learning.draws import (
    FIRST_CLIMB,
    Coordinates,
    fit_at,
    fit_of_draws,
    judged,
    read_at,
    require_priors,
    run_chains,
    values_at,
)
from hdm_ppl.inference.learning.em import Learner
from hdm_ppl.inference.learning.gradient import Point, minimize
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.vem import FitMethod
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.stepping import Loop, Span, nuts_block
from hdm_ppl.kernels.discrete_chain import log_normalizer
from hdm_ppl.kernels.frames import real_frames
from hdm_ppl.system.features import Feature
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.sequence import stack
from hdm_ppl.system.system import System


def forward_log_likelihood(system: System, data: Padded) -> Float[Array, ""]:
    """Of a stack of sequences, and differentiable. Exact for one state or known states."""

    def one(data: Padded) -> Array:
        problem = system.problem(data, differentiable=True)
        if not system.state_dim:
            return log_normalizer(problem.scores(problem.evidence.value), data.length)
        _, frames = filter_forward(problem._replace(length=None))
        return real_frames(frames.log_density, data.length).sum()

    return lax.map(jax.checkpoint(one) if len(data.y) > 1 else one, data).sum()


@dataclass(frozen=True)
class MarginalFit(FitMethod):
    """L-BFGS or NUTS on the forward likelihood, from EM's estimate. Approximate for several states.

    Args:
        sample: draw the `sample` sites by NUTS, in place of optimising every site.
        max_iterations: of L-BFGS.
        draws, warmup, chains: of NUTS.
    """

    sample: bool = False
    max_iterations: int = 300
    draws: int = 500
    warmup: int = 300
    chains: int = 2

    name = "marginal"
    can_resume = False
    lacks = frozenset({Feature.NONLINEAR, Feature.VAST})

    def fit(self, learner: Learner, checkpoint: Checkpoint) -> Fit:
        reading = learner.reading
        if self.sample:
            require_priors(reading, self.name)
        data, run = stack(reading.sequences), FIRST_CLIMB.climb(learner, checkpoint)
        coordinates = Coordinates.about(reading, run, reading.sampled if self.sample else reading.sites)
        zero = 0 * coordinates.scale

        @jax.jit
        def loss(z: Point) -> Array:
            at = read_at(reading, coordinates, z)
            return -forward_log_likelihood(at.system, data) - at.log_prior - self.sample * at.log_jacobian

        if not self.sample:
            best, losses = compiled(lambda: minimize(loss, zero, 1 + zero, self.max_iterations))()
            history = -np.asarray(losses)[np.isfinite(np.asarray(losses))]
            result, _ = fit_at(learner, run, reading.compile(read_at)(coordinates, best).values, self.name)
            stopped_early = 0 < len(history) < self.max_iterations
            return replace(result, history=history, converged=stopped_early)

        def block(key: PRNGKeyArray, span: Span) -> Loop:
            start_key, run_key = jax.random.split(key)
            start = jax.random.normal(start_key, zero.shape)
            return nuts_block(NUTS(potential_fn=loss), run_key, start, self.warmup, self.draws, span)

        z, diverging = run_chains(block, self.warmup + self.draws, learner.seed, self.chains)
        return judged(
            fit_of_draws(learner, run, values_at(reading, coordinates, z), self.name),
            reading.sampled,
            diverging,
        )
