"""A switching linear system and one sequence, reduced to the arrays that every smoother reads.

A state here is a mode of the declared system: its state, and whatever else is discrete and hidden.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from hdm_ppl.kernels.discrete_chain import Path, Scores, normalize, path_score
from hdm_ppl.kernels.frames import Length, at, is_real, previous
from hdm_ppl.kernels.gaussian import Potential, Step
from hdm_ppl.kernels.gaussian_chain import Steps
from hdm_ppl.kernels.links import ALL_PAIRS, Links


class Cue(NamedTuple):
    """What one frame changes in the model."""

    row: Int[Array, "*T"]  # of the steps: 0 at the first frame, and 1 after it
    drive: Float[Array, "*T n K"] | None = None  # added to the step's bias
    log_switch: Float[Array, "*T"] | None = None  # added for each change of state
    logits: tuple[Float[Array, "*T S"], ...] = ()  # one for each gate


class Gate(NamedTuple):
    """Tilts a chain's choice among its S states, by logits that vary with the frame and with x[t-1]."""

    log_probs: Float[Array, "S K"]  # of that choice, from each mode, before the tilt
    leads_to: Float[Array, "S K"]  # one where the mode is in that state
    weights: Float[Array, "S n"] | None

    def log_tilt(
        self, logits: Float[Array, " S"], links: Links, x: Float[Array, "n P K"] | None
    ) -> Float[Array, "P K"]:
        logits = logits[:, None, None]
        if self.weights is not None and x is not None:
            logits = logits + (self.weights[:, :, None, None] * x).sum(1)
        _, log_total = normalize(links.earlier(self.log_probs) + logits, axis=0)
        return (logits * self.leads_to[:, None]).sum(0) - log_total


class Switching(NamedTuple):
    """The generative side. `steps` has two rows: the start, as a step, and the dynamics."""

    log_initial: Float[Array, " K"]
    log_transitions: Float[Array, "K K"]
    steps: Step  # (2, n, n, K)
    switches: Float[Array, "K K"] | None = None  # how many chains change state, where cues count that
    gates: tuple[Gate, ...] = ()

    @property
    def is_recurrent(self) -> bool:
        return any(gate.weights is not None for gate in self.gates)

    def log_moves(
        self, cue: Cue, links: Links = ALL_PAIRS, x: Float[Array, "n P K"] | None = None
    ) -> Float[Array, "P K"]:
        """The first frame is entered from a stand-in, whose states are equally likely."""
        moves = links.pick(self.log_transitions)
        if self.switches is not None and cue.log_switch is not None:
            switches = links.pick(self.switches)
            moves += switches * jnp.where(switches > 0, cue.log_switch, 0)
        for gate, logits in zip(self.gates, cue.logits, strict=True):
            moves += gate.log_tilt(logits, links, x)
        return jnp.where(cue.row == 0, self.log_initial - links.log_share(), moves)

    def step(self, cue: Cue) -> Step:
        return at(self.steps, cue.row).driven(cue.drive)


def step_rows(frames: int) -> Int[Array, " T"]:
    return jnp.minimum(jnp.arange(frames, dtype=jnp.int32), 1)


class Problem(NamedTuple):
    """`evidence` is log p(y[t] | x, s), and is -inf for a state that is known to be wrong."""

    model: Switching
    evidence: Potential  # (T, n, n, K)
    cues: Cue
    length: Length
    labels: Int[Array, " K"] | None = None  # the declared state of each mode, where they differ
    links: Links = ALL_PAIRS
    held_links: Links | None = None  # for the frames at which no state may change

    @property
    def padded(self) -> int:
        return len(self.evidence.value)

    @property
    def num_states(self) -> int:
        return len(self.model.log_initial)

    def cut(self, frames: int) -> "Problem":
        """The same problem with less padding."""
        evidence, cues = jax.tree.map(lambda x: x[:frames], (self.evidence, self.cues))
        return self._replace(evidence=evidence, cues=cues)

    def real(self) -> Array:
        return is_real(self.padded, self.length)

    def with_links[Result](self, cue: Cue, function: Callable[[Links], Result]) -> Result:
        """Call `function` on the fewest pairs that this frame needs."""
        if (held := self.held_links) is None or cue.log_switch is None:
            return function(self.links)
        return lax.cond(cue.log_switch > -jnp.inf, lambda: function(self.links), lambda: function(held))

    def steps_along(self, path: Path) -> Steps:
        table = jax.tree.map(lambda x: jnp.concatenate(jnp.moveaxis(x, -1, 1)), self.model.steps)
        return Steps(table, self.cues.row * self.num_states + path, self._along(self.cues.drive, path))

    def along(self, path: Path) -> tuple[Steps, Potential]:
        """The Gaussian chain that a path of states leaves."""
        return self.steps_along(path), self._along(self.evidence, path)

    def _along[Tree](self, frames: Tree, path: Path) -> Tree:
        if self.num_states == 1:
            return jax.tree.map(lambda x: x[..., 0], frames)
        return jax.vmap(lambda frame, k: at(frame, k, -1))(frames, path)

    def scores(self, unary: Float[Array, "T K"], x: Float[Array, "T n"] | None = None) -> Scores:
        """The chain's own scores, with these for each frame. A recurrent chain needs x."""
        model, pairwise = self.model, self.model.log_transitions
        if model.gates or self.cues.log_switch is not None:
            before = None if x is None else previous(x)[:, :, None, None]
            pairwise = jax.vmap(lambda cue, x: model.log_moves(cue, x=x))(self.cues, before)
        return Scores(model.log_initial, pairwise, unary)

    def log_prior(self, path: Path) -> Float[Array, ""]:
        return path_score(self.scores(jnp.zeros_like(self.evidence.value)), path, self.length)

    def scores_given(self, x: Float[Array, "T n"], any_path: bool = False) -> Scores:
        """log p(s, x, y) as a chain over s. Unless `any_path`, every state's noise must be able to give x."""

        def log_density(cue: Cue, evidence: Potential, before: Array, after: Array) -> Array:
            step = jax.tree.map(lambda table: jnp.where(cue.row == 0, table[0], table[1]), self.model.steps)
            step, ends = step.driven(cue.drive), (before[:, None], after[:, None])
            value = step.log_density(*ends) + evidence.about(ends[1]).value
            return jnp.where(step.can_reach(*ends), value, -jnp.inf) if any_path else value

        return self.scores(jax.vmap(log_density)(self.cues, self.evidence, previous(x), x), x)

    def by_label(self, values: Float[Array, "*rest K"], num_labels: int) -> Float[Array, "*rest labels"]:
        """Add up the modes that have the same declared state."""
        return values if self.labels is None else values @ jax.nn.one_hot(self.labels, num_labels)
