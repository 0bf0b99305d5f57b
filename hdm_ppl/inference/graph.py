"""Chains of many nodes and few moves, such as a transcript or a loop of words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from hdm_ppl.inference.runtime import power_of_two
from hdm_ppl.kernels.sparse_chain import NEVER, Moves

type NodeScores = Float[np.ndarray, " N"]

_FEWEST_NODES, _NODES_A_JUNCTION, _FEWEST_ARMS = 256, 8, 4  # round sizes compile less often


class Junction(NamedTuple):
    sources: Sequence[int] | np.ndarray
    targets: Sequence[int] | np.ndarray
    weights: ArrayLike = 0.0  # sources by targets


def resized(values: np.ndarray, start: int, size: int, filler: float = NEVER) -> np.ndarray:
    """`size` entries from `start` on, which may lie outside the array."""
    part = np.full(size, filler, values.dtype)
    inside = values[max(start, 0) : max(start + size, 0)]
    part[max(-start, 0) :][: len(inside)] = inside
    return part


def _scores(values: ArrayLike, nodes: int) -> NodeScores:
    return np.maximum(np.broadcast_to(values, nodes), NEVER).astype(np.float32)


class Graph(NamedTuple):
    """Every score is a log. `moves` holds NumPy arrays."""

    moves: Any
    initial: NodeScores
    final: NodeScores
    # Where no move leads back to an earlier node: the fewest frames before each. It allows pruning.
    depth: Int[np.ndarray, " N"] | None = None

    @staticmethod
    def of(
        stay: NodeScores,
        advance: ArrayLike,
        initial: ArrayLike,
        final: ArrayLike,
        junctions: Sequence[Junction] = (),
        opens: ArrayLike = 1.0,
        depth: Int[np.ndarray, " N"] | None = None,
    ) -> "Graph":
        nodes, count = len(stay), max(len(junctions), 1)
        arms = [max((len(one[side]) for one in junctions), default=1) for side in (0, 1)]  # type: ignore[arg-type]
        sources, targets = (np.full((count, size), nodes, np.int32) for size in arms)
        weights = np.full((count, *arms), NEVER, np.float32)
        for number, (left, right, scores) in enumerate(junctions):
            sources[number, : len(left)], targets[number, : len(right)] = left, right
            weights[number, : len(left), : len(right)] = np.maximum(scores, NEVER)
        moves: Any = *(_scores(x, nodes) for x in (stay, advance, opens)), sources, targets, weights
        return Graph(Moves(*moves), _scores(initial, nodes), _scores(final, nodes), depth)

    @staticmethod
    def line(stay: NodeScores, leave: NodeScores, opens: ArrayLike = 1.0) -> "Graph":
        """Every node in turn."""
        nodes = np.arange(len(stay))
        initial, final = np.where(nodes == 0, 0, NEVER), np.where(nodes == nodes[-1], 0, NEVER)
        return Graph.of(stay, np.append(NEVER, leave[:-1]), initial, final, opens=opens, depth=nodes)

    @property
    def size(self) -> int:
        return len(self.initial)

    def window(self, nodes: slice) -> Moves:
        """The moves among these nodes, padded. A loop is always whole, so it has one size as it is."""
        if self.depth is None:
            return self.moves
        *by_node, sources, targets, weights = self.moves
        size = max(power_of_two(nodes.stop - nodes.start), _FEWEST_NODES)
        inside = [(nodes.start <= table) & (table < nodes.stop) for table in (sources, targets)]
        used = np.flatnonzero(inside[0].any(1) & inside[1].any(1))
        count = max(power_of_two(len(used)), size // _NODES_A_JUNCTION)
        arms = -(-max(weights.shape[1:]) // _FEWEST_ARMS) * _FEWEST_ARMS
        ends = np.full((2, count, arms), size, np.int32)
        for end, table, kept in zip(ends, (sources, targets), inside, strict=True):
            end[: len(used), : table.shape[1]] = np.where(kept[used], table[used] - nodes.start, size)
        padded = np.full((count, arms, arms), NEVER, np.float32)
        padded[: len(used), : weights.shape[1], : weights.shape[2]] = weights[used]
        fields: Any = (
            *(
                resized(x[nodes], 0, size, filler)
                for x, filler in zip(by_node, (NEVER, NEVER, 0), strict=True)
            ),
            *ends,
            padded,
        )
        return Moves(*fields)

    def predecessors(self, node: int) -> tuple[Int[np.ndarray, " P"], Float[np.ndarray, " P"]]:
        """The other nodes that lead to this one, and the scores of those moves."""
        moves = self.moves
        junction, arm = np.nonzero(moves.targets == node)
        origins = np.append([node - 1], moves.sources[junction])
        scores = np.append(moves.advance[node], moves.weights[junction, :, arm])
        return origins[scores > NEVER / 2], scores[scores > NEVER / 2]
