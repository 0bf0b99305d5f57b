"""Supports for sites with padding or missing entries."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints, transforms


class RealOrMissing(constraints.ParameterFreeConstraint):
    def __call__(self, x: Any) -> Array:
        return ~jnp.isinf(x)


class Ragged(constraints.Constraint):
    """A stack of real sequences. Its unconstrained form omits the padding, so no sampler wanders there."""

    event_dim = 3

    def __init__(self, lengths: tuple[int, ...]) -> None:
        self.lengths = lengths

    def __call__(self, x: Any) -> Array:
        return jnp.isfinite(x).all((-3, -2, -1))

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.zeros_like(prototype)

    def real_frames(self) -> Bool[np.ndarray, "S T"]:
        return np.arange(max(self.lengths)) < np.array(self.lengths)[:, None]

    def tree_flatten(self) -> tuple:
        return (), ((), {"lengths": self.lengths})

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, Ragged) and self.lengths == other.lengths


@transforms.biject_to.register(Ragged)
class _Pad(transforms.Transform):
    domain = constraints.real_matrix

    def __init__(self, codomain: Ragged) -> None:
        self.ragged = codomain

    @property
    def codomain(self) -> Ragged:
        return self.ragged

    def __call__(self, x: Any) -> Float[Array, "*batch S T n"]:
        return jnp.zeros(self.forward_shape(x.shape), x.dtype).at[..., self.ragged.real_frames(), :].set(x)

    def _inverse(self, y: Any) -> Float[Array, "*batch frames n"]:
        return y[..., self.ragged.real_frames(), :]

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        return jnp.zeros(x.shape[:-2])

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-2], *self.ragged.real_frames().shape, shape[-1])

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-3], sum(self.ragged.lengths), shape[-1])

    def tree_flatten(self) -> tuple:
        return (self.ragged,), (("ragged",), {})

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, _Pad) and self.codomain == other.codomain
