"""Saving a fit as it runs, and taking it up again."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from hdm_ppl.inference.learning.em import Learner
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.options import Options

SECONDS_BETWEEN_SAVES = 10.0


def _fingerprint(learner: Learner, method: Options) -> str:
    """Of the data, the program at its first values, the method and the seed."""
    reading = learner.reading
    digest = hashlib.sha256(repr((method, learner.seed, sorted(reading.sites))).encode())
    for array in jax.tree.leaves(reading.sequences):
        digest.update(repr(array.shape).encode() + array.tobytes())
    digest.update(getattr(learner.everything, "identity", "").encode())
    evaluation = reading.evaluate(reading.start)
    nodes = [
        *evaluation.system.parts().values(),
        *(one.landmarks for one in reading.sequences if one.landmarks),
    ]
    for node in nodes:  # options count only where they differ from their defaults
        for name in node.static:
            if (value := getattr(node, name)) != getattr(type(node), name, None):
                digest.update(repr((name, getattr(value, "__name__", value))).encode())
    for array in jax.tree.leaves(evaluation):
        digest.update(np.float32(array).tobytes())  # coarse, as another machine may round otherwise
    return digest.hexdigest()


class Checkpoint:
    """A checkpoint is a saved fit, so `load` reads it. With no path, nothing is kept.

    Attributes:
        saved: the fit to resume from, if there is one.
        state: the arrays that a sampler saved beside it.
    """

    def __init__(self, path: str | Path | None, learner: Learner, method: Options) -> None:
        self.path = None if path is None else Path(path)
        self.saved: Fit | None = None
        self.state: list[np.ndarray] = []
        self._last_save = -np.inf
        if self.path is None:
            return
        from hdm_ppl.inference import storage, stored_parts  # xarray is slow to import

        self._storage, self._fingerprint = storage, _fingerprint(learner, method)
        if not self.path.parent.is_dir():
            raise ValueError(f"the checkpoint's folder {self.path.parent} does not exist")
        if self.path.exists():
            self.saved, fingerprint, self.state = storage.read(
                self.path, stored_parts.outside_code(learner.reading.first_system())
            )
            if fingerprint != self._fingerprint:
                raise ValueError(
                    f"{self.path} is not a checkpoint of this program, data, method and seed; choose "
                    "another file, or delete it"
                )

    def offer(self, fit: Callable[[], Fit], state: list[np.ndarray] | None = None) -> None:
        """Save, if it is time to."""
        self.state = state or self.state
        if self.path and time.monotonic() - self._last_save >= SECONDS_BETWEEN_SAVES:
            self.finish(fit())

    def finish(self, fit: Fit) -> None:
        if self.path:
            self._storage.save(fit, self.path, self._fingerprint, self.state)
            self._last_save = time.monotonic()
