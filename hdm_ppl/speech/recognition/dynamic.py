"""The hidden dynamic model of phones, and its frame scores (Lee 10.1.1).

In a sub-phone state beside a given neighbour, the formants x approach a target, and
y[t] = slopes (x[t], the cepstra of 100 ms before) + residual + Student-t noise.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.kernels.gaussian import LOG_2PI
from hdm_ppl.speech.recognition.observations import CEPSTRA, FORMANTS, Frames, chunks, shifted
from hdm_ppl.system.dynamics import Gaussian, TargetDynamics
from hdm_ppl.system.noisy_emissions import LinearEmission

LAG = 10  # frames; nearer ones overlap the deltas, and would predict y too well to leave the state a say
START = np.zeros(FORMANTS), 0.3**2 * np.eye(FORMANTS)


class Nodes(NamedTuple):
    """A phone's first two states see the phone before it, and the last sees the one after."""

    states: Int[np.ndarray, " N"]
    contexts: Int[np.ndarray, " N"]  # a phone, or -1 for any

    def only(self, chosen: slice | np.ndarray) -> "Nodes":
        return Nodes(self.states[chosen], self.contexts[chosen])


def step_columns(frames: Frames) -> Float[np.ndarray, "T 2*n"]:
    assert frames.x is not None
    return np.hstack([frames.x, shifted(frames.x, -1)])


def emission_columns(frames: Frames) -> Float[np.ndarray, "T m+n+CEPSTRA"]:
    assert frames.x is not None
    return np.hstack([frames.y, frames.x, shifted(frames.y[:, :CEPSTRA], -LAG)])


class Misfit:
    """The squared Mahalanobis distance of outputs - slopes inputs - mean, expanded in z = (outputs, inputs).

    Only the mean depends on the context, so a node costs one dot product more than its state.
    """

    def __init__(
        self,
        slopes: Float[np.ndarray, "K m u"],
        means: Float[np.ndarray, "K contexts m"],
        covs: Float[np.ndarray, "K m m"],
    ) -> None:
        roots = np.linalg.cholesky(covs.astype(float))
        whitener = np.linalg.inv(roots).astype(np.float32)
        mapping = np.concatenate([whitener, -whitener @ slopes], 2)
        centers = means @ whitener.mT
        self.log_root = np.log(roots.diagonal(0, 1, 2)).sum(1).astype(np.float32)
        self.square = mapping.mT @ mapping
        self.linear = np.concatenate([-2 * centers @ mapping, (centers**2).sum(2, keepdims=True)], 2)
        rows, columns = np.triu_indices(mapping.shape[2])
        self._pairs = np.array(
            self.square[:, rows, columns] * np.where(rows == columns, 1, 2), "f4", order="C"
        )

    def by_state(self, z: Float[np.ndarray, "T d"], states: Any = slice(None)) -> Float[np.ndarray, "T K"]:
        """The quadratic term. Other states get zero."""
        distances, pairs = np.zeros((len(z), len(self._pairs)), np.float32), self._pairs[states]
        for frames in chunks(len(z)):
            columns, start = z[frames].T.copy(), 0
            products = np.empty((pairs.shape[1], columns.shape[1]), np.float32)
            for row, column in enumerate(columns):
                np.multiply(
                    column, columns[row:], out=products[start : (start := start + len(columns) - row)]
                )
            distances[frames, states] = products.T @ pairs.T
        return distances

    def by_node(
        self, z: Float[np.ndarray, "T d"], base: Float[np.ndarray, "T K"], nodes: Nodes, scale: float
    ) -> Float[np.ndarray, "T N"]:
        """`base` plus `scale` times what the node's context adds to `by_state`."""
        totals = scale * np.hstack([z, np.ones_like(z[:, :1])]) @ self.linear[nodes].T
        totals += base.take(nodes.states, 1, mode="clip")
        return totals


@dataclass(frozen=True, eq=False)
class DynamicModel:
    """The last context stands for any neighbour."""

    rates: Float[np.ndarray, "K n"]
    targets: Float[np.ndarray, "K contexts n"]
    noise: Float[np.ndarray, "K n"]  # variances
    slopes: Float[np.ndarray, "K m n+CEPSTRA"]
    residuals: Float[np.ndarray, "K contexts m"]
    covs: Float[np.ndarray, "K m m"]
    dof: Float[np.ndarray, ""]

    @cached_property
    def step_misfit(self) -> Misfit:
        identity = np.eye(FORMANTS, dtype=np.float32)
        pulls = (1 - self.rates[:, None]) * self.targets
        return Misfit(self.rates[..., None] * identity, pulls, self.noise[..., None] * identity)

    @cached_property
    def emission_misfit(self) -> Misfit:
        return Misfit(self.slopes, self.residuals, self.covs)

    @cached_property
    def log_peaks(self) -> tuple[Float[np.ndarray, " K"], Float[np.ndarray, " K"]]:
        """The log densities of a step and of a frame that fit exactly."""
        dof, size = float(self.dof), self.covs.shape[1]
        peak = math.lgamma((dof + size) / 2) - math.lgamma(dof / 2) - size / 2 * math.log(dof * math.pi)
        return -0.5 * FORMANTS * LOG_2PI - self.step_misfit.log_root, peak - self.emission_misfit.log_root

    @property
    def exponent(self) -> float:
        """A frame's density is its peak times (1 + distance / dof) to this power."""
        return -(float(self.dof) + self.covs.shape[1]) / 2

    @property
    def x_columns(self) -> slice:
        return slice(self.covs.shape[1], self.covs.shape[1] + FORMANTS)

    def parts(self, nodes: Nodes) -> tuple[TargetDynamics, LinearEmission, Gaussian]:
        """With a state for each node. The earlier cepstra are the sequence's inputs."""
        states, identity = nodes.states, np.eye(FORMANTS)
        matrix, input_matrix = np.split(self.slopes[states], [FORMANTS], 2)
        return (
            TargetDynamics(
                self.rates[states, :, None] * identity,
                self.targets[nodes],
                self.noise[states, :, None] * identity,
            ),
            LinearEmission(matrix, self.residuals[nodes], self.covs[states], input_matrix, dof=self.dof),
            Gaussian(*START),
        )
