"""One chain with the block of x that it drives.

Its modes are its states, each split by the chain's nodes and then by the components of its targets.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hdm_ppl.kernels.gaussian import Step
from hdm_ppl.kernels.switching import Gate
from hdm_ppl.system.chains import Chain
from hdm_ppl.system.checks import AnyArray, array_module
from hdm_ppl.system.dynamics import Dynamics, Gaussian, LinearDynamics
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.part import Node
from hdm_ppl.system.targets import segments_of

# Stands in where there is no x, so that every smoother still applies. Nothing observes it.
_IDLE = LinearDynamics(np.zeros((1, 1)), np.zeros(1), np.eye(1)), Gaussian(np.zeros(1), np.eye(1))


class Modes(NamedTuple):
    """For each mode, its index in three tables."""

    states: Int[np.ndarray, " modes"]
    nodes: Int[np.ndarray, " modes"]  # of the chain
    entries: Int[np.ndarray, " modes"]  # of the dynamics


class Stream(Node):
    chain: Chain
    dynamics: Dynamics
    start: Gaussian
    state_dim: int

    static = ("state_dim",)

    @staticmethod
    def of(chain: Chain, dynamics: Dynamics | None, start: Gaussian | None) -> "Stream":
        if dynamics is None or start is None:
            return Stream(chain, *_IDLE, 0)
        return Stream(chain, dynamics, start, dynamics.state_dim)

    @property
    def num_states(self) -> int:
        return self.chain.num_states

    @property
    def modes_each(self) -> int:
        return self.chain.nodes_each * self.dynamics.components

    @property
    def target_dim(self) -> int:
        return 0 if self.dynamics.random_targets is None else self.state_dim

    def modes(self) -> Modes:
        components = self.dynamics.components
        nodes, component = np.divmod(np.arange(self.num_states * self.modes_each), components)
        states = nodes // self.chain.nodes_each
        return Modes(states, nodes, states * components + component)

    def log_probs(self) -> tuple[Float[AnyArray, " modes"], Float[AnyArray, "modes modes"]]:
        initial, moves = self.chain.log_probs()
        if (targets := self.dynamics.random_targets) is None:
            return initial, moves
        states, nodes, entries = self.modes()
        entering, staying = (table.reshape(-1)[entries] for table in targets.log_probs(self.num_states))
        picks = array_module(entering).where(states[:, None] == states, staying, entering)
        return initial[nodes] + entering, moves[nodes][:, nodes] + picks

    def steps(self) -> Step:
        """The start and the dynamics over the stack, for each entry. Before the first frame, x is at rest."""
        dynamics, size = self.dynamics, self.dynamics.state_dim
        free, total = dynamics.free_size, dynamics.stack_size
        rows = [
            dynamics.first_step(self.start, self.num_states).as_step(),
            dynamics.regression(self.num_states).as_step(),
        ]
        if dynamics.lags:
            # Widened from the factors of the free entries, so that rounding leaves no noise in the copies.
            copies, pad = np.r_[:free, np.tile(np.arange(size), dynamics.lags)], np.eye(total, free)
            shift = np.vstack([np.zeros((free, total)), np.eye(total)[np.r_[:size, free : total - size]]])
            lifts = np.eye(free)[copies], pad
            rows = [
                Step(
                    jnp.einsum("if,fjk->ijk", pad, step.matrix) + row * shift[..., None],
                    lift @ step.bias,
                    jnp.einsum("if,fgk,jg->ijk", lift, step.root, pad),
                    jnp.einsum("if,fgk,jg->ijk", pad, step.whitener, pad),
                )
                for row, (step, lift) in enumerate(zip(rows, lifts, strict=True))
            ]
        return jax.tree.map(lambda *rows: jnp.stack(rows), *rows)

    def drive(self, data: Padded) -> Float[Array, "T stack entries"] | None:
        """What inputs and anticipation add to the bias."""
        dynamics, terms = self.dynamics, []
        if (matrix := dynamics.covariate_matrix(self.num_states)) is not None:
            terms.append(jnp.einsum("efp,tp->tfe", matrix, data.inputs))
        if dynamics.anticipates:
            terms.append(dynamics.anticipation(segments_of(jnp.asarray(data.states)), self.num_states).mT)
        if not terms:
            return None
        drive = jnp.stack(terms).sum(0).at[0].set(0)
        return jnp.pad(drive, ((0, 0), (0, dynamics.stack_size - dynamics.free_size), (0, 0)))

    def gate(self) -> Gate:
        """Over its own states and its own x."""
        return Gate(self.chain.log_probs()[1].T, jnp.eye(self.num_states), self.chain.gate_weights[1])

    def logits(self, inputs: Float[Array, "T p"] | None, frames: int) -> Float[Array, "T K"]:
        weights = self.chain.gate_weights[0]
        return (
            jnp.zeros((frames, self.num_states)) if weights is None or inputs is None else inputs @ weights.T
        )
