"""Pairs of an earlier and a later state: all of them, or only those that the chain allows.

Pairs sit on two last axes. The last is the later state, and the one before lists its sources.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def as_earlier[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x[..., :, None], tree)


def as_later[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x[..., None, :], tree)


class Links(NamedTuple):
    sources: Int[Array, "P K"] | None = None  # distinct in each column; None means every state
    onward: Int[Array, "S K"] | None = None  # each earlier state's pairs, numbered row by row; -1 for none

    def earlier[Tree](self, tree: Tree) -> Tree:
        if (sources := self.sources) is None:
            return as_earlier(tree)
        return jax.tree.map(lambda x: jnp.take(x, sources, -1, mode="clip"), tree)

    def pick(self, matrix: Float[Array, "K K"]) -> Float[Array, "P K"]:
        return matrix if self.sources is None else jnp.take_along_axis(matrix, self.sources, 0, mode="clip")

    def spread(self, logs: Float[Array, "P K"]) -> Float[Array, "K K"]:
        """Undo `pick`, with -inf for the other pairs."""
        if self.sources is None:
            return logs
        states = jnp.arange(logs.shape[-1])
        return jnp.where(self.sources[:, None] == states[:, None], logs[:, None], -jnp.inf).max(0)

    def sum_over_later(self, values: Float[Array, "*rest P K"]) -> Float[Array, "*rest K"]:
        if self.onward is None:
            return values.sum(-1)
        listed = jnp.take(values.reshape(*values.shape[:-2], -1), self.onward, -1, mode="clip")
        return jnp.where(self.onward >= 0, listed, 0).sum(-2)

    def log_share(self) -> Float[Array, ""] | float:
        """The log of the share of all states that one state has as sources."""
        return 0.0 if self.sources is None else jnp.log(len(self.sources) / self.sources.shape[1])


ALL_PAIRS = Links()
