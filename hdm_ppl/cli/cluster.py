"""The option --scheduler."""

import dataclasses
from collections.abc import Callable
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

Scheduler = Annotated[
    str | None,
    Parameter(help="The address of a dask scheduler, whose workers see the same files and do the work."),
]

# The command's dask client, if it has one.
CLIENT: ContextVar[Any] = ContextVar("client", default=None)


def _anchored(value: Any) -> Any:
    """Workers have their own folders, so every path becomes absolute."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **_anchored(vars(value)))
    if isinstance(value, dict):
        return {key: _anchored(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_anchored, value))
    return value.absolute() if isinstance(value, Path) else value


def run_on(scheduler: str | None, command: Callable[..., None], *arguments: Any, **options: Any) -> None:
    if scheduler is None:
        return command(*arguments, **options)
    if not find_spec("distributed"):
        raise ValueError('--scheduler needs an extra; in a clone, run: pip install ".[cluster]"')
    from distributed import Client

    with Client(scheduler, timeout=10) as client:
        if not client.nthreads():
            print(f"Waiting for workers to join {scheduler}", flush=True)
        CLIENT.set(client)
        return command(*_anchored(arguments), **_anchored(options))
