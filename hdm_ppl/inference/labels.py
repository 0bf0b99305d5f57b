"""Matching two numberings of the same states."""

import numpy as np
from jaxtyping import Int
from scipy.optimize import linear_sum_assignment


def match_labels(
    found: Int[np.ndarray, " T"], truth: Int[np.ndarray, " T"], size: int
) -> Int[np.ndarray, " size"]:
    """For each true label, the found one that stands for it: one to one, with the most agreement."""
    counts = np.zeros((size, size))
    np.add.at(counts, (truth, found), 1)
    return linear_sum_assignment(counts, maximize=True)[1]
