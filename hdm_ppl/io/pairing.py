"""Finding the file that goes with a recording, such as its labels."""

from collections.abc import Sequence
from pathlib import Path

from hdm_ppl.io.files import folded
from hdm_ppl.io.ledger import qualified_names


class Partners:
    """Files by name. Among namesakes, the most folders in common win, and then the earlier suffix."""

    def __init__(self, files: list[Path], suffixes: Sequence[str], kind: str) -> None:
        self.kind, self.ranks = kind, {suffix: rank for rank, suffix in enumerate(suffixes)}
        self.by_name: dict[str, list[Path]] = {}
        for file in files:
            for name in qualified_names(file):
                self.by_name.setdefault(folded(name), []).append(file)

    def of(self, path: Path) -> Path:
        found = next(
            filter(None, (self.by_name.get(folded(name)) for name in qualified_names(path)[::-1])), None
        )
        if not found:
            raise ValueError(f"there is no {self.kind} named {path.stem}")
        best = min(found, key=lambda file: self.ranks.get(file.suffix.lower(), len(self.ranks)))
        if rival := next((file for file in found if file.parent != best.parent), None):
            raise ValueError(f"its {self.kind} may be {best} or {rival}")
        return best
