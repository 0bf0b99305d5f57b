"""What the commands on models of speech do."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdm_ppl.cli.batch import Batch, own_results, single_file, stamp_of
from hdm_ppl.cli.cluster import CLIENT
from hdm_ppl.io import audio
from hdm_ppl.io.files import files_in, find_files
from hdm_ppl.io.pairing import Partners
from hdm_ppl.speech.recognition.alignment import align_samples
from hdm_ppl.speech.recognition.corpus import transcript_finder
from hdm_ppl.speech.recognition.recognizer import Recognizer
from hdm_ppl.speech.recognition.rescoring import Rescorer, save_ranking
from hdm_ppl.speech.recognition.storage import load_model, model_file
from hdm_ppl.speech.recognition.transcripts import as_transcript, chosen_unit

if TYPE_CHECKING:
    from hdm_ppl.cli.recognition_commands import Job, SearchOptions

_SUFFIXES = {"textgrid": ".TextGrid", "csv": ".csv"}
_HYPOTHESES = ".hypotheses.csv"


def train(corpus: list[Path], out: Path, kind: str, **options: Any) -> None:
    from hdm_ppl.speech.recognition.training import train

    if (file := model_file(out)).exists() and file.stat().st_size:
        try:
            load_model(file)
        except ValueError:
            raise ValueError(f"--out is {file}, which is not a model; it would be overwritten") from None
    file.parent.mkdir(parents=True, exist_ok=True)
    model = train(
        corpus[0] if len(corpus) == 1 else corpus, kind, progress=True, client=CLIENT.get(), **options
    )
    model.save(file)
    print(f"Wrote {file}: an {kind} of {len(model.phones)} phones, silence included")


def _batch(
    command: str, job: "Job", recordings: list[Path], suffixes: list[str], partner: Callable, *settings: Any
) -> Batch:
    shared = stamp_of([model_file(job.model), job.dictionary], job.channel, *settings)
    return Batch(
        recordings,
        job.out,
        suffixes,
        lambda path: shared + stamp_of([path, partner(path)]),
        job.again,
        command,
    )


def align(
    job: "Job", transcripts: Path | None, unit: str | None, tier: str | None, format: str, formants: bool
) -> None:
    model, recordings = (
        load_model(job.model).with_dictionary(job.dictionary),
        find_files(job.recordings, audio.SUFFIXES),
    )
    prefer_text, only = (
        chosen_unit(unit, model.dictionary) == "words",
        single_file(transcripts, "--transcripts", recordings),
    )
    places = [transcripts] if transcripts else job.recordings
    find = (
        (lambda _: only)
        if only
        else transcript_finder(places, recordings, prefer_text, own_results(job.out, "align"))
    )
    suffixes = [_SUFFIXES[format], *[".formants.csv"] * formants]
    batch = _batch("align", job, recordings, suffixes, find, unit, tier)

    def write(path: Path) -> None:
        transcript = as_transcript(find(path), model.dictionary, unit, tier, audio.sampling_rate(path))
        found = align_samples(model, audio.read_audio(path, job.channel), transcript, formants)
        found.save(batch.output(path, suffixes[0]))
        if found.tracks is not None:
            found.tracks.save(batch.output(path, suffixes[1]))

    batch.run(write, "aligning")


def recognize(job: "Job", search: "SearchOptions", format: str, **extras: Any) -> None:
    recognizer = Recognizer(load_model(job.model).with_dictionary(job.dictionary), **asdict(search), **extras)
    suffixes = [_SUFFIXES[format], *[_HYPOTHESES] * bool(recognizer.best)]
    recordings = find_files(job.recordings, audio.SUFFIXES)
    batch = _batch("recognize", job, recordings, suffixes, lambda _: search.sentences, search, extras, format)

    def write(path: Path) -> None:
        found = recognizer(audio.read_audio(path, job.channel))
        found.save(batch.output(path, suffixes[0]))
        if recognizer.best:
            found.save_hypotheses(batch.output(path, _HYPOTHESES))

    batch.run(write, "recognising")


def rescore(job: "Job", search: "SearchOptions", hypotheses: Path) -> None:
    rescorer = Rescorer(load_model(job.model).with_dictionary(job.dictionary), **asdict(search))
    recordings = find_files(job.recordings, audio.SUFFIXES)
    only = single_file(hypotheses, "--hypotheses", recordings)
    # Lists are paired with recordings by the name before their double suffix.
    lists = {
        file.with_name(file.name.removesuffix(_HYPOTHESES) + ".csv") if file.suffix != ".txt" else file: file
        for file in files_in([hypotheses], (".csv", ".txt"))
        if file.name.endswith((_HYPOTHESES, ".txt"))
    }
    partners = Partners(list(lists), (".csv", ".txt"), f"list of hypotheses in {hypotheses}", recordings)

    def find(path: Path) -> Path:
        return only or lists[partners.of(path)]

    batch = _batch("rescore", job, recordings, [".rescored.csv"], find, search, stamp_of([search.sentences]))

    def write(path: Path) -> None:
        save_ranking(
            batch.output(path, ".rescored.csv"), rescorer(audio.read_audio(path, job.channel), find(path))
        )

    batch.run(write, "rescoring")
