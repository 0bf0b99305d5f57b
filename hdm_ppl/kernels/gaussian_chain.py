"""The Gaussian chain: filter, smoother and sampler.

A backward pass in information form turns the posterior into a Markov chain that runs forward.
It inverts no covariance, so singular noise and very wide starts need no special care.
"""

from typing import Any, NamedTuple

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
    map_frames,
    previous,
    real_frames,
    repeats_previous,
    scan_frames,
)
from hdm_ppl.kernels.gaussian import Conditional, Elimination, Moments, Potential, Step, absorb
from hdm_ppl.kernels.small import Matrix, Vector, diagonal, dot, factor, matvec, outer


class Steps(NamedTuple):
    """One step a frame: row `rows[t]` of the table, or row t. The first has a zero matrix."""

    table: Any  # a `Step` or a `Quadratic`, with a leading axis
    rows: Int[Array, " T"] | None = None
    drive: Float[Array, "T n"] | None = None  # added to the bias

    def frames(self) -> Any:
        return self.table if self.rows is None else self.rows, self.drive

    def read(self, frame: Any) -> Any:
        return (frame[0] if self.rows is None else at(self.table, frame[0])).driven(frame[1])

    def zero_moments(self) -> Moments:
        matrix = jnp.zeros_like(self.table[0][0])
        return Moments(matrix[0], matrix)


class Conditioned(NamedTuple):
    """For each frame: x[t] given x[t-1] and all the data, and what later frames say of x[t]."""

    conditionals: Conditional
    future_gradient: Float[Array, "T n"]  # at the origin
    future_precision: Float[Array, "T n n"]
    log_det: Float[Array, " T"]  # of the conditional's precision; for a `Step`, in units of its noise


class Smoothed(NamedTuple):
    moments: Moments
    cross: Float[Array, "T n n"]  # Cov(x[t], x[t-1])
    log_evidence: Float[Array, ""]  # NaN for quadratics, which have no constant


def filter_step(moments: Moments, step: Step, potential: Potential) -> tuple[Moments, Array]:
    """The next filtered moments, and the log of the frame's predictive density."""
    predicted = step.predict(moments)
    root = factor(predicted.cov).root
    whitened = absorb(predicted.mean, root, potential)
    return whitened.moments(root), whitened.log_mass


def filter_chain(
    steps: Steps, potentials: Potential, length: Length = None
) -> tuple[Moments, Float[Array, " T"]]:
    """The moments of x[t] given frames 0 to t, and each frame's log predictive density."""

    def advance(moments: Moments, frame: tuple) -> tuple[Moments, tuple]:
        moments, log_density = filter_step(moments, steps.read(frame[0]), frame[1])
        return moments, (moments, log_density)

    return scan_frames(advance, steps.zero_moments(), (steps.frames(), potentials), length)[1]


def _unchanged(new: Matrix, old: Matrix) -> Bool[Array, ""]:
    scale = jnp.sqrt(jnp.abs(diagonal(new)))
    return (jnp.abs(new - old) <= 32 * jnp.finfo(new.dtype).eps * outer(scale, scale)).all()


def _condition_in_parallel(steps: Steps, potentials: Potential, length: Length) -> Conditioned:
    def given(
        frame: Any, potential: Potential, gradient: Vector, precision: Matrix
    ) -> tuple[parallel.Stretch, Array]:
        step, precision = steps.read(frame), potential.precision + precision
        found = step.eliminate(precision)
        bias, left = step.solve(found, potential.gradient_at_zero() + gradient, precision)
        stretch = parallel.Stretch(Conditional(found.matrix, bias, found.cov), left, found.precision)
        return stretch, jnp.log(found.narrowing.pivots).sum()

    alone, _ = jax.vmap(given, (0, 0, None, None))(steps.frames(), potentials, *steps.zero_moments())
    future = parallel.gaussian_futures(alone, is_real(len(alone.gradient), length))
    whole, log_det = jax.vmap(given)(steps.frames(), potentials, *future)
    return real_frames(Conditioned(whole.conditional, *future, log_det), length)


def condition(steps: Steps, potentials: Potential, length: Length = None) -> Conditioned:
    """The backward pass. Where frames repeat and its matrices have settled, it reuses them."""
    if accelerated():
        return _condition_in_parallel(steps, potentials, length)
    origin, flat = steps.zero_moments()
    repeats = None if steps.rows is None else following(repeats_previous(steps.rows, potentials.precision))

    def retreat(later: tuple[Vector, Elimination, Array], frame: tuple) -> tuple[tuple, Conditioned]:
        future_gradient, last, settled = later
        step, potential, repeat = steps.read(frame[0]), frame[1], frame[2]
        precision = potential.precision + last.precision

        def renew() -> tuple[Elimination, Array]:
            new = step.eliminate(precision)
            return new, _unchanged(new.precision, last.precision)

        new, settled = (
            renew() if repeat is None else lax.cond(settled & repeat, lambda: (last, settled), renew)
        )
        bias, gradient = step.solve(new, potential.gradient_at_zero() + future_gradient, precision)
        log_det = jnp.log(new.narrowing.pivots).sum()
        conditional = Conditional(new.matrix, bias, new.cov)
        return (gradient, new, settled), Conditioned(conditional, future_gradient, last.precision, log_det)

    shapes = jax.eval_shape(at(steps.table, 0).eliminate, flat)
    end = origin, jax.tree.map(jnp.zeros_like, shapes), jnp.array(False)
    return scan_frames(retreat, end, (steps.frames(), potentials, repeats), length, reverse=True)[1]


def smooth_conditioned(
    steps: Steps, potentials: Potential, chain: Conditioned, length: Length = None
) -> Smoothed:
    """The forward pass. It takes the evidence at the posterior mean, where no large terms cancel."""

    def advance(before: Moments, frame: tuple) -> tuple[Moments, Smoothed]:
        step, potential, conditional = steps.read(frame[0]), frame[1], frame[2]
        moments, cross = conditional.push(before)
        noise = step.noise(before.mean, moments.mean) if isinstance(step, Step) else jnp.full(1, jnp.nan)
        return moments, Smoothed(
            moments, cross, potential.about(moments.mean).value - 0.5 * dot(noise, noise)
        )

    frames = steps.frames(), potentials, chain.conditionals
    if accelerated():
        _, smoothed = map_frames(
            advance, length, previous(parallel.chain_moments(chain.conditionals)), frames
        )
    else:
        _, smoothed = scan_frames(advance, steps.zero_moments(), frames, length)
    return smoothed._replace(log_evidence=(smoothed.log_evidence - 0.5 * chain.log_det).sum())


def smooth_chain(steps: Steps, potentials: Potential, length: Length = None) -> Smoothed:
    return smooth_conditioned(steps, potentials, condition(steps, potentials, length), length)


def posterior_steps(chain: Conditioned, length: Length = None) -> Steps:
    return Steps(map_frames(Step.of, length, *chain.conditionals))


def sample_chain(steps: Steps, noise: Float[Array, "T n"], length: Length = None) -> Float[Array, "T n"]:
    """The path that standard normal `noise` drives; with `posterior_steps`, a posterior draw."""

    def advance(x: Vector, frame: tuple) -> tuple[Vector, Vector]:
        step = steps.read(frame[0])
        x = step.expect(x) + matvec(step.root, frame[1])
        return x, x

    def driven(*frame: Any) -> Conditional:
        origin, none = steps.zero_moments()
        return Conditional(steps.read(frame[0]).matrix, advance(origin, frame)[0], none)

    if accelerated():
        return real_frames(
            parallel.chain_moments(map_frames(driven, length, steps.frames(), noise)).mean, length
        )
    return scan_frames(advance, steps.zero_moments().mean, (steps.frames(), noise), length)[1]
