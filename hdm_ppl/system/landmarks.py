"""Rough times of the switches in a sequence (Deng 4.3)."""

import numpy as np
from jaxtyping import Float, Int

from hdm_ppl.system.checks import AnyArray, array_module, as_numbers, check_count, is_traced
from hdm_ppl.system.part import Node


class Landmarks(Node):
    """Each change of state has its probability multiplied by `near` or `elsewhere`.

    Args:
        frames: roughly where new states begin.
        reach: how many frames to either side of one count as near.
        near: above 1, it favours switching there.
        elsewhere: 0 forbids switching there, which saves time; above that it only discourages it.
    """

    frames: Int[AnyArray, " landmarks"]
    reach: int = 3
    near: float = 1.0
    elsewhere: float = 0.0

    static = ("reach", "near", "elsewhere")

    def __post_init__(self) -> None:
        check_count("Landmarks.reach", self.reach, 0)
        if not (0 < self.near < np.inf and 0 <= self.elsewhere < np.inf):
            raise ValueError("Landmarks.near must be positive, and Landmarks.elsewhere must not be negative")
        vars(self).update(reach=int(self.reach), near=float(self.near), elsewhere=float(self.elsewhere))
        if not is_traced(self.frames):
            frames = as_numbers("landmarks", self.frames)
            if frames.ndim != 1 or not (np.isfinite(frames) & (frames == frames.round())).all():
                raise ValueError("landmarks must be a list of frame numbers, which are whole")
            vars(self)["frames"] = frames.astype(np.int64)

    def log_weights(self, frames: int) -> Float[AnyArray, " T"]:
        """Of a change of state into each frame."""
        times, marks = np.arange(frames), self.frames
        xp = array_module(marks)
        marks = xp.sort(marks)
        is_near = xp.searchsorted(marks, times + self.reach, "right") > xp.searchsorted(
            marks, times - self.reach
        )
        with np.errstate(divide="ignore"):
            return xp.where(is_near, np.log(self.near), np.log(self.elsewhere))
