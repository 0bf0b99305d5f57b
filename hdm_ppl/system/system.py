"""A system: its parts, and their reduction to what the kernels read."""

from collections.abc import Callable, Collection
from functools import cached_property
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hdm_ppl.kernels.frames import Length
from hdm_ppl.kernels.gaussian import Moments, Potential
from hdm_ppl.kernels.switching import Problem
from hdm_ppl.system.checks import is_singular, is_traced
from hdm_ppl.system.features import MOST_JOINT_MODES, Feature
from hdm_ppl.system.padded import Frame, Padded
from hdm_ppl.system.part import Node, Part
from hdm_ppl.system.process import Index, Process, look_up
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.stream import Stream
from hdm_ppl.system.validation import check_parts, check_sequence

ROLES = "chain", "dynamics", "emission", "start"


class System(Node):
    """A switching dynamic model. State s[t] governs the step x[t-1] -> x[t] and the frame y[t].

    `dynamics` and `start` are None where there is no x. For parallel streams, `chain`, `dynamics`
    and `start` are lists with an entry each; x is their blocks end to end, and s numbers the
    combinations of their states, with the last stream's changing fastest.
    """

    chain: Any
    dynamics: Any
    emission: Any
    start: Any

    def __post_init__(self) -> None:
        hidden = {role: getattr(self, role) for role in ("chain", "dynamics", "start")}
        counts = {len(value) if isinstance(value, list | tuple) else None for value in hidden.values()}
        if len(counts) > 1 or 0 in counts:
            raise ValueError("for streams, System's chain, dynamics and start must be lists of one length")
        if None not in counts:
            vars(self).update({role: tuple(parts) for role, parts in hidden.items()})
        check_parts(self)

    @property
    def has_streams(self) -> bool:
        return isinstance(self.chain, tuple)

    def each(self, role: str) -> tuple[Any, ...]:
        """The parts in one role: one for each stream, or the one emission."""
        return getattr(self, role) if self.has_streams and role != "emission" else (getattr(self, role),)

    @cached_property
    def streams(self) -> tuple[Stream, ...]:
        return tuple(map(Stream.of, *map(self.each, ("chain", "dynamics", "start"))))

    @cached_property
    def process(self) -> Process:
        rows = self.num_states if self.emission.components > 1 and self.emission.is_switching else 1
        return Process(self.streams, self.emission.log_component_probs(rows))

    @cached_property
    def num_states(self) -> int:
        return Process(self.streams).num_states

    @cached_property
    def state_names(self) -> tuple[str, ...] | None:
        """Where a chain has names. Those of streams are joined by "+"."""
        chains = self.each("chain")
        if not any(chain.names for chain in chains):
            return None
        return tuple(
            map("+".join, product(*(one.names or map(str, range(one.num_states)) for one in chains)))
        )

    @cached_property
    def state_dim(self) -> int:
        return sum(stream.state_dim for stream in self.streams)

    @cached_property
    def num_channels(self) -> int:
        return self.emission.size_of("channel")

    @cached_property
    def is_linear(self) -> bool:
        """Whether the evidence about x is exactly quadratic."""
        return self.emission.is_linear or not self.state_dim

    def name_of(self, role: str, stream: int) -> str:
        return f"{role}.{stream}" if self.has_streams else role

    def parts(self) -> dict[str, Part]:
        """By name, such as "dynamics.1.targets" for a part inside the second stream's dynamics."""

        def named(name: str, part: Part) -> dict[str, Part]:
            inner = (named(f"{name}.{field}", one).items() for field, one in part.inner_parts().items())
            return {name: part} | {key: value for items in inner for key, value in items}

        found: dict[str, Part] = {}
        for role in ROLES:
            for stream, part in enumerate(self.each(role)):
                if part is not None:
                    found |= named(role if role == "emission" else self.name_of(role, stream), part)
        return found

    def map_parts(self, function: Callable[[Any], Any], roles: Collection[str] = ROLES) -> "System":
        def apply(role: str) -> Any:
            value = getattr(self, role)
            return (
                jax.tree.map(function, value, is_leaf=lambda node: isinstance(node, Part))
                if role in roles
                else value
            )

        return System(*map(apply, ROLES))

    def checked(self) -> "System":
        """The same system with NumPy parameters, through the checks that tracing skips."""
        return self.map_parts(lambda part: part.checked())

    def singular_parts(self) -> dict[str, Part]:
        covs = {
            name: (part, part.arrays().get("cov"))
            for name, part in self.parts().items()
            if not name.startswith("emission")
        }
        return {
            name: part
            for name, (part, cov) in covs.items()
            if cov is not None and not is_traced(cov) and is_singular(cov).any()
        }

    def has(self, feature: Feature) -> bool:
        match feature:
            case Feature.SINGULAR:
                return bool(self.singular_parts())
            case Feature.HIGHER_ORDER:
                return any(stream.dynamics.lags for stream in self.streams)
            case Feature.SEGMENTAL:
                return any(
                    (targets := one.dynamics.random_targets) and targets.segmental for one in self.streams
                )
            case Feature.NONLINEAR:
                return not self.is_linear
            case Feature.RECURRENT:
                return any(stream.chain.is_recurrent for stream in self.streams)
            case Feature.NO_LATENT:
                return not self.state_dim
            case Feature.VAST:
                return self.has_streams and self.num_states * self.process.modes_each > MOST_JOINT_MODES

    def refuse(
        self, features: Collection[Feature], method: str, instead: str = "use the method 'auto'"
    ) -> None:
        for feature in Feature:
            if feature in features and self.has(feature):
                cause = feature.value
                if feature is Feature.SINGULAR:
                    cause += f", and {next(iter(self.singular_parts().values())).title('cov')} is singular"
                raise ValueError(f"{method} cannot handle {cause}; {instead}")

    def frames(self, data: Padded) -> Frame:
        return data.frames(self.emission.lags)

    def entries(self, data: Padded) -> Index:
        """The emission's entry for each mode of the sequence's problem."""
        return self.process.entries(self.process.table(data), self.emission.is_switching)

    def log_densities(self, data: Padded, x: Float[Array, "T n"]) -> Float[Array, "T entries"]:
        """log p(y[t] | x[t]) for each entry of the emission."""
        frames = self.frames(data)
        return self.emission.for_entries(lambda part: jax.vmap(part.log_density)(x, frames), self.num_states)

    def evidence(self, data: Padded, length: Length, around: Moments | None = None) -> Potential:
        """log p(y[t] | x) for each entry of the emission: as it is, or expanded `around` moments of x.

        Without those, a nonlinear emission is left out.
        """
        if self.emission.is_linear:
            return self.emission.exact_evidence(data, self.num_states, length)
        if not self.state_dim:
            return self._evidence_at(data, jnp.zeros((len(data.y), 0)))
        if around is None:
            return Potential.flat(jnp.zeros((len(data.y), 1)), self.state_dim)
        frames = self.frames(data)
        return self.emission.for_entries(lambda part: jax.vmap(part.expand)(around, frames), self.num_states)

    def _evidence_at(self, data: Padded, x: Float[Array, "T n"]) -> Potential:
        return Potential.flat(self.log_densities(data, x), self.state_dim)

    def _problem(self, data: Padded, evidence: Potential) -> Problem:
        process = self.process
        evidence = process.layout.widen(evidence)
        if evidence.value.shape[-1] > 1:
            entries = self.entries(data)
            evidence = jax.tree.map(lambda x: look_up(x, entries), evidence)
        return process.problem(data, evidence)

    def problem(self, data: Padded, around: Moments | None = None, differentiable: bool = False) -> Problem:
        return self._problem(data, self.evidence(data, None if differentiable else data.length, around))

    def problem_at(self, data: Padded, x: Float[Array, "T n"]) -> Problem:
        """A differentiable problem whose evidence is exact at this x."""
        if self.is_linear:
            return self.problem(data, differentiable=True)
        return self._problem(data, self._evidence_at(data, x))

    @cached_property
    def num_inputs(self) -> int | None:
        return next(filter(None, (part.size_of("input") for part in self.parts().values())), None)

    def check(self, sequence: Sequence) -> None:
        """Raise ValueError if the sequence cannot have come from this system."""
        check_sequence(self, sequence)
