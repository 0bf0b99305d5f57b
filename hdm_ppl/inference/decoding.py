"""The best path, the best few, and the posterior on a `Graph`, a block of frames at a time.

Where the graph only leads onwards, each block keeps just the nodes that the beam can reach, so
time and memory grow with the frames alone.
"""

import heapq
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.inference.graph import Graph, NodeScores, resized
from hdm_ppl.inference.precompiled import precompiled
from hdm_ppl.kernels import sparse_chain
from hdm_ppl.kernels.sparse_chain import NEVER, Block, Moves

# The scores of some frames for some nodes. They must be finite.
type Unary = Callable[[slice, slice], Float[np.ndarray, "frames nodes"]]

BLOCK = 128
BEAM = 300.0
_MOST_NODES = 4096  # that the beam may hold
_START = -1  # in place of a node, once a path is whole
_UNPRUNED = 512  # nodes, which cost less than cutting them out would


class Trellis(NamedTuple):
    graph: Graph
    unary: Unary
    frames: int
    log_switch: Float[np.ndarray, " T"] | None = None
    beam: float = BEAM


class Path(NamedTuple):
    score: float
    nodes: Int[np.ndarray, " T"]


class Occupancy(NamedTuple):
    """The posterior over one block. The nodes outside it were pruned."""

    frames: slice
    nodes: slice
    probs: Float[np.ndarray, "frames nodes"]


class _Pass(NamedTuple):
    frames: slice
    nodes: slice
    moves: Moves
    block: Block
    before: NodeScores
    table: Array
    offset: float  # of the table

    def scores(self, table: Any = None) -> Float[np.ndarray, "frames nodes"]:
        """Without the padding."""
        return np.asarray(self.table if table is None else table)[
            : self.block.length, : self.nodes.stop - self.nodes.start
        ]


@precompiled
def _best_forward(moves: Moves, before: Array, block: Block) -> Array:
    return sparse_chain.forward(moves, before, block, best=True)


@precompiled
def _summed_forward(moves: Moves, before: Array, block: Block) -> Array:
    return sparse_chain.forward(moves, before, block, best=False)


_backward, _trace = precompiled(sparse_chain.backward), precompiled(sparse_chain.trace)


def _within_reach(trellis: Trellis, first: int, scores: NodeScores, frames_left: int) -> slice:
    """Of the nodes in the beam, of which `scores` start at the node `first`."""
    graph, depth = trellis.graph, trellis.graph.depth
    if depth is None or graph.size <= _UNPRUNED:
        return slice(0, graph.size)
    own = depth[first : first + len(scores)]
    scores = np.where(depth[graph.final > NEVER].min() - own <= frames_left + BLOCK, scores, NEVER)
    near = np.abs(np.arange(len(scores)) - scores.argmax()) < _MOST_NODES // 2
    alive = np.flatnonzero(near & (scores >= scores.max() - min(trellis.beam, -NEVER / 2)))
    return slice(first + int(alive[0]), int(np.flatnonzero(depth <= own[alive].max() + BLOCK)[-1]) + 1)


def _sweep(trellis: Trellis, forward: Callable) -> tuple[NodeScores, list[_Pass], NodeScores]:
    """The scores of the first frame, the passes over the others, and how each node of the last would end."""
    graph, frames = trellis.graph, trellis.frames
    switches = np.zeros(frames) if trellis.log_switch is None else np.maximum(trellis.log_switch, NEVER)
    nodes = slice(0, int(np.flatnonzero(graph.initial > NEVER)[-1]) + 1)
    opening = scores = graph.initial[nodes] + trellis.unary(slice(0, 1), nodes)[0].astype(np.float32)
    passes: list[_Pass] = []
    offset = 0.0
    for start in range(1, frames, BLOCK):
        last, span = nodes, slice(start, min(start + BLOCK, frames))
        nodes = _within_reach(trellis, last.start, scores, frames - start)
        moves = passes[-1].moves if passes and nodes == last else jax.device_put(graph.window(nodes))
        unary, shape = trellis.unary(span, nodes).astype(np.float32, copy=False), (BLOCK, len(moves.stay))
        if unary.shape != shape:
            unary, given = np.zeros(shape, np.float32), unary
            unary[: len(given), : given.shape[1]] = given
        fields: Any = (
            unary,
            resized(switches[span].astype(np.float32), 0, BLOCK, 0),
            np.int32(span.stop - start),
        )
        if (top := scores.max()) < NEVER / 2:
            raise FloatingPointError("no path through the graph fits the frames")
        before, offset = resized(scores - top, nodes.start - last.start, len(moves.stay)), offset + float(top)
        passes.append(
            _Pass(span, nodes, moves, Block(*fields), before, forward(moves, before, Block(*fields)), offset)
        )
        scores = passes[-1].scores()[-1]
    ends = scores.astype(float) + graph.final[nodes]
    if ends.max() < NEVER / 2:
        raise FloatingPointError("no path through the graph fits the frames")
    return opening, passes, ends + offset


def _search(trellis: Trellis, forward: Callable) -> tuple[NodeScores, list[_Pass], NodeScores]:
    """If the beam loses every path that could finish, it is taken off."""
    try:
        return _sweep(trellis, forward)
    except FloatingPointError:
        return _sweep(trellis._replace(beam=np.inf), forward)


def best_path(trellis: Trellis) -> Path:
    _, passes, ends = _search(trellis, _best_forward)
    path = np.empty(trellis.frames, int)
    node = int(ends.argmax()) + (passes[-1].nodes.start if passes else 0)
    for one in reversed(passes):
        first = one.nodes.start
        earlier, nodes = _trace(one.moves, one.before, one.table, one.block, np.int32(node - first))
        path[one.frames], node = first + np.asarray(nodes)[: one.block.length], first + int(earlier)
    path[0] = node
    return Path(float(ends.max()), path)


def _softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def posterior(trellis: Trellis) -> tuple[float, list[Occupancy]]:
    """The log of the sum over all paths, and each frame's probabilities."""
    opening, passes, ends = _search(trellis, _summed_forward)
    future, first, blocks = trellis.graph.final, 0, []
    while passes:
        one = passes.pop()
        after = resized(future, one.nodes.start - first, len(one.before))
        earlier, table = _backward(one.moves, after - after.max(), one.block)
        future, first = np.asarray(earlier), one.nodes.start
        blocks.append(Occupancy(one.frames, one.nodes, _softmax(one.scores() + one.scores(table))))
    probs = _softmax(opening + resized(future, -first, len(opening)))
    blocks.append(Occupancy(slice(0, 1), slice(0, len(opening)), probs[None]))
    return float(np.logaddexp.reduce(ends)), blocks[::-1]


class _Tail(NamedTuple):
    """The end of a path: its best score after each last frame of the node before it, and what it spells."""

    scores: Float[np.ndarray, " T"]
    names: tuple


def best_paths(trellis: Trellis, name_of: Callable[[int], Hashable | None]) -> Iterator[tuple[float, tuple]]:
    """The score of the best path that spells each run of names, and the names, best first.

    An A* search backwards through the nodes, which the forward scores guide exactly.
    """
    graph, frames = trellis.graph._replace(depth=None), trellis.frames
    opening, passes, _ = _sweep(trellis._replace(graph=graph), _best_forward)
    first = resized(opening, 0, graph.size)
    pasts = np.vstack([first, *(one.scores() for one in passes)]).T
    offsets = np.concatenate([[0.0], *(np.full(int(one.block.length), one.offset) for one in passes)])
    unary = trellis.unary(slice(0, frames), slice(0, graph.size)).T
    switches = np.zeros(frames) if trellis.log_switch is None else np.maximum(trellis.log_switch, NEVER)
    queue: list[tuple[float, int, int, float, _Tail]] = []
    order, seen, predecessors = count(), set(), cache(graph.predecessors)

    def offer(origins: np.ndarray, moves: np.ndarray, tail: _Tail) -> None:
        totals = moves + (pasts[origins] + (offsets + tail.scores)).max(1)
        for total, node, move in zip(totals.tolist(), origins.tolist(), moves.tolist(), strict=True):
            if total > NEVER / 2:
                heapq.heappush(queue, (-total, -next(order), node, move, tail))

    last = np.flatnonzero(graph.final > NEVER)
    offer(last, graph.final[last], _Tail(np.append(np.full(frames - 1, NEVER), 0), ()))
    while queue:
        cost, _, node, move, rest = heapq.heappop(queue)
        names = rest.names if node == _START or (name := name_of(node)) is None else (name, *rest.names)
        if (node, names) in seen:
            continue
        seen.add((node, names))
        if node == _START:
            yield -cost, names
            continue
        # The best frame at which to leave the node, for each at which it is entered, is a running maximum.
        stay = float(graph.moves.stay[node])
        running = np.cumulative_sum(unary[node] + stay, dtype=float, include_initial=True)
        entered = (
            np.maximum.accumulate((running[1:] + rest.scores)[::-1])[::-1] - running[:-1] + (move - stay)
        )
        tail = _Tail(resized(entered + graph.moves.opens[node] * switches, 1, frames), names)
        if (whole := graph.initial[node] + entered[0]) > NEVER / 2:
            heapq.heappush(queue, (-whole, -next(order), _START, 0, tail))
        offer(*predecessors(node), tail)
