"""Targets that are not one fixed point a state."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from hdm_ppl.system.checks import AnyArray, Param, array_module, check_cov, check_probs, is_traced, log_of
from hdm_ppl.system.part import Part


class RandomTargets(Part):
    """Targets drawn from N(mean, cov), or from a mixture of them with weights `probs`.

    They are drawn anew at each frame (Deng 4.2), or if `segmental` only when the state changes.
    """

    mean: Float[AnyArray, "*KC n"]
    cov: Float[AnyArray, "*KC n n"]
    probs: Float[AnyArray, "*K C"] | None = None
    segmental: bool = False

    axes = {"mean": ("latent",), "cov": ("latent", "latent"), "probs": ()}
    static = ("segmental",)

    def own_axes(self, field: str) -> tuple[str, ...]:
        return ("target_component",) * (self.probs is not None) + self.axes[field]

    def check(self) -> None:
        check_cov(self.title("cov"), self.cov)
        if self.probs is not None:
            check_probs(self.title("probs"), self.probs)

    @property
    def components(self) -> int:
        """A segmental target has one more, the last, in which it is held."""
        return (1 if self.probs is None else self.probs.shape[-1]) + self.segmental

    def by_component(self, field: str, num_states: int) -> Param:
        """Zero where the target is held."""
        value = self.for_states(field, num_states)
        value = value[:, None] if self.probs is None else value
        return array_module(value).concatenate([value, 0 * value[:, :1]], 1) if self.segmental else value

    def held(self) -> Float[np.ndarray, " C"]:
        return 1.0 * (np.arange(self.components) == self.components - self.segmental)

    def log_probs(self, num_states: int) -> tuple[Float[AnyArray, "K C"], Float[AnyArray, "K C"]]:
        """Of each component on entering a state, and on staying in it."""
        if self.probs is None:
            entering = log_of(np.tile(1 - self.held(), (num_states, 1)))
        else:
            entering = log_of(self.by_component("probs", num_states))
        return entering, log_of(np.tile(self.held(), (num_states, 1))) if self.segmental else entering


class Segments(NamedTuple):
    """For each frame: the share of its segment that has passed by its end, and the next segment's state."""

    progress: Float[Array, " T"]
    upcoming: Int[Array, " T"]


def segments_of(states: Int[AnyArray, " T"]) -> Segments:
    """The last segment is followed by itself. Padding has the state -1."""
    states, frames = jnp.asarray(states), jnp.arange(len(states))
    changes, edge = states[1:] != states[:-1], jnp.ones(1, bool)
    first = lax.cummax(jnp.where(jnp.concatenate([edge, changes]), frames, 0))
    end = lax.cummin(jnp.where(jnp.concatenate([changes, edge]), frames + 1, len(frames)), reverse=True)
    upcoming = jnp.append(states, -1)[end]
    return Segments((frames - first + 1) / (end - first), jnp.where(upcoming < 0, states, upcoming))


class AnticipatingTargets(Part):
    """A target that moves to the next segment's, by the segment's progress to the power `exponent` (Lee 5.3).

    Zero anticipates fully, and a large exponent only at the last frame. Every frame's state must be given.
    """

    mean: Float[AnyArray, "*K n"]
    exponent: Float[AnyArray, "*K"]

    axes = {"mean": ("latent",), "exponent": ()}

    def check(self) -> None:
        if not is_traced(self.exponent) and (self.exponent < 0).any():
            raise ValueError(f"{self.title('exponent')} must not be negative")

    def shifts(self, segments: Segments, num_states: int) -> Float[Array, "T K n"]:
        """How far the target has moved from each state's own."""
        targets = jnp.asarray(self.for_states("mean", num_states))
        share = segments.progress[:, None] ** self.for_states("exponent", num_states)
        return share[..., None] * (targets[segments.upcoming][:, None] - targets)
