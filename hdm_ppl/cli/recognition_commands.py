"""The commands on models of speech, and their options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from hdm_ppl.cli.cluster import Scheduler, run_on
from hdm_ppl.cli.startup import import_for_batch

Unit = Literal["words", "phones"]
Format = Literal["textgrid", "csv"]


@dataclass(frozen=True)
class Job:
    model: Path
    recordings: list[Path]
    out: Path
    dictionary: Path | None
    channel: int | None
    again: bool


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    dictionary: Path | None = None
    """A pronunciation dictionary, in place of the model's own."""
    channel: int | None = None
    """The one to use, counted from 1. Default: all, mixed."""
    again: bool = False
    """Also redo the recordings that an earlier run finished."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    unit: Unit | None = None
    """Default: words if there is a dictionary."""
    sentences: Path | None = None
    """Text to train the n-gram on, a sentence a line. Default: the training corpus's."""
    weight: float | None = None
    """How many times the n-gram counts for more than the frames."""
    penalty: float | None = None
    """For each word or phone. Raise it for fewer."""
    hmm_weight: float = 0.5
    """From 0, the dynamic model alone, to 1, the HMM alone."""


_BATCH, _SEARCH = BatchOptions(), SearchOptions()


def train(
    corpus: list[Path],
    /,
    *,
    out: Path,
    kind: Literal["hdm", "hmm"] = "hdm",
    dictionary: Path | None = None,
    tier: str | None = None,
    channel: int | None = None,
    gaussians: int = 64,
    residuals: bool = False,
    without: tuple[Literal["dynamics", "context"], ...] = (),
    skip_bad: bool = False,
    seed: int = 0,
    scheduler: Scheduler = None,
) -> None:
    """Train a model of speech on recordings with phone labels, or with text and a dictionary.

    Args:
        corpus: Folders or audio files, with NAME.TextGrid, .phn, .lab, .csv or .txt for each recording.
        out: The file for the model.
        kind: The hidden dynamic model with an HMM beside it, or the HMM alone.
        dictionary: Pronunciations: a word and its phones on each line. With it, text is used before labels.
        tier: The tier that holds the phones, if its name does not say so.
        channel: The one to use, counted from 1. Default: all, mixed.
        gaussians: The most that a state of the HMM has, a power of two.
        residuals: Add to the features what the tracked resonances leave unexplained.
        without: Leave out a part of the dynamic model, to see what it contributes.
        skip_bad: Leave out the recordings that cannot be used, in place of stopping.
        seed: For splitting the Gaussians.
    """
    run_on(command=import_for_batch("recognition").train, **locals())


def align(
    model: Path,
    recordings: list[Path],
    /,
    *,
    out: Path,
    transcripts: Path | None = None,
    unit: Unit | None = None,
    tier: str | None = None,
    format: Format = "textgrid",
    formants: Annotated[bool, Parameter(negative="--no-formants")] = True,
    batch: BatchOptions = _BATCH,
    scheduler: Scheduler = None,
) -> None:
    """Find when each word and phone was said, and write NAME.TextGrid and NAME.formants.csv.

    Args:
        model: What `hdm train` wrote.
        recordings: Audio files, or folders with audio files in them or below them.
        out: The folder for the results.
        transcripts: A file, or a folder with NAME.txt or labels for each recording. Default: the audio's.
        unit: What the transcripts hold. Default: words if there is a dictionary.
        tier: The tier that holds the phones, if its name does not say so.
        format: Of the tiers.
        formants: Track the formants with the aligned phones' targets.
    """
    job = Job(model, recordings, out, **vars(batch))
    run_on(scheduler, import_for_batch("recognition").align, job, transcripts, unit, tier, format, formants)


def recognize(
    model: Path,
    recordings: list[Path],
    /,
    *,
    out: Path,
    format: Format = "textgrid",
    best: int = 0,
    confidence: bool = False,
    landmarks: bool = False,
    search: SearchOptions = _SEARCH,
    batch: BatchOptions = _BATCH,
    scheduler: Scheduler = None,
) -> None:
    """Recognise the words or phones of each recording, and write NAME.TextGrid or NAME.csv.

    Args:
        model: What `hdm train` wrote.
        recordings: Audio files, or folders with audio files in them or below them.
        out: The folder for the results.
        format: A CSV has the columns start, end and label.
        best: Also write this many hypotheses as NAME.hypotheses.csv.
        confidence: Add each label's posterior probability.
        landmarks: Favour boundaries where the spectrum changes fastest.
    """
    job = Job(model, recordings, out, **vars(batch))
    run_on(
        scheduler,
        import_for_batch("recognition").recognize,
        job,
        search,
        format,
        best=best,
        confidence=confidence,
        landmarks=landmarks,
    )


def rescore(
    model: Path,
    recordings: list[Path],
    /,
    *,
    hypotheses: Path,
    out: Path,
    search: SearchOptions = _SEARCH,
    batch: BatchOptions = _BATCH,
    scheduler: Scheduler = None,
) -> None:
    """Rank each recording's hypotheses with the dynamic model's bound, and write NAME.rescored.csv.

    Args:
        model: What `hdm train --kind hdm` wrote.
        recordings: Audio files, or folders with audio files in them or below them.
        hypotheses: A file, or a folder with NAME.hypotheses.csv or NAME.txt (one a line) for each.
        out: The folder for the results.
    """
    run_on(
        scheduler,
        import_for_batch("recognition").rescore,
        Job(model, recordings, out, **vars(batch)),
        search,
        hypotheses,
    )


def synthesize(
    labels: list[Path],
    /,
    *,
    out: Path,
    pitch: float = 110,
    tract_length: float = 17.5,
    tier: str | None = None,
    seed: int = 0,
    again: bool = False,
) -> None:
    """Speak phones, and write NAME.wav, NAME.TextGrid, NAME.formants.csv and NAME.cepstra.csv.

    Args:
        labels: Label files or folders of them, or CSV files with the columns phone and duration.
        out: The folder for the results.
        pitch: In Hz; 0 whispers.
        tract_length: The talker's, in cm.
        tier: The tier that holds the phones, if its name does not say so.
        seed: For the noise.
        again: Also redo the files that an earlier run finished.
    """
    import_for_batch("speech").synthesize(
        labels, out, again, tier, pitch=pitch, tract_length=tract_length, seed=seed
    )


COMMANDS = train, align, recognize, rescore, synthesize
