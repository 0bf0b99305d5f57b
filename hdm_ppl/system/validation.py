"""Whether parts fit together, and whether a sequence fits a system."""

from typing import TYPE_CHECKING, Any

from hdm_ppl.system.chains import Chain
from hdm_ppl.system.checks import is_traced
from hdm_ppl.system.dynamics import Dynamics, Gaussian
from hdm_ppl.system.emission import Emission
from hdm_ppl.system.features import MOST_MODES
from hdm_ppl.system.part import agreed_sizes
from hdm_ppl.system.process import Process
from hdm_ppl.system.sequence import Sequence

if TYPE_CHECKING:
    from hdm_ppl.system.system import System

_KINDS: dict[str, tuple[Any, str]] = {
    "chain": (Chain, "MarkovChain or DurationChain"),
    "dynamics": (Dynamics | None, "LinearDynamics or TargetDynamics"),
    "start": (Gaussian | None, "Gaussian"),
    "emission": (Emission, "LinearEmission or another Emission"),
}


def check_parts(system: "System") -> None:
    for role, (kind, wanted) in _KINDS.items():
        for part in system.each(role):
            if not isinstance(part, kind):
                raise TypeError(f"System's {role} must be a {wanted}, not {type(part).__name__}")
    for chain, dynamics, start in zip(*map(system.each, ("chain", "dynamics", "start")), strict=True):
        if (dynamics is None) != (start is None):
            raise TypeError("System's dynamics and start must both be given, or both be None for no x")
        if dynamics is None and chain.is_recurrent:
            raise ValueError(f"{chain.title('latent_weights')} needs an x, but the dynamics is None")
        agreed_sizes(*filter(None, (chain, dynamics, None if system.has_streams else system.emission, start)))
    agreed_sizes(*system.parts().values(), only="input")
    _check_emission(system)
    for stream in system.streams:
        modes = stream.num_states * stream.modes_each * system.emission.components
        if modes > max(MOST_MODES, stream.num_states):
            raise ValueError(
                f"states times durations times mixture components make {modes:,} modes, past the "
                f"limit of {MOST_MODES:,}; use fewer, or longer frames"
            )


def _check_emission(system: "System") -> None:
    emission = system.emission
    for axis, size in (("state", system.num_states), ("latent", system.state_dim)):
        if (found := emission.size_of(axis)) not in (None, size):
            raise ValueError(f"the emission has a {axis} axis of size {found}, but the system's is {size}")
    if emission.size_of("channel") is None:
        raise TypeError(f"{type(emission).__name__} needs a parameter with the axis 'channel'")
    if system.state_dim and "matrix" in emission.optional and emission.matrix is None:
        raise ValueError(f"{emission.title('matrix')} is None, but the system has an x")
    emission.check_latent(system.state_dim)


def check_sequence(system: "System", sequence: Sequence) -> None:
    if (shape := sequence.y.shape)[1] != (channels := system.num_channels):
        hint = "; it looks transposed, as frames come first" if shape[0] == channels else ""
        raise ValueError(
            f"y has shape {shape}, so {shape[1]} channels, but the emission has {channels}{hint}"
        )
    system.emission.check_data(sequence)
    inputs = 0 if sequence.inputs is None else sequence.inputs.shape[1]
    if system.num_inputs not in (None, inputs):
        raise ValueError(
            f"the system takes {system.num_inputs} inputs, but the sequence has {inputs}; give "
            "Sequence(y, inputs=...)"
        )
    if system.has_streams and sequence.transcript is not None:
        raise ValueError("a transcript orders the states of one chain; for streams, give states or landmarks")
    anticipates = any(stream.dynamics.anticipates for stream in system.streams)
    if anticipates and not sequence.has_known_path and not is_traced(sequence.states):
        raise ValueError(
            "AnticipatingTargets need every frame's state: give Sequence(y, states=...), whose "
            "boundaries refine_boundaries can then move"
        )
    _check_known_states(system, sequence)


def _check_known_states(system: "System", sequence: Sequence) -> None:
    names = "states", "transcript", "landmarks"
    known = {name: value for name in names if (value := getattr(sequence, name)) is not None}
    if not known or is_traced(known):
        return
    for name, values in known.items():
        if name != "landmarks" and values.max() >= system.num_states:
            raise ValueError(
                f"{name} names state {values.max()}, but the chain has states 0 to {system.num_states - 1}"
            )
    for alone, data in Process(system.streams).split(sequence.padded(len(sequence))):
        if is_traced(alone.streams[0].log_probs()):
            continue
        if (frame := alone.lattice(data).first_impossible_frame()) is not None:
            raise ValueError(
                f"the chain gives probability zero to the {' and '.join(known)}, by frame {frame}"
            )
