"""Compiled functions that a later process need not even trace.

JAX's disk cache is keyed by the traced program, so it saves compiling but not tracing, which
would be half of a short command's time. Wherever that cache is on, the trace is kept beside it.
"""

import hashlib
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax

from hdm_ppl.inference.runtime import compiled


@cache
def _code_version() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest() + jax.__version__


def _load(function: Callable, arguments: tuple, folder: Path) -> Callable:
    structure: Any
    leaves, structure = jax.tree.flatten(arguments)
    facts = _code_version(), function.__qualname__, jax.default_backend(), list(map(jax.typeof, leaves))
    path = folder / f"{function.__name__}-{hashlib.sha256(repr(facts).encode()).hexdigest()}-trace"
    try:
        program, outputs = pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):  # not there, or cut short
        structures = []

        def flat(*leaves: Any) -> list:
            results, outputs = jax.tree.flatten(function(*structure.unflatten(leaves)))
            structures.append(outputs)
            return results

        program, outputs = jax.export.export(jax.jit(flat))(*leaves).serialize(), structures[0]
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps((program, outputs)))
    call = jax.export.deserialize(program).call
    return compiled(wraps(function)(lambda *arguments: outputs.unflatten(call(*jax.tree.leaves(arguments)))))


def precompiled[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """`compiled`, for a function of this package that runs in float32, on few shapes."""
    ready: dict[tuple, Callable] = {}
    lock = threading.Lock()

    @wraps(function)
    def call(*arguments: Any) -> Any:
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arguments))
        with jax.enable_x64(False):
            if shapes not in ready:
                with lock:  # or every thread would compile it
                    if shapes not in ready:
                        folder = jax.config.jax_compilation_cache_dir
                        built = _load(function, arguments, Path(folder)) if folder else compiled(function)
                        built(*arguments)
                        ready[shapes] = built
            return ready[shapes](*arguments)

    return call
