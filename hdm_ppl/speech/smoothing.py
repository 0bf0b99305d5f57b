"""The model's posterior near a guess: iterated Kalman smoothing, as the residual adapts (Lee 7.5)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.kernels.frames import map_chunks
from hdm_ppl.kernels.gaussian import Potential
from hdm_ppl.kernels.gaussian_chain import smooth_chain
from hdm_ppl.speech.grid import CHUNK
from hdm_ppl.speech.model import RESIDUAL_SD
from hdm_ppl.system.padded import Frame, Padded
from hdm_ppl.system.system import System

# Steps in the logs stay where the tangent holds.
_REACH = np.repeat([0.15, 0.6], 4)


class Smoothed(NamedTuple):
    mean: Float[Array, "T 8"]
    variance: Float[Array, "T 8"]
    residual: Float[Array, " bands"]


def smooth_from(
    system: System, data: Padded, guess: Float[Array, "T 8"], pins: Float[Array, "*T 8"], rounds: int
) -> Smoothed:
    """`data` has every frame's state. `pins` are precisions that draw entries of x to the guess."""
    steps, frames = system.process.problem(data).steps_along(jnp.asarray(data.states)), system.frames(data)
    residual_precision = (jnp.asarray(frames.inputs) ** 2).sum(0) + RESIDUAL_SD**-2
    pins = jnp.broadcast_to(pins, guess.shape)

    def improve(_: Array, last: Smoothed) -> Smoothed:
        emission = system.emission.unchecked(residual=last.residual)

        def expand(x: Array, frame: Frame, pin: Array, guess: Array) -> tuple[Potential, Array]:
            tangent = emission.tangent(x, frame)
            pull = frame.inputs * (frame.y - emission.mean(x, frame))
            gradient, precision = tangent.gradient + pin * (guess - x), tangent.precision + jnp.diag(pin)
            return tangent._replace(gradient=gradient, precision=precision), pull

        potentials, pulls = map_chunks(jax.vmap(expand), CHUNK, data.length, last.mean, frames, pins, guess)
        mean, cov = smooth_chain(steps, potentials, data.length).moments
        change = (pulls.sum(0) - last.residual / RESIDUAL_SD**2) / residual_precision
        return Smoothed(
            last.mean + (mean - last.mean).clip(-_REACH, _REACH),
            jnp.diagonal(cov, 0, 1, 2),
            last.residual + change,
        )

    return jax.lax.fori_loop(
        0, rounds, improve, Smoothed(guess, 0 * guess, jnp.asarray(system.emission.residual))
    )
