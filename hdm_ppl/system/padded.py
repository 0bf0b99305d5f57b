"""Sequences as compiled code reads them: padded to a fixed size, and frame by frame."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hdm_ppl.system.checks import AnyArray
from hdm_ppl.system.part import Node

UNKNOWN = -1


class Frame(NamedTuple):
    """What an emission may read of one frame. `seen` is a single flag where no frame is partly missing."""

    y: Float[Array, "*T m"]  # zero where it is missing
    seen: Bool[Array, "*Tm"]
    inputs: Float[Array, "*T p"] | None = None
    noise: Float[Array, "*Tm m"] | None = None
    earlier: Float[Array, "*T lags*m"] | None = None  # y[t-1], y[t-2], ..., end to end


class Padded(Node):
    """A sequence, or a stack of them."""

    y: Float[AnyArray, "*S T m"]
    states: Int[AnyArray, "*S T"] | None
    transcript: Int[AnyArray, "*S L"] | None
    length: Int[AnyArray, "*S"]
    inputs: Float[AnyArray, "*S T p"] | None
    noise: Float[AnyArray, "*STm m"] | None
    log_switch: Float[AnyArray, "*S T"] | None
    partial_frames: bool

    static = ("partial_frames",)

    def frames(self, lags: int = 0) -> Frame:
        """With lags, the first frames only serve as the past of later ones, and count as not seen."""
        seen = ~jnp.isnan(self.y)
        y, earlier = jnp.where(seen, self.y, 0), None
        if lags:
            past = jnp.pad(y, ((lags, 0), (0, 0)))
            earlier = jnp.hstack([past[lags - lag : len(past) - lag] for lag in range(1, lags + 1)])
            seen &= jnp.arange(len(y))[:, None] >= lags
        return Frame(y, seen if self.partial_frames else seen[:, 0], self.inputs, self.noise, earlier)
