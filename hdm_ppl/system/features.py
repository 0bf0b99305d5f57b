"""What a system may have that some methods cannot handle. docs/variants.md has the table."""

from enum import Enum


class Feature(Enum):
    SINGULAR = "singular noise"
    HIGHER_ORDER = "dynamics of a higher order"
    SEGMENTAL = "segmental targets"
    NONLINEAR = "a nonlinear or non-Gaussian emission"
    RECURRENT = "transitions that depend on x"
    NO_LATENT = "a system without x"
    VAST = "streams with too many joint states"


# Above this many joint modes, pairs of them take too much time and memory.
MOST_JOINT_MODES = 512
# The same for the modes that durations, mixtures or a history make of one chain's states.
MOST_MODES = 1024
# These leave x, with any random targets, without a density given the states.
NO_DENSITY = frozenset({Feature.SINGULAR, Feature.SEGMENTAL})
CANNOT_SUM_OUT = NO_DENSITY | {Feature.VAST}
