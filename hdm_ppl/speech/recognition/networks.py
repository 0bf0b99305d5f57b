"""Graphs of sub-phone states: for a transcript, a loop of phones, and a loop of words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.inference.graph import Graph, Junction
from hdm_ppl.kernels.sparse_chain import NEVER
from hdm_ppl.speech.recognition.dynamic import Nodes
from hdm_ppl.speech.recognition.inventory import SILENT, Spelling
from hdm_ppl.speech.recognition.transcripts import Script

ANY = NO_WORD = -1


class Durations(NamedTuple):
    """Each state's scores for staying and for leaving."""

    stay: Float[np.ndarray, " K"]
    leave: Float[np.ndarray, " K"]


class Network(NamedTuple):
    graph: Graph
    nodes: Nodes
    words: Int[np.ndarray, " N"]  # that each node is part of
    begins_word: np.ndarray


class Segments(NamedTuple):
    """The phones along a path."""

    starts: Int[np.ndarray, " L"]  # frames
    phones: Int[np.ndarray, " L"]
    words: Int[np.ndarray, " L"]
    begins_word: np.ndarray

    @staticmethod
    def along(network: Network, path: Int[np.ndarray, " T"]) -> "Segments":
        states = network.nodes.states[path]
        starts = np.flatnonzero((states % 3 == 0) & (np.diff(states, prepend=-1) != 0))
        return Segments(
            starts, states[starts] // 3, network.words[path[starts]], network.begins_word[path[starts]]
        )


def nodes_of(phones: Sequence[int] | np.ndarray, before: int = SILENT, after: int = SILENT) -> Nodes:
    around = np.array([before, *phones, after]).repeat(3)
    parts = np.arange(3 * len(phones)) % 3
    return Nodes(3 * around[3:-3] + parts, np.where(parts < 2, around[:-6], around[6:]))


def phone_line(phones: Sequence[int] | np.ndarray, durations: Durations) -> Network:
    nodes = nodes_of(phones)
    graph = Graph.line(durations.stay[nodes.states], durations.leave[nodes.states], nodes.states % 3 == 0)
    return Network(graph, nodes, np.full(graph.size, NO_WORD), np.zeros(graph.size, bool))


class _Chains:
    """Spellings side by side, each a run of nodes that no move yet joins to another."""

    def __init__(self, spellings: list[tuple[int, Spelling]], durations: Durations) -> None:
        runs = [nodes_of(phones, ANY, ANY) for _, phones in spellings]
        sizes = np.array([len(run.states) for run in runs])
        self.nodes = Nodes(*map(np.concatenate, zip(*runs, strict=True)))
        self.words = np.repeat([word for word, _ in spellings], sizes)
        self.first, self.last = sizes.cumsum() - sizes, sizes.cumsum() - 1
        self.stay, self.leave = (scores[self.nodes.states] for scores in durations)
        self.advance, self.initial, self.final = np.full((3, len(self.words)), NEVER)
        self.advance[1:] = self.leave[:-1]
        self.advance[self.first] = NEVER

    def network(self, junctions: list[Junction], depth: np.ndarray | None = None) -> Network:
        opens = self.nodes.states % 3 == 0
        graph = Graph.of(self.stay, self.advance, self.initial, self.final, junctions, opens, depth)
        begins = np.isin(np.arange(graph.size), self.first) & (self.words != NO_WORD)
        return Network(graph, self.nodes, self.words, begins)


def script_network(script: Script, durations: Durations) -> Network:
    """Any spelling of each word in turn, with or without a pause between. Its words are the slots."""
    spellings: list[tuple[int, Spelling]] = []
    gaps, choices, depth, reached = [], [], [], 0
    for number, (may_pause, slot) in enumerate(zip(script.pauses, [*script.slots, []], strict=True)):
        gaps.append([len(spellings)] * may_pause)
        spellings += [(NO_WORD, (SILENT,))] * may_pause
        choices.append(list(range(len(spellings), len(spellings) + len(slot))))
        spellings += [(number, phones) for phones in slot]
        depth += [reached + np.arange(3 * size) for size in [1] * may_pause + list(map(len, slot))]
        reached += 3 * min(map(len, slot), default=0)
    chains, junctions = _Chains(spellings, durations), []
    for before, gap, after in zip([[], *choices[:-1]], gaps, choices, strict=True):
        sources, targets = chains.last[before + gap], chains.first[gap + after]
        if len(sources) and len(targets):
            weights = np.tile(chains.leave[sources, None], len(targets))
            weights[len(before) :, : len(gap)] = NEVER
            junctions.append(Junction(sources, targets, weights))
    chains.initial[chains.first[gaps[0] + choices[0]]] = 0
    chains.final[chains.last[choices[-2] + gaps[-1]]] = 0
    return chains.network(junctions, np.concatenate(depth))


def word_loop(
    spellings: list[tuple[int, Spelling]], bigram: Float[np.ndarray, "V V"], durations: Durations
) -> Network:
    """Word 0 of the bigram is the sentence's edge. Each word has a pause of its own, which remembers it."""
    pause = NO_WORD, (SILENT,)
    chains = _Chains([pause, *(run for one in spellings for run in (one, pause))], durations)
    words = chains.words[chains.first[1::2]]
    histories, starts = np.append(0, words.repeat(2)), chains.first[1::2]
    chains.advance[chains.first[2::2]] = chains.leave[chains.last[1::2]]
    chains.initial[0], chains.initial[starts] = 0, bigram[0, words]
    chains.final[chains.last] = bigram[histories, 0]
    weights = bigram[np.ix_(histories, words)] + chains.leave[chains.last, None]
    return chains.network([Junction(chains.last, starts, weights)])


def phone_loop(trigram: Float[np.ndarray, "P P P"], durations: Durations) -> Network:
    """A unit for each pair of phones: the end of the first, and the start and middle of the second.

    So every state knows its neighbour, and the next phone is chosen knowing two.
    """
    units = 3 * np.arange(len(trigram) ** 2).reshape(trigram.shape[:2])
    first, second = np.indices(units.shape)
    states = np.stack([3 * first + 2, 3 * second, 3 * second + 1], -1).ravel()
    nodes = Nodes(states, np.stack([second, first, first], -1).ravel())
    advance, initial, final = np.full((3, len(states)), NEVER)
    advance[1:] = durations.leave[states[:-1]]
    advance[units] = NEVER
    initial[units[SILENT] + 1] = trigram[SILENT, SILENT]
    initial[units[SILENT, SILENT] + 1] = final[units[:, SILENT]] = final[units[:, SILENT] + 2] = 0
    junctions = [
        Junction(units[:, phone] + 2, units[phone], trigram[:, phone] + durations.leave[3 * phone + 1])
        for phone in range(len(trigram))
    ]
    graph = Graph.of(durations.stay[states], advance, initial, final, junctions, states % 3 == 0)
    return Network(graph, nodes, np.full(graph.size, NO_WORD), np.zeros(graph.size, bool))
