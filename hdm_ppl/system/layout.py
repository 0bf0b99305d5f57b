"""Where x, the targets and the earlier frames sit in the stack of all streams."""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.kernels.gaussian import Moments, Potential
from hdm_ppl.system.checks import AnyArray
from hdm_ppl.system.stream import Stream

type Places = Int[np.ndarray, " size"]


class Layout(NamedTuple):
    latent: Places
    targets: Places
    blocks: tuple[slice, ...]  # each stream's share of the stack
    latent_blocks: tuple[slice, ...]  # and of x
    originals: Places  # for each place, the one that it copies
    delays: Places  # and from how many frames ago

    @property
    def size(self) -> int:
        return len(self.originals)

    @property
    def is_plain(self) -> bool:
        """Whether the stack is just x."""
        return len(self.latent) == self.size

    @property
    def free(self) -> Places:
        return np.concatenate([self.latent, self.targets])

    def stack(self, free: Float[Array, "T free"]) -> Float[Array, "T stack"]:
        """The whole stack, from x and the targets side by side."""
        if self.is_plain:
            return free
        placed = jnp.zeros((len(free), self.size), free.dtype).at[:, self.free].set(free)
        return placed[np.maximum(np.arange(len(free))[:, None] - self.delays, 0), self.originals]

    def fill(self, x: Float[AnyArray, "*T n"]) -> Float[AnyArray, "*T stack"]:
        """A stack at rest at x, and on its target."""
        sources = np.zeros((len(self.latent), self.size))
        for block, own in zip(self.blocks, self.latent_blocks, strict=True):
            if size := own.stop - own.start:
                sources[own, block] = np.tile(np.eye(size), (block.stop - block.start) // size)
        return x @ sources

    def latent_moments(self, moments: Moments) -> Moments:
        """Of x, from those of the stack by frame."""
        return moments if self.is_plain else select(moments, self.latent)

    def widen(self, potentials: Potential) -> Potential:
        """Potentials in x by frame, as potentials in the stack."""
        if self.is_plain:
            return potentials
        place = np.eye(self.size)[self.latent]
        center, value, gradient, precision = potentials
        center, gradient = (jnp.einsum("tnk,ni->tik", vector, place) for vector in (center, gradient))
        return Potential(center, value, gradient, jnp.einsum("tnmk,ni,mj->tijk", precision, place, place))


def select(moments: Moments, places: Places | slice) -> Moments:
    return Moments(moments.mean[:, places], moments.cov[:, places][:, :, places])


def layout_of(streams: tuple[Stream, ...]) -> Layout:
    return _layout(tuple((one.state_dim, one.target_dim, one.dynamics.stack_size) for one in streams))


@cache
def _layout(shapes: tuple[tuple[int, int, int], ...]) -> Layout:
    latent, targets, originals, delays = (list[int]() for _ in range(4))
    blocks, latent_blocks = [], []
    for size, target_size, total in shapes:
        first, free = len(originals), max(size + target_size, 1)
        blocks.append(slice(first, first + total))
        latent_blocks.append(slice(len(latent), len(latent) + size))
        latent += range(first, first + size)
        targets += range(first + size, first + size + target_size)
        originals += [*range(first, first + free), *(first + copy % size for copy in range(total - free))]
        delays += [0] * free + [1 + copy // size for copy in range(total - free)]
    places = [np.array(values, int) for values in (latent, targets, originals, delays)]
    return Layout(places[0], places[1], tuple(blocks), tuple(latent_blocks), places[2], places[3])
