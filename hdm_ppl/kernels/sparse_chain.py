"""The discrete chain where moves are few: the passes over one block of frames, in logs.

A frame costs as much as the graph has moves, where `discrete_chain` pays for every pair of states.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from hdm_ppl.kernels.frames import at

# The score of what cannot happen. It is finite, so that no difference of two is NaN.
NEVER = -1e30
_UNROLLED = 64

type Nodes = Float[Array, " N"]
type Table = Float[Array, "B N"]


class Moves(NamedTuple):
    """A node is entered from itself, from the node before it, or through a junction.

    A junction joins each of its sources to each of its targets. A node is a source at most once,
    and a target at most once; the number N fills the empty places.
    """

    stay: Nodes
    advance: Nodes  # into each node, from the one before
    opens: Nodes  # one where entering the node is a switch, which a frame may weigh
    sources: Int[Array, "J P"]
    targets: Int[Array, "J Q"]
    weights: Float[Array, "J P Q"]


class Block(NamedTuple):
    unary: Table
    log_switch: Float[Array, " B"]
    length: Int[Array, ""]


def _places(table: Int[Array, "J P"], nodes: int) -> Int[Array, " N"]:
    """Where each node is in the flattened table, or just past its end."""
    return jnp.full(nodes + 1, table.size).at[table.ravel()].set(jnp.arange(table.size))[:-1]


# Without the barriers XLA fuses a gather or a shift with its neighbours, which then do not vectorise.
def _take(values: Array, index: Array) -> Array:
    """An index past the end gives NEVER."""
    taken = lax.optimization_barrier(jnp.take(lax.optimization_barrier(values).ravel(), index, mode="clip"))
    return jnp.where(index < values.size, taken, NEVER)


def _shifted(values: Nodes, by: int) -> Nodes:
    return lax.optimization_barrier(lax.pad(values, jnp.array(NEVER, values.dtype), [(by, -by, 0)]))


def _best(*terms: Array) -> Array:
    return reduce(lambda a, b: jnp.where(a > b, a, b), terms)


def _total(*terms: Array) -> Array:
    top = _best(*terms)
    return top + jnp.log(sum(jnp.exp(term - top) for term in terms))


def _cross(values: Float[Array, "J P"], weights: Float[Array, "J P Q"], best: bool) -> Float[Array, "J Q"]:
    """Through each junction, by the `best` source or by all. For all, the weights are out of logs."""
    top = jnp.zeros(()) if best else values.max(1, keepdims=True)
    values = values if best else jnp.exp(values - top)

    def take_in(source: Array, total: Array) -> Array:
        value, weight = at(values, source, 1)[:, None], at(weights, source, 1)
        return _best(total, value + weight) if best else total + value * weight

    # XLA does not vectorise a reduction over this axis, which makes it ten times slower.
    nothing, sources = jnp.full_like(weights[:, 0], NEVER * best), values.shape[1]
    total = lax.fori_loop(0, sources, take_in, nothing, unroll=min(sources, _UNROLLED))
    return total if best else top + jnp.log(total)


def forward(moves: Moves, before: Nodes, block: Block, best: bool) -> Table:
    """Each node's score up to each frame, over all paths or along the `best`."""
    entries, weights = _places(moves.targets, len(before)), moves.weights if best else jnp.exp(moves.weights)

    def advance(t: Array, state: tuple[Nodes, Table]) -> tuple[Nodes, Table]:
        (past, table), left = state, _take(state[0], moves.sources)
        crossed = _cross(left, weights, best)
        switch = moves.opens * at(block.log_switch, t)
        stayed, advanced = past + moves.stay, _shifted(past, 1) + moves.advance + switch
        terms = stayed, advanced, _take(crossed, entries) + switch
        reached = _best(*terms) if best else _total(*terms)
        past = _best(reached + at(table, t), jnp.array(NEVER))
        return past, lax.dynamic_update_index_in_dim(table, past, t, 0)

    return lax.fori_loop(0, block.length, advance, (before, block.unary))[1]


def backward(moves: Moves, after: Nodes, block: Block) -> tuple[Nodes, Table]:
    """What follows each node, over all paths: from the frame before the block, and from each in it."""
    exits, weights = _places(moves.sources, len(after)), jnp.exp(moves.weights).swapaxes(1, 2)

    def retreat(count: Array, state: tuple[Nodes, Table]) -> tuple[Nodes, Table]:
        (future, table), t = state, block.length - 1 - count
        ahead = future + at(block.unary, t)
        entered = ahead + moves.opens * at(block.log_switch, t)
        crossed = _take(_cross(_take(entered, moves.targets), weights, best=False), exits)
        earlier = _total(ahead + moves.stay, _shifted(entered + moves.advance, -1), crossed)
        return jnp.maximum(earlier, NEVER), lax.dynamic_update_index_in_dim(table, future, t, 0)

    return lax.fori_loop(0, block.length, retreat, (after, block.unary))


def trace(
    moves: Moves, before: Nodes, table: Table, block: Block, last: Int[Array, ""]
) -> tuple[Int[Array, ""], Int[Array, " B"]]:
    """The best path that ends in the node `last`, and its node in the frame before the block."""
    entries, width = _places(moves.targets, len(before)), moves.targets.shape[1]

    def retreat(count: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (node, path), t = state, block.length - 1 - count
        junction, target = jnp.divmod(entries[node], width)
        origins = jnp.concatenate([jnp.stack([node, node - 1]), moves.sources[junction]])
        crossing = jnp.where(junction < len(moves.sources), moves.weights[junction, :, target], NEVER)
        entering = jnp.append(moves.advance[node], crossing) + moves.opens[node] * block.log_switch[t]
        pasts = jnp.where(t > 0, table[t - 1, origins], before[origins])
        pasts = jnp.where((origins >= 0) & (origins < len(before)), pasts, NEVER)
        return origins[(pasts + jnp.append(moves.stay[node], entering)).argmax()], path.at[t].set(node)

    return lax.fori_loop(0, block.length, retreat, (last, jnp.zeros(len(table), jnp.int32)))
