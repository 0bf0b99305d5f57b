"""Checks on parameters. Values are checked only when they are concrete, not under `jit`."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

# NumPy's outside compiled code and JAX's inside it; their type stubs do not mix.
AnyArray = Any
type Param = Float[AnyArray, "..."]

# Loose enough for values that passed through float32.
_ROUNDING = 1e-5
_SINGULAR = 1e-13


def is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def array_module(value: object) -> ModuleType:
    """NumPy where it will do, as it needs no compiling."""
    return jnp if is_traced(value) else np


def as_numbers(name: str, value: Any) -> Param:
    """A private float64 copy, or a JAX array for traced values."""
    if is_traced(value):
        return value if isinstance(value, jax.Array) else jnp.asarray(value)
    if np.iscomplexobj(value):
        raise ValueError(f"{name} is complex; it must be real")
    try:
        numbers = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    numbers.flags.writeable = False
    return numbers


def as_param(name: str, value: ArrayLike, axes: tuple[str, ...], per_state: bool) -> Param:
    numbers = as_numbers(name, value)
    if numbers.ndim not in (len(axes), len(axes) + per_state) or numbers.size == 0:
        alone = f"({', '.join(axes)})"
        shapes = f"{alone}, or (state, {alone[1:]} for one a state" if per_state else alone
        raise ValueError(f"{name} has shape {numbers.shape}; its axes must be {shapes}")
    if not is_traced(numbers) and not np.isfinite(numbers).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return numbers


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} is {value!r}; it must be a whole number, at least {least}")


def check_positive(name: str, value: Param) -> None:
    if not is_traced(value) and not (np.asarray(value) > 0).all():
        raise ValueError(f"{name} must be positive")


def log_of(probs: Param) -> Param:
    """The log of renormalised probabilities, with a finite gradient at zeros."""
    xp = array_module(probs)
    logs = xp.where(probs > 0, xp.log(xp.where(probs > 0, probs, 1)), -xp.inf)
    return logs - xp.log(probs.sum(-1, keepdims=True))


def check_probs(name: str, probs: Param) -> None:
    if is_traced(probs):
        return
    if (probs < 0).any():
        raise ValueError(f"{name} has a negative probability, {probs.min():.6g}")
    totals = np.ravel(probs.sum(-1))
    worst = np.abs(totals - 1).argmax()
    if abs(totals[worst] - 1) > _ROUNDING:
        where = f"row {worst} of {name}" if probs.ndim == 2 else name
        raise ValueError(f"{where} sums to {totals[worst]:.6g}; it must sum to 1")


def _correlation(cov: Param) -> Param:
    scale = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))
    scale = np.where(scale > 0, scale, scale.max(initial=0) or 1)
    return cov / (scale[..., :, None] * scale[..., None, :])


def least_eigenvalues(cov: Param) -> Float[np.ndarray, "*K"]:
    """Of the correlation matrices, so that units do not matter."""
    return np.linalg.eigvalsh(_correlation(np.asarray(cov)))[..., 0]


def is_singular(cov: Param) -> Bool[np.ndarray, "*K"]:
    return least_eigenvalues(cov) <= _SINGULAR


def check_cov(name: str, cov: Param, full_rank: bool = False) -> None:
    if is_traced(cov):
        return
    correlation = _correlation(cov)
    if np.abs(correlation - correlation.swapaxes(-1, -2)).max() > _ROUNDING:
        raise ValueError(f"{name} is not symmetric; give a covariance matrix, not its square root")
    smallest = least_eigenvalues(cov).min()
    if smallest < -_ROUNDING:
        raise ValueError(f"{name} is not positive semi-definite: it has a negative eigenvalue")
    if full_rank and smallest <= _SINGULAR:
        raise ValueError(
            f"{name} is singular; it must be positive definite, so give every channel some noise"
        )


def as_names(title: str, names: Any, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    found = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(found) != count or len(set(found)) != count:
        raise ValueError(f"{title} is {names!r}; it must be {count} different names")
    return found
