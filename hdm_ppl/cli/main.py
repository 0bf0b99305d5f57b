"""The commands and their options."""

import os
import sys
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import platformdirs
from cyclopts import App, Parameter

app = App(
    name="hdm",
    help="Switching dynamic models.",
    version=lambda: version("hdm_ppl"),
    default_parameter=Parameter(negative=()),
)

Files = Annotated[list[Path], Parameter(help="CSV or .npy files, one sequence each, with frames as rows.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: str = "slds"
    """'slds', 'lds', 'hmm', 'arhmm', or FILE.py:NAME for a NumPyro program of your own."""
    states: int | None = None
    """The number of discrete states of 'slds', 'hmm' or 'arhmm'. Default: 2."""
    state_dim: int | None = None
    """The size of the latent state of 'slds' or 'lds'. Default: the number of channels, up to 4."""
    lags: int | None = None
    """The order of 'arhmm'. Default: 1."""
    seed: int = 0
    """For starting points and sampling."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    columns: str | None = None
    """The columns to read, by name, separated by commas. Default: all but time and labels."""
    inputs: str | None = None
    """The columns that are covariates, not channels, by name, separated by commas."""
    labels: str | None = None
    """True states, for scores and pictures only: a column's name, or a folder with NAME.txt for each file."""


_MODEL, _DATA = ModelOptions(), DataOptions()


@app.command
def fit(
    files: Files,
    /,
    *,
    out: Path,
    method: str = "auto",
    checkpoint: Path | None = None,
    model: ModelOptions = _MODEL,
    data: DataOptions = _DATA,
) -> None:
    """Fit a model, save it as fit.nc, and write each file's states as NAME.csv and NAME.png.

    Args:
        out: The folder for the results.
        method: auto, vem, gibbs, marginal, svi or nuts.
        checkpoint: A file to which progress is saved, and from which the same command resumes.
    """
    from hdm_ppl.cli import commands

    commands.fit(commands.read_inputs(files, **vars(data)), out, method, checkpoint, **vars(model))


@app.command
def compare(
    files: Files,
    /,
    *,
    out: Path | None = None,
    methods: str = "auto,kim,structured,mixture,gibbs,svi,nuts",
    model: ModelOptions = _MODEL,
    data: DataOptions = _DATA,
) -> None:
    """Fit a model, then smooth with several methods and print a table of them.

    Args:
        out: A folder for the table, and for each file's NAME.png with every method's states.
        methods: Separated by commas.
    """
    from hdm_ppl.cli import commands

    commands.compare(commands.read_inputs(files, **vars(data)), out, commands.split(methods), **vars(model))


@app.command
def smooth(
    files: Files,
    /,
    *,
    fit: Path,
    out: Path,
    method: str = "auto",
    using: Path | None = None,
    seed: int = 0,
    data: DataOptions = _DATA,
) -> None:
    """Apply a saved fit to new files, and write each one's states as NAME.csv and NAME.png.

    Args:
        fit: The fit.nc that `hdm fit` or `Fit.save` wrote.
        out: The folder for the results.
        method: auto, exact, ep, kim, structured, mixture, factored, gibbs, svi or nuts.
        using: The Python file that defines the fit's own parts or functions, if it has any. It is run.
        seed: For the methods that sample.
    """
    from hdm_ppl.cli import commands

    commands.smooth(commands.read_inputs(files, **vars(data)), fit, out, method, using, seed)


@app.command
def demo(*, out: Path = Path("hdm-demo"), seed: int = 0) -> None:
    """Simulate speech-like data, fit it, compare the methods and draw the result.

    Args:
        out: The folder for the picture.
        seed: For the simulation and the fit.
    """
    from hdm_ppl.cli.demo import run

    run(out, seed)


def main() -> None:
    # Compiled code is kept between runs. JAX reads these when a command imports it.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(platformdirs.user_cache_path("hdm_ppl")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.formatwarning = lambda message, *_, **__: f"hdm: warning: {message}\n"
    try:
        app()
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"hdm: {error}")
