"""Labelled stretches of time."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

# Times that were rounded one by one may overlap by this much, in seconds.
_SLACK = 1e-3


class Interval(NamedTuple):
    """In seconds."""

    start: float
    end: float
    label: str


type Tiers = dict[str, list[Interval]]


def as_tier(entries: Iterable[tuple[float, float, str]]) -> list[Interval]:
    """In order of time, with none that overlaps the next."""
    tier = sorted(
        (Interval(float(start), float(end), str(label)) for start, end, label in entries),
        key=lambda one: one[:2],
    )
    for one in tier:
        if not -math.inf < one.start <= one.end < math.inf:
            raise ValueError(
                f"the label {one.label!r} needs a start and then an end, but has {one.start:g} and "
                f"{one.end:g} s"
            )
    for one, later in pairwise(tier):
        if later.start < one.end - _SLACK:
            raise ValueError(
                f"the label {later.label!r} starts at {later.start:g} s, before {one.label!r} ends at "
                f"{one.end:g} s"
            )
    return [one._replace(end=min(one.end, later.start)) for one, later in pairwise(tier)] + tier[-1:]


def without_gaps(tier: list[Interval], start: float, end: float) -> list[Interval]:
    """Gaps get empty labels."""
    filled = []
    for one in tier:
        filled += [Interval(start, one.start, "")] * (one.start > start) + [one]
        start = one.end
    return filled + [Interval(start, end, "")] * (end > start)
