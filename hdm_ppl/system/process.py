"""The hidden side of a system, its streams, as one chain over modes.

A joint mode is a state, then a hidden part for each stream, then a component of the emission.
A transcript repeats those of a state at each of its positions.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from hdm_ppl.kernels.gaussian import Potential, Step
from hdm_ppl.kernels.switching import Cue, Gate, Problem, Switching, step_rows
from hdm_ppl.system.checks import AnyArray, array_module
from hdm_ppl.system.layout import Layout, layout_of
from hdm_ppl.system.padded import UNKNOWN, Padded
from hdm_ppl.system.stream import Stream

type Index = Int[AnyArray, " modes"]


class Table(NamedTuple):
    """For each mode of a sequence's problem, where to look it up."""

    states: Index  # -1 past the end of a transcript
    streams: list[Index]  # each stream's own mode
    components: Index


class Lattice(NamedTuple):
    """Which starts, moves and frames are possible."""

    starts: Bool[np.ndarray, " modes"]
    moves: Bool[np.ndarray, "modes modes"]
    stays: Bool[np.ndarray, "modes modes"]  # the moves that change no state
    may_switch: Bool[np.ndarray, " T"]
    allowed: Bool[np.ndarray, "T modes"]

    def moves_into(self, frame: int) -> Bool[np.ndarray, "modes modes"]:
        return self.moves if self.may_switch[frame] else self.stays

    def first_impossible_frame(self) -> int | None:
        if self.moves.all() and self.starts.all() and self.may_switch.all():
            return None
        reachable = self.starts
        for frame, row in enumerate(self.allowed):
            if not (reachable := (reachable @ self.moves_into(frame) if frame else reachable) & row).any():
                return frame
        return None


def look_up(values: Any, index: Index, axis: int = -1) -> Any:
    """`take` for NumPy and traced arrays, which leaves them alone where it would change nothing."""
    if isinstance(index, np.ndarray) and np.array_equal(index, np.arange(values.shape[axis])):
        return values
    return array_module((values, index)).take(values, index, axis, mode="clip")


class Process(NamedTuple):
    streams: tuple[Stream, ...]
    log_components: Float[AnyArray, "states C"] | None = (
        None  # of the emission; one row if it does not switch
    )

    @property
    def stream_sizes(self) -> tuple[int, ...]:
        return tuple(stream.num_states for stream in self.streams)

    @property
    def num_states(self) -> int:
        return math.prod(self.stream_sizes)

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        components = 1 if self.log_components is None else self.log_components.shape[1]
        return *(stream.modes_each for stream in self.streams), components

    @property
    def modes_each(self) -> int:
        return math.prod(self.hidden_sizes)

    @property
    def layout(self) -> Layout:
        return layout_of(self.streams)

    def split(self, data: Padded) -> list[tuple["Process", Padded]]:
        """Each stream alone, with its own known states."""
        if len(self.streams) == 1 or data.states is None:
            return [(Process((stream,)), data) for stream in self.streams]
        xp = array_module(data.states)
        own = xp.unravel_index(xp.maximum(data.states, 0), self.stream_sizes)
        return [
            (Process((stream,)), data.unchecked(states=xp.where(data.states == UNKNOWN, UNKNOWN, states)))
            for stream, states in zip(self.streams, own, strict=True)
        ]

    def labels(self, data: Padded) -> Index | None:
        """The state of each mode, or None if they are the same."""
        if data.transcript is None and self.modes_each == 1:
            return None
        return (np.arange(self.num_states) if data.transcript is None else data.transcript).repeat(
            self.modes_each
        )

    def table(self, data: Padded) -> Table:
        states = self.labels(data)
        states = np.arange(self.num_states) if states is None else states
        xp = array_module(states)
        own = xp.unravel_index(xp.maximum(states, 0), self.stream_sizes)
        *hidden, components = np.unravel_index(np.arange(len(states)) % self.modes_each, self.hidden_sizes)
        streams = zip(self.streams, own, hidden, strict=True)
        return Table(
            states, [state * stream.modes_each + rest for stream, state, rest in streams], components
        )

    def entries(self, table: Table, emission_switches: bool) -> Index:
        """The emission's entry for each mode."""
        if not emission_switches:
            return table.components
        return array_module(table.states).maximum(table.states, 0) * self.hidden_sizes[-1] + table.components

    def _chain(self, data: Padded, table: Table) -> tuple[Any, Any, Any]:
        """Log probabilities of first modes and of moves, and how many streams each move switches."""
        initial: Any = 0.0
        moves: Any = 0.0
        switches: Any = 0.0
        for stream, index in zip(self.streams, table.streams, strict=True):
            first, later = stream.log_probs()
            initial, moves = initial + look_up(first, index), moves + look_up(look_up(later, index), index, 0)
            state = index // stream.modes_each
            switches = switches + (state[:, None] != state)
        if (logs := self.log_components) is not None:
            picks = look_up(logs.reshape(-1), self.entries(table, len(logs) > 1))
            initial, moves = initial + picks, moves + picks
        if data.transcript is not None:
            # The chain's own probabilities, kept only for staying at a position or taking the next.
            position = np.arange(len(table.states)) // self.modes_each
            initial = initial + np.where(position == 0, 0, -np.inf)
            moves = moves + np.where(np.isin(position - position[:, None], (0, 1)), 0, -np.inf)
        return initial, moves, switches

    def _allowed(self, data: Padded, labels: Index) -> Bool[AnyArray, "T modes"]:
        """Operators alone, so that it serves NumPy and traced arrays alike."""
        frames = np.arange(len(data.y))[:, None]
        allowed = (frames >= 0) & (labels != UNKNOWN)
        if data.states is not None:
            allowed = allowed & ((data.states[:, None] == UNKNOWN) | (data.states[:, None] == labels))
        if data.transcript is not None:
            positions_left = (
                (data.transcript != UNKNOWN).sum() - 1 - np.arange(len(labels)) // self.modes_each
            )
            allowed = allowed & ((positions_left < data.length - frames) | (frames >= data.length))
        return allowed

    def lattice(self, data: Padded) -> Lattice:
        table = self.table(data)
        initial, moves, switches = self._chain(data, table)
        may_switch = np.ones(len(data.y), bool) if data.log_switch is None else data.log_switch > -np.inf
        possible = moves > -np.inf
        return Lattice(
            initial > -np.inf,
            possible,
            possible & (switches == 0),
            may_switch,
            self._allowed(data, table.states),
        )

    def problem(self, data: Padded, evidence: Potential | None = None) -> Problem:
        """`evidence` is over the stack, for each mode or for all; without it, nothing is observed.

        Paths that contradict the known states or the transcript are ruled out.
        """
        table, layout, frames = self.table(data), self.layout, len(data.y)
        if evidence is None:
            evidence = Potential.flat(jnp.zeros((frames, 1)), layout.size)
        evidence = jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], len(table.states))), evidence)
        if data.states is not None or data.transcript is not None:
            evidence = evidence._replace(
                value=jnp.where(self._allowed(data, table.states), evidence.value, -jnp.inf)
            )
        steps, drives, gates, logits = [], [], [], []
        for stream, (_, own), index, block in zip(
            self.streams, self.split(data), table.streams, layout.blocks, strict=True
        ):
            states, _, entries = (look_up(values, index) for values in stream.modes())
            steps.append(jax.tree.map(lambda x, entries=entries: look_up(x, entries), stream.steps()))
            drives.append(None if (drive := stream.drive(own)) is None else look_up(drive, entries))
            if stream.chain.has_gate:
                log_probs, leads_to, weights = stream.gate()
                place = np.eye(layout.size)[block][: stream.state_dim]
                gates.append(
                    Gate(
                        look_up(log_probs, states),
                        look_up(leads_to, states),
                        None if weights is None else weights @ place,
                    )
                )
                logits.append(stream.logits(data.inputs, frames))
        initial, moves, switches = map(jnp.asarray, self._chain(data, table))
        model = Switching(
            initial, moves, _together(steps), None if data.log_switch is None else switches, tuple(gates)
        )
        cues = Cue(step_rows(frames), _drive_of_all(drives, steps), data.log_switch, tuple(logits))
        return Problem(model, evidence, cues, data.length, self.labels(data))


def _together(steps: list[Step]) -> Step:
    if len(steps) == 1:
        return steps[0]
    diagonal = jax.vmap(jax.vmap(jax.scipy.linalg.block_diag, -1, -1))
    matrices, biases, roots, whiteners = zip(*steps, strict=True)
    return Step(diagonal(*matrices), jnp.concatenate(biases, 1), diagonal(*roots), diagonal(*whiteners))


def _drive_of_all(drives: list[Any], steps: list[Step]) -> Float[AnyArray, "T stack modes"] | None:
    if (frames := next((len(drive) for drive in drives if drive is not None), None)) is None:
        return None
    pairs = zip(drives, steps, strict=True)
    return jnp.concatenate(
        [jnp.zeros((frames, *step.bias.shape[1:])) if drive is None else drive for drive, step in pairs], 1
    )
