"""Telling apart files of one name, and finding the file that goes with a recording, such as its labels."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hdm_ppl.io.files import folded


def _qualified_names(path: Path) -> list[str]:
    """Its name, then that with ever more of its folders: sa1, fcjf0_sa1, dr1_fcjf0_sa1."""
    parts = [*Path(os.path.abspath(path)).parts[1:-1], path.stem]
    return ["_".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def distinct_names(inputs: list[Path]) -> list[str]:
    """With as many folders as tell apart the inputs of one name."""
    names = [_qualified_names(path) for path in inputs]
    counts = Counter(folded(name) for own in names for name in own)
    return [
        next((name for name in own if counts[folded(name)] == counts[folded(own[-1])]), own[0])
        for own in names
    ]


class Partners:
    """Files by name. Among namesakes, the most folders in common win, and then the earlier suffix."""

    def __init__(self, files: list[Path], suffixes: Sequence[str], kind: str, seekers: list[Path]) -> None:
        self.kind, self.ranks = kind, {suffix: rank for rank, suffix in enumerate(suffixes)}
        # A seeker with namesakes must match by its folders too, or it could get another talker's file.
        self.shortest = dict(zip(seekers, distinct_names(seekers), strict=True))
        self.by_name: dict[str, list[Path]] = {}
        for file in files:
            for name in _qualified_names(file):
                self.by_name.setdefault(folded(name), []).append(file)

    def _namesakes(self, seeker: Path) -> list[Path]:
        names = [name for name in _qualified_names(seeker)[::-1] if len(name) >= len(self.shortest[seeker])]
        return next(filter(None, (self.by_name.get(folded(name)) for name in names)), [])

    def has(self, seeker: Path) -> bool:
        return bool(self._namesakes(seeker))

    def of(self, seeker: Path) -> Path:
        if not (found := self._namesakes(seeker)):
            raise ValueError(f"there is no {self.kind} for {self.shortest[seeker]}")
        best = min(found, key=lambda file: self.ranks.get(file.suffix.lower(), len(self.ranks)))
        if rival := next((file for file in found if file.parent != best.parent), None):
            raise ValueError(f"its {self.kind} may be {best} or {rival}")
        return best
