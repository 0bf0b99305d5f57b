"""Lets one NumPy array serve both NumPyro, in float32, and inference, in float64.

JAX 0.12.2 remembers an array's conversion by its identity alone, and reuses it in the other
precision. A program with a module-level constant then fails to compile after `fit`, or in it.
"""

from typing import Any
from weakref import WeakValueDictionary, finalize

import jax
import numpy as np


def remember_conversions_by_precision() -> None:
    if jax.__version_info__ != (0, 12, 2):  # it takes private names, so only where they are known
        return
    from jax._src import dtypes, literals

    remembered: WeakValueDictionary[tuple, Any] = WeakValueDictionary()

    def convert(array: np.ndarray) -> Any:
        key = id(array), dtypes.canonicalize_dtype(array.dtype)
        if (converted := remembered.get(key)) is None:
            converted = remembered[key] = literals.TypedNdArray(np.asarray(array, key[1]))
            finalize(converted, id, array)  # keeps the array, so that no other gets its identity
        return converted

    dtypes.register_canonicalize_value_handler(np.ndarray, convert)
