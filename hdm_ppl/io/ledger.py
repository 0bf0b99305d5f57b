"""The record, in a folder of results, of which input owns each name and what has been done for it."""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path

from hdm_ppl.io.files import first_free, folded
from hdm_ppl.io.pairing import distinct_names

NAME = ".hdm-ledger.jsonl"


class Ledger:
    """Lines are only ever added, so runs may be killed, or share the folder. A name's first claim holds."""

    def __init__(self, folder: Path, suffixes: tuple[str, ...], name: str = NAME) -> None:
        self.folder, self.suffixes, self.path = folder, suffixes, folder / name
        self._lock = threading.Lock()
        self._read()

    def _read(self) -> None:
        self._owners: dict[str, str] = {}  # of each file that a name may come to have
        self._names: dict[str, str] = {}
        self._stamps: dict[str, str] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with suppress(ValueError):  # a line that a killed run cut short
                source, name, stamp = json.loads(line)
                if all(self._owners.get(file, source) == source for file in self._files(name)):
                    self._owners |= dict.fromkeys(self._files(name), source)
                    self._names[source], self._stamps[source] = name, stamp

    def _files(self, name: str) -> list[str]:
        return [folded(name + suffix) for suffix in self.suffixes]

    def _add(self, entries: list[tuple[str, str, str]]) -> None:
        with self._lock, self.path.open("ab", buffering=0) as file:
            file.write("".join("\n" + json.dumps(entry) for entry in entries).encode())

    def claim(self, inputs: list[Path]) -> list[str]:
        """A name for each input's results, which no other input has, and no file that was here before."""
        sources = [os.path.abspath(path) for path in inputs]
        wishes = dict(zip(sources, distinct_names(inputs), strict=True))
        taken: set[str] = set()
        while new := [source for source in sources if source not in self._names]:
            taken.update(map(folded, os.listdir(self.folder)), self._owners)
            claims = []
            for source in new:
                name = first_free(wishes[source], lambda name: not taken.isdisjoint(self._files(name)))
                taken.update(self._files(name))
                claims.append((source, name, ""))
            self._add(claims)
            self._read()
        return [self._names[source] for source in sources]

    def stamp(self, path: Path) -> str:
        """What its results were made from; empty if they are not finished."""
        return self._stamps[os.path.abspath(path)]

    def record(self, path: Path, stamp: str) -> None:
        source = os.path.abspath(path)
        self._add([(source, self._names[source], stamp)])

    def sources(self) -> dict[str, Path]:
        return {name: Path(source) for source, name in self._names.items()}
