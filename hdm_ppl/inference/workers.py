"""Work on a corpus in shards: here, one at a time, or on the workers of a dask cluster.

The shards, and the order in which their results are added, are the same either way. Each step is a
pure function of earlier ones, so dask can redo whatever a lost worker held.
"""

import operator
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import batched, compress, pairwise
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from hdm_ppl.inference.memory import total_memory
from hdm_ppl.inference.runtime import parallel_map

type Client = Any  # a dask.distributed.Client

_FAN_IN = 8
_ITEMS_A_TASK = 8
_SHARE_IN_MEMORY = 1 / 16  # for each set of shards; the rest waits on disk


def _held(client: Client, value: Any) -> Any:
    """Unlike scattered data, a task's result survives its worker. In a partial, dask does not search it."""
    return client.submit(partial(_same, value), pure=False)


def _same(value: Any) -> Any:
    return value


def _add(*terms: Any) -> Any:
    return reduce(partial(jax.tree.map, operator.add), terms)


def _in_groups(add: Callable, terms: Iterable[Any]) -> Any:
    sums = [add(*group) for group in batched(terms, _FAN_IN)]
    return sums[0] if len(sums) == 1 else _in_groups(add, sums)


class _OnDisk:
    def __init__(self, value: Any) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="hdm-")  # private, and removed with this object
        Path(self.folder.name, "shard").write_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def __del__(self) -> None:
        self.folder.cleanup()

    def read(self) -> Any:
        return pickle.loads(Path(self.folder.name, "shard").read_bytes())


class Shards:
    """Each method calls `function(shard, *others)` for every shard, beside the same shard of the `others`."""

    def __init__(self, parts: list[Any], client: Client | None) -> None:
        self._parts, self._client = parts, client

    @staticmethod
    def of(items: list[Any], sizes: Iterable[float], most: float, client: Client | None) -> "Shards":
        """Runs of items, of about equal size and at most about `most`; two at least."""
        ends = np.cumsum(list(sizes), dtype=float)
        count = max(2, int(np.ceil(ends[-1] / most)))
        cuts = np.unique(
            [0, *np.searchsorted(ends, ends[-1] * np.arange(1, count) / count, "right"), len(items)]
        )
        parts = [items[start:stop] for start, stop in pairwise(cuts)]
        return Shards([_held(client, part) for part in parts] if client else parts, client)

    def only(self, chosen: Iterable[Any]) -> "Shards":
        return Shards(list(compress(self._parts, chosen)), self._client)

    def _results(self, function: Callable, others: tuple["Shards", ...]) -> Iterator[Any]:
        rows = zip(self._parts, *(one._parts for one in others), strict=True)
        if not self._client:
            return (
                function(*(one.read() if isinstance(one, _OnDisk) else one for one in row)) for row in rows
            )
        shared = _held(self._client, function)
        return (self._client.submit(operator.call, shared, *row, pure=False) for row in rows)

    def then(self, function: Callable, *others: "Shards", progress: str = "") -> "Shards":
        """The results stay where they are made."""
        parts, room = [], _SHARE_IN_MEMORY * total_memory()
        results = self._results(function, others)
        for part in tqdm(
            results, progress, len(self._parts), unit="shard", disable=bool(self._client or not progress)
        ):
            room -= sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(part))
            parts.append(part if room > 0 else _OnDisk(part))
        return Shards(parts, self._client)

    def total(self, function: Callable, *others: "Shards") -> Any:
        """The sum of the results, leaf by leaf."""
        if not self._client:
            return _in_groups(_add, self._results(function, others))
        return _in_groups(
            partial(self._client.submit, _add, pure=False), self._results(function, others)
        ).result()

    def each(self, function: Callable) -> list[Any]:
        results = list(self._results(function, ()))
        return self._client.gather(results) if self._client else results


def _map_group(function: Callable, items: Callable[[], tuple]) -> list[Any]:
    return parallel_map(function, items(), float64=False)


def as_finished[Item, Result](
    function: Callable[[Item], Result], items: list[Item], client: Client
) -> Iterator[tuple[int, Result]]:
    """Each item's number and result, from the workers."""
    from distributed import as_completed

    size = int(np.clip(len(items) // (4 * sum(client.nthreads().values()) + 1), 1, _ITEMS_A_TASK))
    shared = _held(client, function)
    firsts = {
        client.submit(partial(_map_group, items=partial(_same, group)), shared, pure=False): number * size
        for number, group in enumerate(batched(items, size))
    }
    for future, results in as_completed(list(firsts), with_results=True):
        yield from enumerate(results, firsts.pop(future))
