"""The commands and their options."""

import os
import sys
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from cyclopts import App, Parameter

from hdm_ppl.cli.cluster import Scheduler, run_on
from hdm_ppl.cli.recognition_commands import COMMANDS
from hdm_ppl.cli.startup import import_for_batch

app = App(
    name="hdm",
    help="Switching dynamic models, and formant tracking, alignment and recognition with them.",
    version=lambda: version("hdm_ppl"),
    default_parameter=Parameter(negative=()),
)

Files = Annotated[list[Path], Parameter(help="CSV or .npy files, one sequence each, with frames as rows.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: str | None = None
    """'slds', the default, 'lds', 'hmm', 'arhmm', or FILE.py:NAME for a NumPyro program of your own."""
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


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TrackOptions:
    method: Literal["hdm", "snakes", "lee"] = "hdm"
    """The hidden dynamic model, active contours, or the preset with Lee's fixed settings for men."""
    labels: Path | None = None
    """Phone labels: a file, or a folder with NAME.TextGrid, .phn, .lab or .csv for each recording."""
    tier: str | None = None
    """The tier that holds the phones, if its name does not say so."""
    pool: Literal["file", "folder", "all"] = "file"
    """Which recordings are one talker's, and share a vocal-tract length."""
    tract_length: float | None = None
    """In cm. Default: inferred."""
    channel: int | None = None
    """The one to use, counted from 1. Default: all, mixed."""
    praat: bool = False
    """Also write NAME.Formant, which Praat opens."""
    residuals: bool = False
    """Also write NAME.residuals.csv: the cepstra that the tracks leave unexplained."""
    points: str | None = None
    """Also write NAME.vowels.csv, measured at these shares of each labelled vowel, such as 0.25,0.5,0.75."""
    plot: bool = False
    """Also write NAME.png: the tracks over the spectrogram, for the first 20 s."""


_MODEL, _DATA, _TRACK = ModelOptions(), DataOptions(), TrackOptions()


@app.command
def fit(
    files: Files,
    /,
    *,
    out: Path,
    method: str = "auto",
    checkpoint: Path | None = None,
    stream: bool = False,
    scheduler: Scheduler = None,
    model: ModelOptions = _MODEL,
    data: DataOptions = _DATA,
) -> None:
    """Fit a model, save it as fit.nc, and write each file's states as NAME.csv and NAME.png.

    Args:
        out: The folder for the results.
        method: auto, vem, gibbs, marginal, svi or nuts.
        checkpoint: A file to which progress is saved, and from which the same command resumes.
        stream: Never hold all the files in memory; fit.nc then has no data. --scheduler implies it.
    """
    from hdm_ppl.cli import commands

    if stream or scheduler:
        from hdm_ppl.cli.streaming import fit_files

        return run_on(scheduler, fit_files, files, out, method, checkpoint, data, **vars(model))
    commands.fit(commands.read_inputs(files, **vars(data)), out, method, checkpoint, **vars(model))


@app.command
def compare(
    files: Files,
    /,
    *,
    out: Path | None = None,
    methods: str | None = None,
    fit_each: bool = False,
    budget: float | None = None,
    model: ModelOptions = _MODEL,
    data: DataOptions = _DATA,
) -> None:
    """Fit a model, then smooth with several methods and print a table of them.

    Args:
        out: A folder for the table, and for its picture, and each file's NAME.png with every method's states.
        methods: Separated by commas. Default: auto,kim,structured,mixture,gibbs,svi,nuts.
        fit_each: Let each method fit the model itself.
        budget: The seconds that each method may run, apart from compiling.
    """
    from hdm_ppl.cli import commands

    commands.compare(commands.read_inputs(files, **vars(data)), out, methods, fit_each, budget, **vars(model))


@app.command
def report(
    files: list[Path],
    /,
    *,
    out: Path = Path("report.html"),
    method: str | None = None,
    methods: str | None = None,
    model: ModelOptions = _MODEL,
    data: DataOptions = _DATA,
) -> None:
    """Diagnose a fit, print the findings, and write them with pictures as one HTML page.

    Args:
        files: A saved fit.nc, with --model if it is your own; or CSV or .npy files to fit first.
        out: The page, or a folder for report.html.
        method: For fitting files: auto, vem, gibbs, marginal, svi or nuts.
        methods: Smoothers to compare as well, separated by commas.
    """
    from hdm_ppl.cli import workbench

    workbench.report(files, out, method, methods, vars(model), vars(data))


@app.command
def choose(
    files: Files,
    /,
    *,
    states: str = "1,2,3,4",
    state_dims: str = "1,2,3",
    folds: int = 3,
    seed: int = 0,
    data: DataOptions = _DATA,
) -> None:
    """Choose the number of states and the state size of 'slds', by how well each predicts held-out data.

    Args:
        states: The counts to try, separated by commas.
        state_dims: The sizes to try; 0 is an HMM.
        folds: The fits for each.
        seed: For starting points.
    """
    from hdm_ppl.cli import commands, workbench

    workbench.choose(commands.read_inputs(files, **vars(data)), states, state_dims, folds, seed)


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
def track(
    recordings: list[Path],
    /,
    *,
    out: Path,
    again: bool = False,
    options: TrackOptions = _TRACK,
    scheduler: Scheduler = None,
) -> None:
    """Track F1-F4 and their bandwidths, and write each recording's as NAME.csv. Run it again to resume.

    Args:
        recordings: Audio files, or folders with audio files in them or below them.
        out: The folder for the results.
        again: Also redo the recordings that an earlier run finished.
    """
    run_on(scheduler, import_for_batch("speech").track, recordings, out, again, options)


@app.command
def predict(
    labels: list[Path],
    /,
    *,
    out: Path,
    model: Literal["A", "B", "C", "D"] = "D",
    tier: str | None = None,
    tract_length: float = 17.5,
    again: bool = False,
) -> None:
    """Predict formants from phone labels alone, and write each file's as NAME.csv.

    Args:
        labels: Label files, or folders with .TextGrid, .phn or .lab files in them or below them.
        out: The folder for the results.
        model: First order (A, C) or second (B, D); the targets of C and D anticipate the next phone.
        tier: The tier that holds the phones, if its name does not say so.
        tract_length: The talker's, in cm.
        again: Also redo the files that an earlier run finished.
    """
    from hdm_ppl.cli import speech

    speech.predict(labels, out, again, model, tier, tract_length)


@app.command
def evaluate(tracks: list[Path], /, *, reference: Path, out: Path | None = None) -> None:
    """Score formant tracks against reference measurements, and print a table.

    Args:
        tracks: CSV files with the columns time, F1, F2 and so on, or folders of them.
        reference: A CSV or .fb file, a folder of them named like the tracks, or a CSV with a column 'file'.
        out: A CSV file for the table.
    """
    from hdm_ppl.cli import evaluation

    evaluation.evaluate(tracks, reference, out)


@app.command
def label(
    audio: Path,
    /,
    *,
    labels: Path | None = None,
    articulation: Path | None = None,
    out: Path | None = None,
    channel: int | None = None,
    port: int = 0,
    no_browser: bool = False,
) -> None:
    """Open a page on which to edit a recording's labels and correct its formants.

    Args:
        audio: One recording.
        labels: The labels to start from. Default: an earlier save, or those beside the recording.
        articulation: Positions of pellets or coils to show.
        out: The folder to save in. Default: that of the labels, or of the recording.
        channel: The one to use, counted from 1. Default: all, mixed.
        port: On 127.0.0.1. Default: any free one.
        no_browser: Only print the address.
    """
    from hdm_ppl.cli import labelling

    labelling.label(audio, labels, articulation, out, channel, port, not no_browser)


for command in COMMANDS:
    app.command(command)


@app.command
def demo(*, out: Path = Path("hdm-demo"), seed: int = 0) -> None:
    """Fit simulated vowels and compare the methods; then speak a sentence, track it and align it.

    Args:
        out: The folder for the pictures and the sentence.
        seed: For the simulation and the fit.
    """
    from hdm_ppl.cli import demo, speech_demo

    demo.run(out, seed)
    speech_demo.run(out, seed)


def main() -> None:
    # Compiled code is kept between runs. JAX reads these when a command imports it.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(platformdirs.user_cache_path("hdm_ppl")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.formatwarning = lambda message, *_, **__: f"hdm: warning: {message}\n"
    try:
        app()
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"hdm: {error}")
