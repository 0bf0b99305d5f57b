"""Closed-form M steps: Lee 9.96-9.102, with conjugate priors and parameters shared by states.

Each one maximises the expected log joint over one block, given the others.
"""

import numpy as np
from jaxtyping import Float

from hdm_ppl.inference.learning.program import Evaluation, Slot, Values
from hdm_ppl.inference.learning.statistics import Centers, Statistics, residual_map
from hdm_ppl.system.checks import is_singular
from hdm_ppl.system.linear import Regression

# Keeps a state with no data and no prior where it is. It damps a step and does not bias its limit.
_DAMPING = 1e-10
_LEAST_COUNT = 1e-10


def _probs(old: np.ndarray, counts: np.ndarray, prior: tuple) -> np.ndarray:
    if prior:
        # Under a concentration below one the density has no mode; the floor keeps it finite.
        counts = np.maximum(counts + (prior[0] - 1), _LEAST_COUNT)
    totals = counts.sum(-1, keepdims=True)
    return np.where(totals > _LEAST_COUNT, counts / np.maximum(totals, _LEAST_COUNT), old)


def _cov(
    old: np.ndarray, squares: Float[np.ndarray, "K d d"], counts: np.ndarray, prior: tuple
) -> np.ndarray:
    if old.ndim == 2:
        squares, counts = squares.sum(0), counts.sum()
    if prior:
        squares, counts = squares + prior[1], counts + prior[0] + old.shape[-1] + 1
    new = (squares + squares.mT) / (2 * np.maximum(counts, _LEAST_COUNT))[..., None, None]
    # Without a prior, too few frames or a constant channel would leave a singular matrix.
    usable = ~is_singular(new)
    return np.where((usable & (counts > _LEAST_COUNT))[..., None, None], new, old)


def _newton_step(hessian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    diagonal = np.diagonal(hessian, axis1=-2, axis2=-1)
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled = hessian * scale[..., None] * scale[..., None, :] + _DAMPING * np.eye(hessian.shape[-1])
    return scale * np.linalg.solve(scaled, (scale * gradient)[..., None])[..., 0]


def _weights(
    regression: Regression, scatter: np.ndarray, centers: tuple, blocks: dict[str, tuple], shared: bool
) -> Regression:
    """The best `matrix`, `bias` or both, whichever `blocks` names with its prior."""
    matrix, bias, cov = regression
    size = 1 + matrix.shape[-1]
    weights = np.concatenate([bias[..., None], matrix], -1)
    prior_mean, prior_precision = np.zeros_like(weights), np.zeros_like(weights)
    free = np.zeros(size, bool)
    for field, prior in blocks.items():
        columns = slice(1, None) if field == "matrix" else 0
        free[columns] = True
        if prior:
            prior_mean[..., columns], prior_precision[..., columns] = prior[0], prior[1] ** -2.0
    uncenter = np.eye(size)
    uncenter[1:, 0] = centers[0]
    uncenter = uncenter[free]
    precision = np.linalg.inv(cov)
    gradient = precision @ residual_map(regression, centers) @ scatter[..., :size] @ uncenter.T
    moments = uncenter @ scatter[:, :size, :size] @ uncenter.T
    pull, stiffness = ((prior_precision * (prior_mean - weights))[..., free], prior_precision[..., free])
    if shared:
        gradient, pull, stiffness = gradient.sum(0, keepdims=True), pull[:1], stiffness[:1]
    unknowns = gradient[0].size
    hessian = np.einsum("kij,kab->iajb" if shared else "kij,kab->kiajb", precision, moments).reshape(
        -1, unknowns, unknowns
    )
    hessian = hessian + stiffness.reshape(-1, unknowns, 1) * np.eye(unknowns)
    weights[..., free] += _newton_step(hessian, (gradient + pull).reshape(-1, unknowns)).reshape(
        gradient.shape
    )
    return Regression(weights[..., 1:], weights[..., 0], cov)


def update_direct(
    direct: dict[Slot, str], now: Evaluation, statistics: Statistics, centers: Centers
) -> Values:
    """New values for the direct sites."""
    values: Values = {}
    for field, counts in (("initial_probs", statistics.first_states), ("transition_probs", statistics.moves)):
        if site := direct.get(("chain", field)):
            values[site] = _probs(now.values[site], counts, now.priors[site])
    for role in ("start", "dynamics", "emission"):
        part, scatter = getattr(now.system, role), getattr(statistics, role)
        sites = {field: site for (owner, field), site in direct.items() if owner == role}
        regression = part.regression(now.system.num_states)
        for shared in (True, False):
            blocks = {
                field: now.priors[site]
                for field, site in sites.items()
                if field != "cov" and part.is_shared(field) == shared
            }
            if blocks:
                regression = _weights(regression, scatter, centers.of(role), blocks, shared)
            for field in blocks:
                new = regression.matrix if field == "matrix" else regression.bias
                values[sites[field]] = new[0] if shared else new
        if site := sites.get("cov"):
            residuals = residual_map(regression, centers.of(role))
            values[site] = _cov(
                now.values[site], residuals @ scatter @ residuals.mT, scatter[:, 0, 0], now.priors[site]
            )
    return values
