"""Chains: how the discrete state moves."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hdm_ppl.system.checks import AnyArray, check_probs
from hdm_ppl.system.part import Part


def _log(probs: Float[Array, "*rows K"]) -> Float[Array, "*rows K"]:
    """The log of renormalised probabilities, with a finite gradient at zeros."""
    logs = jnp.where(probs > 0, jnp.log(jnp.where(probs > 0, probs, 1)), -jnp.inf)
    return logs - jnp.log(probs.sum(-1, keepdims=True))


class MarkovChain(Part):
    """`transition_probs[i, j]` is p(s[t] = j | s[t-1] = i). Zeros are allowed."""

    initial_probs: Float[AnyArray, " K"]
    transition_probs: Float[AnyArray, "K K"]

    axes = {"initial_probs": ("state",), "transition_probs": ("state", "state")}

    def check(self) -> None:
        for field in self.axes:
            check_probs(self.title(field), getattr(self, field))

    def log_probs(self) -> tuple[Float[Array, " K"], Float[Array, "K K"]]:
        return _log(self.initial_probs), _log(self.transition_probs)
