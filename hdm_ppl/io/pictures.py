"""Figures that need no pyplot."""

import io

from matplotlib.figure import Figure


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def picture(height: float, width: float = 11.0) -> Picture:
    """In inches."""
    return Picture(figsize=(width, height), layout="constrained")
