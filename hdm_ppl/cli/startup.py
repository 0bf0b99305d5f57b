"""Starting quickly."""

import gc
import importlib
import os
from typing import Any


def import_for_batch(module: str) -> Any:
    """One of the command line's modules, with JAX set up for work on many files."""
    # Queued computations would run one after another, whatever thread they came from.
    os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "0")
    gc.disable()  # imports make many objects and no garbage
    try:
        return importlib.import_module(f"hdm_ppl.cli.{module}")
    finally:
        gc.freeze()
        gc.enable()
