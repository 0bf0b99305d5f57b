"""The sparse chain against dense recursions and enumeration."""

from itertools import groupby, islice, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from hdm_ppl.inference.decoding import Trellis, best_path, best_paths, posterior
from hdm_ppl.inference.graph import Graph, Junction


def random_loop(seed, nodes=7):
    rng = np.random.default_rng(seed)
    stay, advance, initial, final = np.where(
        rng.random((4, nodes)) < 0.3, -np.inf, rng.normal(size=(4, nodes))
    )
    stay, initial[0], final[0] = np.nan_to_num(stay, neginf=-2), 0, 0
    sources, targets = (np.split(rng.permutation(nodes)[:5], [3]) for _ in range(2))
    junctions = [
        Junction(a, b, rng.normal(size=(len(a), len(b)))) for a, b in zip(sources, targets, strict=True)
    ]
    opens = rng.integers(2, size=nodes)
    routes = np.full((3, nodes, nodes), -np.inf)  # a pair of nodes may be joined in more than one way
    routes[0, range(nodes), range(nodes)], routes[1, range(nodes - 1), range(1, nodes)] = stay, advance[1:]
    for a, b, weights in junctions:
        routes[2][np.ix_(a, b)] = weights

    def moves(log_switch, reduce):
        return reduce(routes + log_switch * np.array([0, 1, 1])[:, None, None] * opens, axis=0)

    return Graph.of(stay, advance, initial, final, junctions, opens), initial, final, moves


def dense_pass(initial, moves, unary, reduce):
    scores = [initial + unary[0]]
    for move, row in zip(moves, unary[1:], strict=True):
        scores.append(reduce(scores[-1][:, None] + move, axis=0) + row)
    return np.array(scores)


def path_score(path, initial, final, moves, unary):
    steps = sum(move[a, b] for move, a, b in zip(moves, path, path[1:], strict=False))
    return initial[path[0]] + steps + unary[range(len(path)), path].sum() + final[path[-1]]


@pytest.mark.parametrize(("seed", "frames"), [(0, 1), (1, 2), (2, 129), (3, 130), (4, 300)])
def test_a_loop_is_the_dense_chain(seed, frames):
    graph, initial, final, moves = random_loop(seed)
    unary, switches = 3 * np.random.default_rng(seed).normal(size=(frames, 7)) - 50, np.sin(np.arange(frames))
    trellis = Trellis(graph, lambda at, nodes: unary[at, nodes], frames, switches)

    best = [moves(one, np.max) for one in switches[1:]]
    score, path = best_path(trellis)
    assert_allclose(score, (dense_pass(initial, best, unary, np.max)[-1] + final).max(), rtol=1e-6)
    assert_allclose(path_score(path, initial, final, best, unary), score, rtol=1e-6)

    summed = [moves(one, logsumexp) for one in switches[1:]]
    past = dense_pass(initial, summed, unary, logsumexp)
    future = dense_pass(final, [one.T for one in summed[::-1]], unary[::-1], logsumexp)[::-1]
    total, blocks = posterior(trellis)
    assert_allclose(total, logsumexp(past[-1] + final), rtol=1e-6)
    found = np.vstack([np.pad(probs, ((0, 0), (0, 7 - nodes.stop))) for _, nodes, probs in blocks])
    assert_allclose(found, softmax(past + future - unary, 1), atol=3e-3)


def test_the_best_few_are_those_of_enumeration():
    rng = np.random.default_rng(0)
    moves, unary, ends = rng.normal(size=(3, 3)), rng.normal(size=(7, 3)), np.zeros(3)
    graph = Graph.of(
        moves.diagonal(), -np.inf, 0, 0, [Junction(range(3), range(3), moves - 1e31 * np.eye(3))]
    )
    best = {}
    for path in product(range(3), repeat=7):
        names = tuple(node for node, _ in groupby(path))
        best[names] = max(best.get(names, -np.inf), path_score(path, ends, ends, [moves] * 6, unary))
    scores, names = zip(
        *islice(best_paths(Trellis(graph, lambda a, b: unary[a, b], 7), int), 40), strict=True
    )
    assert list(names) == sorted(best, key=best.get, reverse=True)[:40]
    assert_allclose(scores, [best[one] for one in names], atol=1e-4)


def test_pruning_a_long_line_loses_nothing_and_asks_for_little():
    rng, nodes, asked = np.random.default_rng(0), 2000, []
    means = rng.normal(size=nodes)
    y = means.repeat(rng.integers(1, 5, nodes)) + 0.3 * rng.normal()
    y += 0.3 * rng.normal(size=len(y))

    def unary(frames, chosen):
        asked.append(chosen.stop - chosen.start)
        return -((y[frames, None] - means[chosen]) ** 2) / 0.18

    expected = []
    for combine in (np.maximum, np.logaddexp):
        scores = np.append(-((y[0] - means[0]) ** 2) / 0.18, np.full(nodes - 1, -np.inf))
        for value in y[1:]:
            scores = combine(scores - 0.5, np.append(-np.inf, scores[:-1]) - 1) - (value - means) ** 2 / 0.18
        expected.append(scores[-1])
    trellis = Trellis(Graph.line(np.full(nodes, -0.5), np.full(nodes, -1.0)), unary, len(y))
    score, path = best_path(trellis)
    assert_allclose([score, posterior(trellis)[0]], expected, rtol=1e-5)
    assert set(np.diff(path)) == {0, 1}
    assert max(asked) < nodes / 4


def test_too_few_frames_for_a_line():
    line = Graph.line(np.zeros(5), np.zeros(5))
    with pytest.raises(FloatingPointError, match="no path"):
        best_path(Trellis(line, lambda at, nodes: np.zeros((4, 5))[at, nodes], 4))
