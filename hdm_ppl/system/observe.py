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
from hdm_ppl.kernels.discrete_chain import Scores
from hdm_ppl.kernels.gaussian import LOG_2PI
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.distributions import LatentPath, ModePath, Observations, each_sequence
from hdm_ppl.system.features import CANNOT_SUM_OUT
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.process import Process
from hdm_ppl.system.sequence import Data, Sequence, as_sequences, is_many, stack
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

    def latent(self, process: Process, data: Padded, modes: Array | None) -> LatentPath:
        return LatentPath(process, data, modes, tuple(map(len, self.sequences)))


def latent_site(name: str, process: Process) -> str:
    """The sample site that holds x."""
    return f"{name}_latent_and_targets" if len(process.layout.targets) else f"{name}_latent"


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


def _sample_latent(name: str, process: Process, data: Padded, law: Callable[[], Any]) -> tuple[Array, Array]:
    """The site's value, and the x in it."""
    if not (size := len(process.layout.latent)):
        return (jnp.zeros((*data.y.shape[:-1], 0)),) * 2
    free = jnp.asarray(numpyro.sample(latent_site(name, process), law()))
    if len(process.layout.targets):
        numpyro.deterministic(f"{name}_latent", free[..., :size])
        numpyro.deterministic(f"{name}_targets", free[..., size:])
    return free, free[..., :size]


def _stream_sites(declaration: Declaration, name: str, alone: Process, data: Padded) -> tuple[Array, Array]:
    """One stream's states and x."""
    hidden = alone.modes_each > 1
    known = not hidden and all(sequence.has_known_path for sequence in declaration.sequences)

    def sample_modes(x: Array | None) -> Any:
        obs = jnp.maximum(data.states, 0) if known and data.states is not None else None
        site = f"{name}_modes" if hidden else f"{name}_states"
        return numpyro.sample(site, ModePath(alone, data, x), obs=obs, infer=dict(_NOT_ENUMERABLE))

    recurrent = alone.streams[0].chain.is_recurrent
    modes = None if recurrent else sample_modes(None)
    free, x = _sample_latent(name, alone, data, lambda: declaration.latent(alone, data, modes))
    path: Any = sample_modes(free) if recurrent else modes
    return numpyro.deterministic(f"{name}_states", path // alone.modes_each) if hidden else path, x


def _as_sites(declaration: Declaration) -> None:
    name, system, data = declaration.name, declaration.system, declaration.padded()
    paths, blocks = zip(
        *(
            _stream_sites(declaration, f"{name}_{number}" if system.has_streams else name, *stream)
            for number, stream in enumerate(system.process.split(data))
        ),
        strict=True,
    )
    states, x = paths[0], blocks[0]
    if system.has_streams:
        joint = jnp.ravel_multi_index(paths, system.process.stream_sizes, mode="clip")
        states = numpyro.deterministic(f"{name}_states", joint)
        x = numpyro.deterministic(f"{name}_latent", jnp.concatenate(blocks, -1))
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
    system.refuse(CANNOT_SUM_OUT, "summing out the states", "use hdm_ppl.fit")
    process, unused = system.process, jnp.zeros(data.y.shape[:-1], int)
    x, _ = _sample_latent(name, process, data, lambda: declaration.latent(process, data, unused).mask(False))
    log_joints, state_probs = _sum_out_stack(system, data, x)
    numpyro.factor(f"{name}_joint", log_joints.sum())
    numpyro.deterministic(f"{name}_state_probs", state_probs)


@jax.jit
def _sum_out_stack(system: System, data: Padded, x: Float[Array, "*S T n"]) -> tuple[Array, Array]:
    def one(data: Padded, x: Array) -> tuple[Array, Array]:
        problem, scores = scores_given(system, data, x)
        return log_joint(problem, scores), problem.by_label(mode_probs(problem, scores), system.num_states)

    return each_sequence(one, data, x)


def scores_given(system: System, data: Padded, free: Float[Array, "T free"]) -> tuple[Problem, Scores]:
    """log p(s, x, y) as a chain over modes, for x and any random targets side by side."""
    problem = system.problem_at(data, free[:, : system.state_dim])
    if not system.state_dim:
        return problem, problem.scores(problem.evidence.value)
    stack = system.process.layout.stack(free)
    # A stream without an x has a stand-in at zero, whose density is no part of the model.
    idle = sum(not stream.state_dim for stream in system.streams)
    scores = problem.scores_given(stack)
    return problem, scores._replace(unary=scores.unary + 0.5 * idle * LOG_2PI)


def log_joint(problem: Problem, scores: Scores) -> Float[Array, ""]:
    """log p(x, y), with the states summed out."""
    return discrete_chain.log_normalizer(scores, problem.length)


def mode_probs(problem: Problem, scores: Scores) -> Float[Array, "T modes"]:
    transitions, _ = discrete_chain.condition(jax.lax.stop_gradient(scores), problem.length)
    return discrete_chain.marginals(transitions, problem.length)
