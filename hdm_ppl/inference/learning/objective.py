"""The expected log joint, as a function of a system's parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hdm_ppl.inference.learning.records import expected_anticipation, expected_emission, expected_tilt
from hdm_ppl.inference.learning.statistics import Centers, Learned, Scatter, Statistics
from hdm_ppl.system.checks import array_module
from hdm_ppl.system.regression import Regression
from hdm_ppl.system.system import System


class Term(NamedTuple):
    """A regression with the statistics of its data."""

    regression: Regression
    scatter: Scatter
    centers: tuple[Array, Array]  # of its input and its output

    def residual_map(self) -> Float[Array, "E output d"]:
        """The matrix that takes z to output - matrix input - bias. For NumPy and JAX arrays alike."""
        (matrix, bias, cov), xp = self.regression, array_module((self.regression, self.centers))
        offset = self.centers[1] - matrix @ self.centers[0] - bias
        return xp.concat(
            [offset[..., None], -matrix, xp.broadcast_to(xp.eye(cov.shape[-1]), cov.shape)], axis=-1
        )

    def expected_log_density(self) -> Float[Array, ""]:
        cov = self.regression.cov
        # A target that is held has neither noise nor a residual, so any variance will do for it.
        root = jnp.linalg.cholesky(cov + jnp.eye(cov.shape[-1]) * (cov == 0))
        whitened = jax.scipy.linalg.solve_triangular(root, self.residual_map(), lower=True)
        log_det = jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)
        return -(self.scatter[:, 0, 0] * log_det).sum() - 0.5 * (whitened @ self.scatter * whitened).sum()


def step_term(system: System, number: int, role: str, statistics: Statistics, centers: Centers) -> Term:
    """Of a stream's "start" or "dynamics"."""
    stream = system.streams[number]
    dynamics, count = stream.dynamics, stream.num_states
    regression = (
        dynamics.first_step(stream.start, count) if role == "start" else dynamics.full_regression(count)
    )
    return Term(
        regression,
        getattr(statistics.streams[number], role),
        centers.of_step(system, number, role != "start"),
    )


def emission_term(system: System, scatter: Scatter, centers: Centers) -> Term:
    return Term(
        system.emission.full_regression(len(scatter) // system.emission.components),
        scatter,
        centers.of_emission(system),
    )


def _counted(counts: Array, log_probs: Array) -> Float[Array, ""]:
    return (counts * jnp.where(counts > 0, log_probs, 0)).sum()


def expected_log_joint(
    system: System, statistics: Statistics, centers: Centers, learned: Learned
) -> Float[Array, ""]:
    """E[log p(s, x, y)], over the parts that are learned and but for a constant."""
    total, records = jnp.zeros(()), statistics.records
    inputs = records.frames.inputs if records and records.frames else None
    for number, (stream, sums) in enumerate(zip(system.streams, statistics.streams, strict=True)):
        chain, dynamics, start = (
            system.name_of(role, number) in learned for role in ("chain", "dynamics", "start")
        )
        moves, targets = records.streams[number] if records else None, stream.dynamics.random_targets
        if chain:
            total += sum(map(_counted, (sums.first_nodes(), sums.moves), stream.chain.log_probs()))
            if moves and stream.chain.has_gate:
                total += expected_tilt(stream, moves, inputs)
        if start or (dynamics and targets):
            total += step_term(system, number, "start", statistics, centers).expected_log_density()
        if dynamics:
            total += step_term(system, number, "dynamics", statistics, centers).expected_log_density()
            if targets:
                draws = (sums.start[:, 0, 0] + sums.dynamics[:, 0, 0]).reshape(stream.num_states, -1) * (
                    1 - targets.held()
                )
                total += _counted(draws, targets.log_probs(stream.num_states)[0])
            if moves and stream.dynamics.anticipates:
                total += expected_anticipation(stream, moves, inputs)
    if "emission" in learned:
        if statistics.emission is not None:
            counts = statistics.emission[:, 0, 0]
            total += emission_term(system, statistics.emission, centers).expected_log_density()
        else:
            assert records is not None
            counts = records.emitting.probs.sum(0)
            total += expected_emission(system, records)
        if (log_probs := system.process.log_components) is not None:
            total += _counted(counts, log_probs.reshape(-1))
    return total
