"""Loops over the first `length` frames of padded arrays, so that one compilation serves many lengths."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

# None means every frame, and keeps the loop differentiable in reverse mode.
type Length = Int[Array, ""] | int | None


# XLA compiles a CPU loop into one function only while the arrays that it touches stay under
# 256 KiB; otherwise it dispatches every operation, several times slower. So loops run in blocks.
_BLOCK_BYTES = 100_000


# Tests set this, to run an accelerator's algorithms on the CPU. It is part of the key of compiled code.
AS_ACCELERATOR = jax.make_user_context(False)


def accelerated() -> bool:
    return AS_ACCELERATOR.value or jax.default_backend() != "cpu"


def at[Tree](tree: Tree, index: Int[Array, ""] | int, axis: int = 0) -> Tree:
    return jax.tree.map(
        lambda leaf: lax.dynamic_index_in_dim(
            leaf, index, axis % leaf.ndim, keepdims=False, allow_negative_indices=False
        ),
        tree,
    )


def _loop(step: Callable, carry: PyTree, frames: PyTree, outputs: PyTree, span: tuple, reverse: bool) -> Any:
    def body(count: Int[Array, ""], state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        t = span[0] + span[1] - 1 - count if reverse else count
        carry, output = step(state[0], at(frames, t))
        return carry, _write(state[1], jax.tree.map(lambda leaf: leaf[None], output), t)

    return lax.fori_loop(span[0], span[1], body, (carry, outputs))


def _write[Tree](whole: Tree, part: Tree, start: Int[Array, ""]) -> Tree:
    put = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0, allow_negative_indices=False)
    return jax.tree.map(put, whole, part)


def scan_frames[Carry](
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    frames: PyTree,
    length: Length,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """`lax.scan` that skips the padding and leaves its outputs zero there."""
    if length is None:
        return lax.scan(step, carry, frames, reverse=reverse)
    if accelerated():  # a loop of fixed length can be batched, and needs no word with the host

        def unless_padding(old: Carry, frame: tuple[Array, Any]) -> tuple[Carry, Any]:
            new, output = step(old, frame[1])
            return jax.tree.map(partial(jnp.where, frame[0]), new, old), output

        carry, outputs = lax.scan(
            unless_padding, carry, (is_real(len(jax.tree.leaves(frames)[0]), length), frames), reverse=reverse
        )
        return carry, real_frames(outputs, length)
    step = jax.jit(step)  # traced once for both uses below
    padded = len(jax.tree.leaves(frames)[0])
    _, shapes = jax.eval_shape(step, carry, at(frames, 0))
    outputs = jax.tree.map(lambda leaf: jnp.zeros((padded, *leaf.shape), leaf.dtype), shapes)
    frame_bytes = (
        sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((frames, outputs))) // padded
    )
    size = min(padded, max(1, _BLOCK_BYTES // frame_bytes))
    if size == padded:
        return _loop(step, carry, frames, outputs, (0, length), reverse)
    blocks = (length + size - 1) // size

    def run_block(count: Int[Array, ""], state: tuple[Carry, PyTree]) -> tuple[Carry, PyTree]:
        first = size * (blocks - 1 - count if reverse else count)
        start = jnp.minimum(first, padded - size)
        cut = partial(
            lax.dynamic_slice_in_dim, start_index=start, slice_size=size, allow_negative_indices=False
        )
        span = first - start, jnp.minimum(first + size, length) - start
        inputs, block = jax.tree.map(cut, (frames, state[1]))
        carry, block = _loop(step, state[0], inputs, block, span, reverse)
        return carry, _write(state[1], block, start)

    return lax.fori_loop(0, blocks, run_block, (carry, outputs))


def map_frames(function: Callable[..., Any], length: Length, *frames: PyTree) -> Any:
    if accelerated():
        return real_frames(jax.vmap(function)(*frames), length)
    return scan_frames(lambda _, frame: (None, function(*frame)), None, frames, length)[1]


def map_chunks(function: Callable[..., Any], size: int, length: Int[Array, ""], *frames: PyTree) -> Any:
    """Call `function` on `size` frames at a time, and skip the chunks that are all padding."""
    chunks = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), frames)
    results = map_frames(function, (length + size - 1) // size, *chunks)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), results)


def real_frames[Tree](tree: Tree, length: Length) -> Tree:
    """Zero the padding."""

    def mask(leaf: Array) -> Array:
        return jnp.where(
            is_real(len(leaf), length).reshape(-1, *[1] * (leaf.ndim - 1)), leaf, jnp.zeros_like(leaf)
        )

    return jax.tree.map(mask, tree)


def is_real(padded: int, length: Length) -> Bool[Array, " T"]:
    return jnp.arange(padded) < (padded if length is None else length)


def repeats_previous(*arrays: Array) -> Bool[Array, " T"]:
    """Whether each frame equals the one before in all the arrays."""
    same = [(x[1:] == x[:-1]).reshape(len(x) - 1, x[0].size).all(1) for x in arrays]
    return jnp.concatenate([jnp.array([False]), jnp.stack(same).all(0)])


def previous[Tree](tree: Tree) -> Tree:
    """Each frame's predecessor; zero at the first frame."""
    return jax.tree.map(lambda x: jnp.concatenate([jnp.zeros_like(x[:1]), x[:-1]]), tree)


def following[Tree](tree: Tree) -> Tree:
    """Each frame's successor; zero at the last frame."""
    return jax.tree.map(lambda x: jnp.concatenate([x[1:], jnp.zeros_like(x[:1])]), tree)
