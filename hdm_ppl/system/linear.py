"""The linear Gaussian parts: start, dynamics and emission."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hdm_ppl.kernels.frames import Length
from hdm_ppl.kernels.gaussian import Potential, Step
from hdm_ppl.kernels.observation import reduce_frames
from hdm_ppl.system.checks import AnyArray, check_cov
from hdm_ppl.system.part import Part

_SQUARE = ("latent", "latent")


class Regression(NamedTuple):
    """output = matrix input + bias + noise, for each state."""

    matrix: Float[AnyArray, "K output input"]
    bias: Float[AnyArray, "K output"]
    cov: Float[AnyArray, "K output output"]

    def as_step(self) -> Step:
        return Step.of(*(jnp.moveaxis(value, 0, -1) for value in self))


class LinearPart(Part):
    """A part with Gaussian noise `cov` about a linear function of its input."""

    def check(self) -> None:
        check_cov(self.title("cov"), vars(self)["cov"])

    def regression(self, num_states: int) -> Regression:
        return Regression(*(self.for_states(field, num_states) for field in self.axes))


class Gaussian(LinearPart):
    """The law of x[0]."""

    mean: Float[AnyArray, "*K n"]
    cov: Float[AnyArray, "*K n n"]

    axes = {"mean": ("latent",), "cov": _SQUARE}

    def regression(self, num_states: int) -> Regression:
        cov = self.for_states("cov", num_states)
        return Regression(0 * cov, self.for_states("mean", num_states), cov)


class LinearDynamics(LinearPart):
    """x' = matrix x + bias + noise. The noise may be singular."""

    matrix: Float[AnyArray, "*K n n"]
    bias: Float[AnyArray, "*K n"]
    cov: Float[AnyArray, "*K n n"]

    axes = {"matrix": _SQUARE, "bias": ("latent",), "cov": _SQUARE}


class TargetDynamics(LinearPart):
    """x' = matrix x + (I - matrix) target + noise: x approaches the target of its state."""

    matrix: Float[AnyArray, "*K n n"]
    targets: Float[AnyArray, "*K n"]
    cov: Float[AnyArray, "*K n n"]

    axes = {"matrix": _SQUARE, "targets": ("latent",), "cov": _SQUARE}

    def regression(self, num_states: int) -> Regression:
        matrix, targets, cov = super().regression(num_states)
        return Regression(matrix, targets - (matrix @ targets[..., None])[..., 0], cov)


class LinearEmission(LinearPart):
    """y = matrix x + bias + noise. The noise must have full rank."""

    matrix: Float[AnyArray, "*K m n"]
    bias: Float[AnyArray, "*K m"]
    cov: Float[AnyArray, "*K m m"]

    axes = {"matrix": ("channel", "latent"), "bias": ("channel",), "cov": ("channel", "channel")}

    def check(self) -> None:
        check_cov(self.title("cov"), self.cov, full_rank=True)

    def evidence(self, y: Float[Array, "T m"], partial_frames: bool, length: Length) -> Potential:
        """log p(y[t] | x, s), with a last axis for the states, of size one if they all agree."""
        axes = [None if self.is_shared(field) else 0 for field in self.axes]

        def reduce(matrix: Array, bias: Array, cov: Array) -> Potential:
            return reduce_frames(matrix, bias, cov, y, partial_frames, length)

        if 0 not in axes:
            return jax.tree.map(lambda leaf: leaf[..., None], reduce(self.matrix, self.bias, self.cov))
        return jax.vmap(reduce, tuple(axes), -1)(self.matrix, self.bias, self.cov)
