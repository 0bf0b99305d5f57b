"""Many sequences in one call, which an accelerator needs to be kept busy."""

from collections.abc import Callable
from functools import partial
from itertools import batched
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hdm_ppl.inference.runtime import compiled

_MOST_SEQUENCES, _MOST_INPUT_BYTES = 256, 2**28


@partial(compiled, static_argnums=(0, 1))
def _call(function: Callable, settings: tuple, stacked: tuple) -> Any:
    return jax.vmap(partial(function, *settings))(*stacked)


def map_batches(function: Callable, settings: tuple, calls: list[tuple]) -> list[Any]:
    """`function(*settings, *call)` for each call. Those of one shape run together, and come back as NumPy."""
    alike: dict[Any, list[int]] = {}
    for number, call in enumerate(calls):
        leaves, structure = jax.tree.flatten(call)
        alike.setdefault((structure, *map(np.shape, leaves)), []).append(number)
    results = {}
    for (_, *shapes), numbers in alike.items():
        affordable = _MOST_INPUT_BYTES // (8 * sum(map(np.prod, shapes)))
        size = 1 << int(np.log2(np.clip(affordable, 1, min(_MOST_SEQUENCES, 2 * len(numbers) - 1))))
        for group in batched(numbers, size):
            stacked = jax.tree.map(
                lambda *leaves: jnp.stack(leaves), *(calls[one] for one in np.resize(group, size))
            )
            found = jax.device_get(_call(function, settings, stacked))
            for row, number in enumerate(group):
                results[number] = jax.tree.map(lambda leaf, row=row: leaf[row], found)
    return [results[number] for number in range(len(calls))]
