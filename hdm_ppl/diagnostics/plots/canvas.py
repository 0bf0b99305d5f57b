"""What the pictures share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps, rc_context

from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.system.system import System


def plain_text() -> Any:
    """A decorator, under which users' names stay text."""
    return rc_context({"text.parse_math": False})


def palette(size: int) -> Float[np.ndarray, "size 3"]:
    distinct = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    return (distinct[:size] if size <= len(distinct) else colormaps["turbo"](np.linspace(0, 1, size)))[:, :3]


def state_labels(system: System) -> list[str]:
    return list(system.state_names or map(str, range(system.num_states)))


def by_name(posteriors: Posterior | Mapping[str, Posterior]) -> dict[str, Posterior]:
    named = {posteriors.method: posteriors} if isinstance(posteriors, Posterior) else posteriors
    if not (
        isinstance(named, Mapping) and named and all(isinstance(one, Posterior) for one in named.values())
    ):
        raise TypeError(
            "this takes one Posterior, such as fit.posteriors[0], or a dictionary of them by name"
        )
    return dict(named)
