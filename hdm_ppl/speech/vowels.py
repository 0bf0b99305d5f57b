"""Measurements at given points of each labelled vowel."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from hdm_ppl.speech.phones import Labels, as_intervals, is_vowel
from hdm_ppl.speech.tracks import Tracks

if TYPE_CHECKING:
    import pandas as pd


def checked_points(points: Iterable[float]) -> list[float]:
    points = list(points)
    if not points or not all(0 <= point <= 1 for point in points):
        raise ValueError(f"points are {points}; each is a share of the vowel from 0 to 1, such as 0.5")
    return points


def measure_vowels(
    tracks: Tracks, labels: Labels, points: Iterable[float] = (0.5,), vowels: Iterable[str] | None = None
) -> "pd.DataFrame":
    """A row for each vowel and point: its label, start and end, the point, and the tracks there.

    Args:
        points: shares of the vowel's duration.
        vowels: the labels to measure. By default, the vowels of ARPAbet and IPA.
    """
    import pandas as pd

    points, wanted = checked_points(points), is_vowel if vowels is None else set(vowels).__contains__
    rows = [
        (one.label, one.start, one.end, point)
        for one in as_intervals(labels)
        if wanted(one.label)
        for point in points
    ]
    table = pd.DataFrame(rows, columns=["label", "start", "end", "point"])
    times = np.array([start + point * (end - start) for _, start, end, point in rows])
    return table.join(tracks.at(times))
