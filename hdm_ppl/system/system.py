"""A system: its four parts, and their reduction to what the kernels read."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from hdm_ppl.kernels.gaussian import Potential
from hdm_ppl.kernels.switching import Problem, Switching
from hdm_ppl.system.chains import MarkovChain
from hdm_ppl.system.checks import AnyArray, is_singular, is_traced
from hdm_ppl.system.linear import Gaussian, LinearDynamics, LinearEmission, TargetDynamics
from hdm_ppl.system.part import Node, agreed_sizes
from hdm_ppl.system.sequence import UNKNOWN, Padded, Sequence

KINDS = {
    "chain": (MarkovChain,),
    "dynamics": (LinearDynamics, TargetDynamics),
    "emission": (LinearEmission,),
    "start": (Gaussian,),
}


class System(Node):
    """A switching dynamic model. State s[t] governs the step x[t-1] -> x[t] and the frame y[t]."""

    chain: MarkovChain
    dynamics: LinearDynamics | TargetDynamics
    emission: LinearEmission
    start: Gaussian

    def __post_init__(self) -> None:
        for role, kinds in KINDS.items():
            if not isinstance(part := getattr(self, role), kinds):
                wanted = " or ".join(kind.__name__ for kind in kinds)
                raise TypeError(f"System's {role} must be a {wanted}, not {type(part).__name__}")
        agreed_sizes(self.chain, self.dynamics, self.emission, self.start)

    @property
    def num_states(self) -> int:
        return self.chain.initial_probs.shape[-1]

    @property
    def state_dim(self) -> int:
        return self.start.mean.shape[-1]

    @property
    def num_channels(self) -> int:
        return self.emission.bias.shape[-1]

    def singular_noise(self) -> str | None:
        """The name of a singular covariance, which leaves x without a density."""
        parts = self.dynamics, self.start
        return next(
            (p.title("cov") for p in parts if not is_traced(p.cov) and is_singular(p.cov).any()), None
        )

    def require_density(self, method: str) -> None:
        if name := self.singular_noise():
            raise ValueError(
                f"{method} needs noise of full rank, but {name} is singular; use the method 'auto', "
                "'ep', 'kim', 'gibbs' or 'exact'"
            )

    def switching(self) -> Switching:
        steps = [part.regression(self.num_states).as_step() for part in (self.start, self.dynamics)]
        return Switching(*self.chain.log_probs(), jax.tree.map(lambda *rows: jnp.stack(rows), *steps))

    def problem(self, data: Padded, differentiable: bool = False) -> Problem:
        length = None if differentiable else data.length
        return self.restrict(data, self.emission.evidence(data.y, data.partial_frames, length))

    def restrict(self, data: Padded, evidence: Potential) -> Problem:
        """Rule out the paths that contradict the known states or the transcript."""
        model, labels = self.switching(), data.transcript
        evidence = jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], self.num_states)), evidence)
        if labels is not None:
            steps, evidence = jax.tree.map(lambda x: x[..., labels], (model.steps, evidence))
            model = Switching(*_left_to_right(model, labels), steps)
        if data.states is not None or labels is not None:
            value = jnp.where(_allowed(data, self.num_states), evidence.value, -jnp.inf)
            evidence = evidence._replace(value=value)
        return Problem(model, evidence, data.length, labels)

    def check(self, sequence: Sequence) -> None:
        """Raise ValueError if the sequence cannot have come from this system."""
        if (shape := sequence.y.shape)[1] != self.num_channels:
            hint = "; it looks transposed, as frames come first" if shape[0] == self.num_channels else ""
            raise ValueError(
                f"y has shape {shape}, so {shape[1]} channels, but the emission has {self.num_channels}{hint}"
            )
        known = {
            name: value for name in ("states", "transcript") if (value := getattr(sequence, name)) is not None
        }
        if not known or is_traced((known, self.chain)):
            return
        for name, values in known.items():
            if values.max() >= self.num_states:
                raise ValueError(
                    f"{name} names state {values.max()}, but the chain has states 0 to {self.num_states - 1}"
                )
        if (frame := self._first_impossible_frame(sequence)) is not None:
            raise ValueError(
                f"the chain gives probability zero to the {' and '.join(known)}, by frame {frame}"
            )

    def lattice(
        self, sequence: Sequence
    ) -> tuple[Bool[np.ndarray, " K"], Bool[np.ndarray, "K K"], Bool[np.ndarray, "T K"]]:
        """Which starts, moves and frames are possible, over the states of `problem`."""
        data = sequence.padded(len(sequence))
        starts, moves = (
            np.asarray(self.chain.initial_probs) > 0,
            np.asarray(self.chain.transition_probs) > 0,
        )
        if (labels := data.transcript) is not None:
            first, neighbours = _transcript_moves(labels)
            starts, moves = starts[labels] & first, moves[labels][:, labels] & neighbours
        return starts, moves, np.asarray(_allowed(data, self.num_states))

    def _first_impossible_frame(self, sequence: Sequence) -> int | None:
        reachable, moves, allowed = self.lattice(sequence)
        if moves.all() and reachable.all():
            return None
        for frame, row in enumerate(allowed):
            if not (reachable := reachable & row).any():
                return frame
            reachable = reachable @ moves
        return None


def _transcript_moves(labels: Int[Array, " L"]) -> tuple[np.ndarray, np.ndarray]:
    positions = np.arange(len(labels))
    advance = positions - positions[:, None]
    return positions == 0, (advance == 0) | (advance == 1)


def _left_to_right(model: Switching, labels: Int[Array, " L"]) -> tuple[Array, Array]:
    """The chain's own log probabilities, kept only for staying at a position or taking the next."""
    first, neighbours = _transcript_moves(labels)
    return (
        jnp.where(first, model.log_initial[labels], -jnp.inf),
        jnp.where(neighbours, model.log_transitions[labels][:, labels], -jnp.inf),
    )


def _allowed(data: Padded, num_states: int) -> Bool[AnyArray, "T K"]:
    """Operators alone, so that it serves NumPy and traced arrays alike."""
    frames = np.arange(len(data.y))[:, None]
    labels = np.arange(num_states) if data.transcript is None else data.transcript
    allowed = (frames >= 0) & (labels != UNKNOWN)
    if data.states is not None:
        allowed = allowed & ((data.states[:, None] == UNKNOWN) | (data.states[:, None] == labels))
    if data.transcript is not None:
        positions_left = (labels != UNKNOWN).sum() - 1 - np.arange(len(labels))
        allowed = allowed & ((positions_left < data.length - frames) | (frames >= data.length))
    return allowed
