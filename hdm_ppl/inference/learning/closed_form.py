"""Closed-form M steps: Lee 9.96-9.102, with conjugate priors and parameters shared by states.

Each one maximises the expected log joint over one block, given the others.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from hdm_ppl.inference.learning.objective import Term, emission_term, step_term
from hdm_ppl.inference.learning.program import Evaluation, Slot, Values
from hdm_ppl.inference.learning.statistics import Centers, Statistics
from hdm_ppl.system.checks import is_singular
from hdm_ppl.system.regression import LinearPart, Regression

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
    term: Term, blocks: list[tuple[Any, tuple]], shared: bool
) -> Float[np.ndarray, "K output columns"]:
    """The bias and the matrix side by side, with each block of columns at its best under its prior."""
    (matrix, bias, cov), scatter, centers = term
    size = 1 + matrix.shape[-1]
    weights = np.concatenate([bias[..., None], matrix], -1)
    prior_mean, prior_precision = np.zeros_like(weights), np.zeros_like(weights)
    free = np.zeros(size, bool)
    for columns, prior in blocks:
        free[columns] = True
        if prior:
            prior_mean[..., columns], prior_precision[..., columns] = prior[0], prior[1] ** -2.0
    uncenter = np.eye(size)
    uncenter[1:, 0] = centers[0]
    uncenter = uncenter[free]
    precision = np.linalg.inv(cov)
    gradient = precision @ term.residual_map() @ scatter[..., :size] @ uncenter.T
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
    return weights


def _of_x(term: Term, size: int, components: int) -> Term:
    """The rows of a step that give x, for each state."""
    matrix, bias, cov = (value[::components] for value in term.regression)
    end = 1 + matrix.shape[-1] + size
    scatter = term.scatter[:, :end, :end].reshape(-1, components, end, end).sum(1)
    return Term(
        Regression(matrix[:, :size], bias[:, :size], cov[:, :size, :size]),
        scatter,
        (term.centers[0], term.centers[1][:size]),
    )


def _regression_sites(part: LinearPart, term: Term, sites: dict[str, str], now: Evaluation) -> Values:
    values: Values = {}
    columns = part.closed_forms()
    for shared in (True, False):
        if fields := [field for field in sites if field != "cov" and part.is_shared(field) == shared]:
            weights = _weights(term, [(columns[field], now.priors[sites[field]]) for field in fields], shared)
            term = term._replace(
                regression=Regression(weights[..., 1:], weights[..., 0], term.regression.cov)
            )
            values |= {
                sites[field]: (weights[0] if shared else weights)[..., columns[field]] for field in fields
            }
    if site := sites.get("cov"):
        residuals = term.residual_map()
        values[site] = _cov(
            now.values[site], residuals @ term.scatter @ residuals.mT, term.scatter[:, 0, 0], now.priors[site]
        )
    return values


def update_direct(
    direct: dict[Slot, str], now: Evaluation, statistics: Statistics, centers: Centers
) -> Values:
    """New values for the direct sites."""
    system, values = now.system, {}

    def sites_of(name: str) -> dict[str, str]:
        return {field: site for (owner, field), site in direct.items() if owner == name}

    for number, (stream, sums) in enumerate(zip(system.streams, statistics.streams, strict=True)):
        counts = stream.chain.counts(sums.first_nodes(), sums.moves)
        for field, site in sites_of(system.name_of("chain", number)).items():
            values[site] = _probs(now.values[site], counts[field], now.priors[site])
        for role in ("start", "dynamics"):
            if sites := sites_of(system.name_of(role, number)):
                term = _of_x(
                    step_term(system, number, role, statistics, centers),
                    stream.state_dim,
                    stream.dynamics.components,
                )
                values |= _regression_sites(getattr(stream, role), term, sites, now)
    if sites := sites_of("emission"):
        values |= _regression_sites(
            system.emission, emission_term(system, statistics.emission, centers), sites, now
        )
    return values
