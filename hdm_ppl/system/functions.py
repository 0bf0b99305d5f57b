"""Functions from x to the channels, for `NonlinearEmission`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hdm_ppl.system.checks import AnyArray, Param, array_module, as_numbers, check_positive
from hdm_ppl.system.part import Part


class Function(Part):
    """Any differentiable JAX function, called as `function(x, **params)`. All states share the `params`."""

    function: Callable[..., Array]
    params: dict[str, Any] = dataclasses.field(default_factory=dict)

    static = ("function",)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(
                f"the emission's function is a {type(self.function).__name__}, which cannot be called"
            )
        vars(self)["params"] = {
            name: as_numbers(self.title(name), value) for name, value in self.params.items()
        }

    def arrays(self) -> dict[str, Param]:
        return self.params

    def own_axes(self, field: str) -> tuple[str, ...]:
        return tuple(f"{field}_dim_{axis}" for axis in range(self.params[field].ndim))

    def __call__(self, x: Float[Array, " n"]) -> Float[Array, " m"]:
        return self.function(x, **self.params)


class Perceptron(Part):
    """output_weights sigmoid(hidden_weights x + hidden_bias): Deng 3.3."""

    hidden_weights: Float[AnyArray, "*K J n"]
    hidden_bias: Float[AnyArray, "*K J"]
    output_weights: Float[AnyArray, "*K m J"]

    axes = {
        "hidden_weights": ("hidden", "latent"),
        "hidden_bias": ("hidden",),
        "output_weights": ("channel", "hidden"),
    }

    def hidden(self, x: Float[AnyArray, "*T n"]) -> Float[AnyArray, "*T J"]:
        drive = x @ self.hidden_weights.T + self.hidden_bias
        return 0.5 + 0.5 * array_module(drive).tanh(0.5 * drive)

    def __call__(self, x: Float[Array, " n"]) -> Float[Array, " m"]:
        return jnp.asarray(self.output_weights @ self.hidden(x))


class RadialBasis(Part):
    """output_weights exp(-|x - centers|^2 / (2 widths^2)): Lee 4.2.3."""

    centers: Float[AnyArray, "*K J n"]
    widths: Float[AnyArray, "*K J"]
    output_weights: Float[AnyArray, "*K m J"]

    axes = {"centers": ("hidden", "latent"), "widths": ("hidden",), "output_weights": ("channel", "hidden")}

    def check(self) -> None:
        check_positive(self.title("widths"), self.widths)

    def hidden(self, x: Float[AnyArray, "*T n"]) -> Float[AnyArray, "*T J"]:
        # About the centres' mean, so that the expanded square loses no digits to an offset.
        x, centers = x - self.centers.mean(0), self.centers - self.centers.mean(0)
        distances = (x * x).sum(-1, keepdims=True) - 2 * x @ centers.T + (centers**2).sum(1)
        return array_module(distances).exp(-0.5 * distances / self.widths**2)

    def __call__(self, x: Float[Array, " n"]) -> Float[Array, " m"]:
        return jnp.asarray(self.output_weights @ self.hidden(x))


def output_shape(function: Any, state_dim: int) -> tuple[int, ...]:
    """Raises ValueError if the function cannot be compiled for an x of this size."""
    try:
        traced = jax.make_jaxpr(lambda part, x: part.of_state(0)(x))(function, jnp.zeros(state_dim))
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"the emission's function fails on a JAX array x of size {state_dim}: {error}"
        ) from error
    if any(isinstance(constant, jax.core.Tracer) for constant in traced.consts):
        raise ValueError(
            "the emission's function uses a JAX array that the program made; write function(x, "
            "name), and pass Function(function, {'name': array})"
        )
    return traced.out_avals[0].shape
