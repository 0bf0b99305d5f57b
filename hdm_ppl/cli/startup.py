"""Starting quickly."""

import gc
import importlib
from typing import Any


def import_for_batch(module: str) -> Any:
    """One of the command line's modules, for a command that has no time to lose."""
    gc.disable()  # imports make many objects and no garbage
    try:
        return importlib.import_module(f"hdm_ppl.cli.{module}")
    finally:
        gc.freeze()
        gc.enable()
