"""What a check looks at."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.start import some_data
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.system.features import Feature
from hdm_ppl.system.sequence import Sequence
from hdm_ppl.system.system import System

type Findings = Iterator[tuple[str, str]]

FALSE_ALARMS = 1e-3  # of a statistical test, over all its states or channels
_MOST_LISTED = 6


class CannotCheck(Exception):
    """Says why."""


def listed(names: Iterable[object]) -> str:
    words = list(map(str, names))
    if len(words) > _MOST_LISTED:
        words[_MOST_LISTED - 1 :] = [f"{len(words) - _MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


@dataclass(frozen=True)
class Subject:
    system: System
    posteriors: list[Posterior]
    fit: Fit | None
    seed: int

    def some(self, frames: int) -> list[Sequence]:
        return some_data([one.sequence for one in self.posteriors], frames, np.random.default_rng(self.seed))

    def program(self) -> tuple[Fit, Reading]:
        if self.fit is None:
            raise CannotCheck("nothing was fitted")
        if self.fit.reading is None:
            raise CannotCheck("a saved fit does not hold its program; give that as the model")
        return self.fit, self.fit.reading

    def without(self, *features: Feature) -> None:
        for feature in filter(self.system.has, sorted(features, key=str)):
            raise CannotCheck(f"it does not take {feature.value}")

    def frames_in(self, stream: int) -> Float[np.ndarray, " K"]:
        return np.sum([one.stream_probs[stream].sum(0) for one in self.posteriors], 0)

    def state(self, stream: int, number: int | np.integer) -> str:
        names = self.system.streams[stream].chain.names
        return (
            f"state {repr(names[number]) if names else number}"
            + f" of stream {stream}" * self.system.has_streams
        )
