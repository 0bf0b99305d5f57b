"""Chains: how the discrete state moves."""

import itertools
from dataclasses import field
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.system.checks import (
    AnyArray,
    Param,
    array_module,
    as_names,
    as_param,
    check_count,
    check_probs,
    log_of,
)
from hdm_ppl.system.features import MOST_MODES
from hdm_ppl.system.part import Part


class Chain(Part):
    """A Markov chain over nodes, of which each state has the same number, next to one another."""

    initial_probs: Float[AnyArray, " K"]
    transition_probs: Float[AnyArray, "K K"]
    names: tuple[str, ...] | None = field(default=None, kw_only=True)

    static = ("names",)

    def check(self) -> None:
        vars(self)["names"] = as_names(self.title("names"), self.names, self.num_states)
        for name, value in self.arrays().items():
            if name.endswith("_probs"):
                check_probs(self.title(name), value)

    @property
    def num_states(self) -> int:
        return self.initial_probs.shape[-1]

    @property
    def nodes_each(self) -> int:
        return 1

    @property
    def gate_weights(self) -> tuple[Param | None, Param | None]:
        """The weights of the inputs and of x[t-1] on the next state."""
        return None, None

    @property
    def has_gate(self) -> bool:
        return any(weights is not None for weights in self.gate_weights)

    @property
    def is_recurrent(self) -> bool:
        return self.gate_weights[1] is not None

    def log_probs(self) -> tuple[Float[AnyArray, " nodes"], Float[AnyArray, "nodes nodes"]]:
        return log_of(self.initial_probs), log_of(self.transition_probs)

    def closed_forms(self) -> dict[str, Any]:
        return dict.fromkeys(["initial_probs"] if self.has_gate else self.arrays())

    def counts(self, first: np.ndarray, moves: np.ndarray) -> dict[str, np.ndarray]:
        """The counts for each table of probabilities, from those of first nodes and of moves."""
        return {"initial_probs": first, "transition_probs": moves}

    def unrestricted(self) -> Self:
        """The chain with even probabilities, under which any path of states is possible."""
        tables = {name: value for name, value in self.arrays().items() if name.endswith("_probs")}
        return self.unchecked(**{name: np.full(p.shape, 1 / p.shape[-1]) for name, p in tables.items()})


class MarkovChain(Chain):
    """`transition_probs[i, j]` is p(s[t] = j | s[t-1] = i). Zeros are allowed.

    With weights, it is proportional to that times
    exp(input_weights[j] . inputs[t] + latent_weights[j] . x[t-1]).
    """

    input_weights: Float[AnyArray, "K p"] | None = None
    latent_weights: Float[AnyArray, "K n"] | None = None

    axes = {
        "initial_probs": ("state",),
        "transition_probs": ("state", "state"),
        "input_weights": ("state", "input"),
        "latent_weights": ("state", "latent"),
    }

    @property
    def gate_weights(self) -> tuple[Param | None, Param | None]:
        return self.input_weights, self.latent_weights

    @classmethod
    def left_to_right(cls, stay_probs: Any, names: Any = None) -> Self:
        """Start in state 0, then stay or take the next. The last state is never left, whatever its entry."""
        stay = as_param("stay_probs", stay_probs, ("state",), False)
        identity = np.eye(len(stay))
        onward = np.eye(len(stay), k=1) + np.diag(identity[-1])
        return cls(identity[0], stay[:, None] * identity + (1 - stay[:, None]) * onward, names=names)

    @classmethod
    def stationary(cls, transition_probs: Any, names: Any = None) -> Self:
        """Start from the distribution that the transitions leave as it is."""
        moves = as_param("transition_probs", transition_probs, ("state", "state"), False)
        check_probs("transition_probs", moves)
        xp = array_module(moves)
        try:
            initial = xp.linalg.solve((np.eye(len(moves)) - moves + 1).T, xp.ones(len(moves)))
        except np.linalg.LinAlgError:
            raise ValueError("transition_probs has no single stationary distribution") from None
        return cls(xp.maximum(initial, 0), moves, names=names)

    def with_history(self, lags: int) -> tuple["MarkovChain", Int[np.ndarray, "histories lags+1"]]:
        """The chain over (s[t], ..., s[t-lags]), and those tuples. This one starts `lags` frames sooner."""
        check_count("lags", lags)
        if self.has_gate:
            raise ValueError("with_history needs a chain without weights")
        if self.num_states ** (lags + 1) > MOST_MODES:
            raise ValueError(
                f"{self.num_states} states with {lags} lags make more than {MOST_MODES:,} histories"
            )
        history = np.array(list(itertools.product(range(self.num_states), repeat=lags + 1)))
        moves, now = self.transition_probs, history[:, 0]
        initial = self.initial_probs[history[:, -1]] * moves[history[:, 1:], history[:, :-1]].prod(1)
        follows = (history[:, None, :-1] == history[:, 1:]).all(-1)
        return MarkovChain(initial, moves[now][:, now] * follows), history


class DurationChain(Chain):
    """A stay in state k lasts d frames with probability `duration_probs[k, d - 1]`.

    Then `transition_probs` picks the next stay, which is in the same state again only if its diagonal allows.
    The first frame begins a stay, and the last may cut one short.
    """

    duration_probs: Float[AnyArray, "*K D"]

    axes = {
        "initial_probs": ("state",),
        "transition_probs": ("state", "state"),
        "duration_probs": ("duration",),
    }

    @property
    def nodes_each(self) -> int:
        return self.duration_probs.shape[-1]

    def log_probs(self) -> tuple[Float[AnyArray, " nodes"], Float[AnyArray, "nodes nodes"]]:
        # A node counts the frames left, so it has few sources: one more left, or the end of any stay.
        state, left = np.divmod(np.arange(self.num_states * self.nodes_each), self.nodes_each)
        lasts = self.for_states("duration_probs", self.num_states).reshape(-1)
        entered = self.transition_probs[state][:, state] * lasts
        moves = array_module(entered).where(left[:, None] == 0, entered, np.eye(len(state), k=-1))
        return log_of(self.initial_probs[state] * lasts), log_of(moves)

    def counts(self, first: np.ndarray, moves: np.ndarray) -> dict[str, np.ndarray]:
        first = first.reshape(self.num_states, -1)
        entered = moves[:: self.nodes_each].reshape(self.num_states, *first.shape)
        durations = first + entered.sum(0)
        return {
            "initial_probs": first.sum(1),
            "transition_probs": entered.sum(2),
            "duration_probs": durations.sum(0) if self.is_shared("duration_probs") else durations,
        }
