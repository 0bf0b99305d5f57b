"""Beliefs as the emission and each stream see them, whichever modes the smoother ran on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hdm_ppl.inference.beliefs import Beliefs, Pair
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.system.layout import select
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.process import Index, look_up
from hdm_ppl.system.system import System


class Weighted(NamedTuple):
    probs: Float[Array, "T K"]
    moments: Moments  # given each of the K, or one for all


def fold(beliefs: Weighted, groups: Index, count: int) -> Weighted:
    """Merge modes into groups. A group without weight gets the moments over all modes."""
    probs, (mean, cov) = beliefs
    members = jax.nn.one_hot(groups, count)
    totals = probs @ members
    if mean.shape[-1] == 1:
        return Weighted(totals, jax.tree.map(lambda x: x.repeat(count, -1), beliefs.moments))
    some = totals[:, None] > jnp.finfo(totals.dtype).tiny ** 0.5
    shares = probs[..., None] * jnp.where(some, members / jnp.where(some, totals[:, None], 1), 1)
    merged = mean @ shares
    spread = mean[..., None] - merged[:, :, None]
    cov = jnp.einsum("tijk,tkg->tijg", cov, shares) + jnp.einsum(
        "tikg,tjkg,tkg->tijg", spread, spread, shares
    )
    return Weighted(totals, Moments(merged, cov))


class Emitting(NamedTuple):
    beliefs: Weighted  # about x
    entries: Index
    num_entries: int

    def by_entry(self) -> Weighted:
        return fold(*self)


def emitting(system: System, data: Padded, beliefs: Beliefs) -> Emitting:
    process, count = system.process, system.emission.num_entries(system.num_states)
    entries = jnp.arange(count) if beliefs.streams else system.entries(data)
    return Emitting(
        Weighted(beliefs.probs, process.layout.latent_moments(beliefs.pairs.after)), entries, count
    )


class Strand(NamedTuple):
    """Beliefs about one stream's stack, with its own state, node and entry for each of their modes."""

    beliefs: Beliefs
    data: Padded
    states: Index
    nodes: Index
    entries: Index


def strands(system: System, data: Padded, beliefs: Beliefs) -> list[Strand]:
    process, found = system.process, []
    for number, (alone, own) in enumerate(process.split(data)):
        if beliefs.streams:
            mine, modes = beliefs.streams[number], alone.table(own).streams[0]
        else:
            block, (before, after, cross) = process.layout.blocks[number], beliefs.pairs
            pairs = Pair(select(before, block), select(after, block), cross[:, block, block])
            mine, modes = beliefs._replace(pairs=pairs), process.table(data).streams[number]
        found.append(Strand(mine, own, *(look_up(index, modes) for index in alone.streams[0].modes())))
    return found
