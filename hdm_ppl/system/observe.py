"""`observe`, the one primitive, and the handlers that change how it is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, Float
from numpyro.primitives import Messenger, apply_stack

from hdm_ppl.kernels import discrete_chain
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.distributions import LatentPath, Observations, StatePath, each_sequence
from hdm_ppl.system.sequence import Data, Padded, Sequence, as_sequences, is_many, stack
from hdm_ppl.system.system import System

type Program = Callable[[Any], Any]

_MESSAGE = "hdm_ppl.observe"
# NumPyro's NUTS and autoguides refuse a site with this mark, and quote it in their error.
_NOT_ENUMERABLE = {"enumerate": "never: wrap the model in hdm_ppl.sum_out_states"}


@dataclass(frozen=True)
class Declaration:
    """One call of `observe`."""

    name: str
    system: System
    sequences: list[Sequence]
    many: bool

    def padded(self) -> Padded:
        return stack(self.sequences) if self.many else self.sequences[0].padded(len(self.sequences[0]))

    def latent(self, data: Padded, states: Array) -> LatentPath:
        return LatentPath(self.system, data, states, tuple(map(len, self.sequences)))


def observe(name: str, system: System, y: Data) -> None:
    """Declare that `system` generated `y`; on a blank sequence, simulate it.

    NumPyro sees the sites `<name>_states`, `<name>_latent` and `<name>_observed`. A list of
    sequences is padded and masked along a leading axis.
    """
    if not isinstance(system, System):
        raise TypeError(
            f"observe takes a name, a System and the data, but its system is a {type(system).__name__}"
        )
    sequences = as_sequences(y)
    for sequence in sequences:
        system.check(sequence)
    message = apply_stack({"type": _MESSAGE, "value": _as_sites})
    message["value"](Declaration(name, system, sequences, is_many(y)))


def _as_sites(declaration: Declaration) -> None:
    name, system, data = declaration.name, declaration.system, declaration.padded()
    known = all(sequence.has_known_path for sequence in declaration.sequences)
    states = numpyro.sample(
        f"{name}_states",
        StatePath(system, data),
        obs=jnp.maximum(data.states, 0) if known and data.states is not None else None,
        infer=dict(_NOT_ENUMERABLE),
    )
    x = numpyro.sample(f"{name}_latent", declaration.latent(data, states))
    blank = all(sequence.is_blank for sequence in declaration.sequences)
    numpyro.sample(f"{name}_observed", Observations(system, data, states, x), obs=None if blank else data.y)


class read_as(Messenger):
    """A handler that gives each `observe` to `reader`, in place of making its sites."""

    def __init__(self, fn: Program | None, reader: Callable[[Declaration], None]) -> None:
        super().__init__(fn)
        self.reader = reader

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == _MESSAGE:
            msg["value"] = self.reader


def sum_out_states(model: Program) -> Program:
    """The same program with its discrete states summed out, for NumPyro's NUTS and autoguides.

    `<name>_latent` remains, the factor `<name>_joint` holds log p(x, y), and the deterministic
    site `<name>_state_probs` holds p(s[t] | x, y).
    """
    return read_as(model, _with_states_summed)


def _with_states_summed(declaration: Declaration) -> None:
    name, system, data = declaration.name, declaration.system, declaration.padded()
    system.require_density("summing out the states")
    shape_only = declaration.latent(data, jnp.zeros(data.y.shape[:-1], int)).mask(False)
    x = numpyro.sample(f"{name}_latent", shape_only)
    log_joint, state_probs = _sum_out_stack(system, data, x)
    numpyro.factor(f"{name}_joint", log_joint.sum())
    numpyro.deterministic(f"{name}_state_probs", state_probs)


@jax.jit
def _sum_out_stack(system: System, data: Padded, x: Float[Array, "*S T n"]) -> tuple[Array, Array]:
    def one(data: Padded, x: Array) -> tuple[Array, Array]:
        problem = system.problem(data, differentiable=True)
        return log_joint_given(problem, x), problem.by_label(state_probs_given(problem, x), system.num_states)

    return each_sequence(one, data, x)


def log_joint_given(problem: Problem, x: Float[Array, "T n"]) -> Float[Array, ""]:
    """log p(x, y), with the states summed out."""
    return discrete_chain.log_normalizer(problem.scores_given(x), problem.length)


def state_probs_given(problem: Problem, x: Float[Array, "T n"]) -> Float[Array, "T K"]:
    scores = jax.lax.stop_gradient(problem.scores_given(x))
    return discrete_chain.marginals(discrete_chain.condition(scores, problem.length)[0], problem.length)
