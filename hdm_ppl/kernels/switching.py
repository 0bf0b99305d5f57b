"""A switching linear system and one sequence, reduced to the arrays that every smoother reads."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hdm_ppl.kernels.discrete_chain import Path, Scores, path_score
from hdm_ppl.kernels.frames import Length, at, is_real, previous
from hdm_ppl.kernels.gaussian import Potential, Step
from hdm_ppl.kernels.gaussian_chain import Steps


class Switching(NamedTuple):
    """The generative side. `steps` has two rows: the start, as a step, and the dynamics."""

    log_initial: Float[Array, " K"]
    log_transitions: Float[Array, "K K"]
    steps: Step  # (2, n, n, K)

    def scores(self, unary: Float[Array, "T K"]) -> Scores:
        return Scores(self.log_initial, self.log_transitions, unary)

    def log_moves(self, row: Int[Array, ""]) -> Float[Array, "K K"]:
        return jnp.where(row == 0, self.log_initial, self.log_transitions)

    def along(self, path: Path) -> Steps:
        table = jax.tree.map(lambda x: jnp.concatenate(jnp.moveaxis(x, -1, 1)), self.steps)
        return Steps(table, step_rows(len(path)) * len(self.log_initial) + path)


def step_rows(frames: int) -> Int[Array, " T"]:
    return jnp.minimum(jnp.arange(frames, dtype=jnp.int32), 1)


class Problem(NamedTuple):
    """`evidence` is log p(y[t] | x, s), and is -inf for a state that is known to be wrong."""

    model: Switching
    evidence: Potential  # (T, n, n, K)
    length: Length
    labels: Int[Array, " K"] | None = None  # under a transcript, the system's state at each position

    @property
    def padded(self) -> int:
        return len(self.evidence.value)

    @property
    def num_states(self) -> int:
        return len(self.model.log_initial)

    def cut(self, frames: int) -> "Problem":
        """The same problem with less padding."""
        return self._replace(evidence=jax.tree.map(lambda x: x[:frames], self.evidence))

    def rows(self) -> Int[Array, " T"]:
        return step_rows(self.padded)

    def step(self, row: Int[Array, ""] | int) -> Step:
        return at(self.model.steps, row)

    def real(self) -> Array:
        return is_real(self.padded, self.length)

    def along(self, path: Path) -> tuple[Steps, Potential]:
        """The Gaussian chain that a path of states leaves."""
        if self.num_states == 1:
            return self.model.along(path), jax.tree.map(lambda x: x[..., 0], self.evidence)
        return self.model.along(path), jax.vmap(lambda frame, k: at(frame, k, -1))(self.evidence, path)

    def log_prior(self, path: Path) -> Float[Array, ""]:
        return path_score(self.model.scores(jnp.zeros_like(self.evidence.value)), path, self.length)

    def scores_given(self, x: Float[Array, "T n"]) -> Scores:
        """log p(s, x, y) as a chain over s. The noise must have full rank."""

        def log_density(row: Array, evidence: Potential, before: Array, after: Array) -> Array:
            step = jax.tree.map(lambda table: jnp.where(row == 0, table[0], table[1]), self.model.steps)
            return step.log_density(before[:, None], after[:, None]) + evidence.about(after[:, None]).value

        unary = jax.vmap(log_density)(self.rows(), self.evidence, previous(x), x)
        return self.model.scores(unary)

    def by_label(self, values: Float[Array, "*rest K"], num_labels: int) -> Float[Array, "*rest labels"]:
        """Add up a transcript's positions that have the same state."""
        return values if self.labels is None else values @ jax.nn.one_hot(self.labels, num_labels)
