"""N-gram models of phones and of words, with interpolated Kneser-Ney smoothing."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

# How often each run of tokens occurs. The edge of a sentence is a token too.
type Counts = Counter[tuple]

PHONE_ORDER, WORD_ORDER = 3, 2
EDGE = ""  # among words; among phones it is silence

_DISCOUNT = 0.8


def grams_of(sentence: Sequence, order: int, edge: object) -> list[tuple]:
    """Each token and the final edge, after those before it. Edges in a row count as one."""
    tokens = [edge] * (order - 1)
    for token in (*sentence, edge):
        tokens += [token] * (token != edge or tokens[-1] != edge)
    return list(zip(*(tokens[start:] for start in range(order)), strict=False))


def count(sentences: Iterable[Sequence], order: int, edge: object) -> Counts:
    return Counter(gram for sentence in sentences for gram in grams_of(sentence, order, edge))


def _smoothed(counts: np.ndarray) -> np.ndarray:
    if counts.ndim == 1:
        return (counts + 1) / (counts + 1).sum()
    # A lower order counts the histories that a token follows, not how often it does.
    lower, totals = _smoothed((counts > 0).sum(0)), counts.sum(-1, keepdims=True)
    spared = np.where(totals > 0, _DISCOUNT * (counts > 0).sum(-1, keepdims=True), 1)
    return ((counts - _DISCOUNT).clip(0) + spared * lower) / totals.clip(1)


def log_probs(counts: Counts, tokens: Sequence, order: int) -> Float[np.ndarray, "*order"]:
    """Of the last axis's token after the others'. Runs with any other token are left out."""
    numbers, table = {token: number for number, token in enumerate(tokens)}, np.zeros((len(tokens),) * order)
    for gram, times in counts.items():
        if all(token in numbers for token in gram):
            table[tuple(numbers[token] for token in gram)] = times
    return np.log(_smoothed(table))
