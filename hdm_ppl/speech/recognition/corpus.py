"""Recordings with their transcripts, read and checked before any training."""

import csv
import warnings
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hdm_ppl.inference.runtime import parallel_map
from hdm_ppl.inference.workers import Client, Shards
from hdm_ppl.io import audio, labels
from hdm_ppl.io.dictionary import SUFFIXES, Dictionary, Pronunciations, read_dictionary
from hdm_ppl.io.files import files_in, find_files, folded
from hdm_ppl.io.pairing import Partners
from hdm_ppl.speech.features import Audio, label_rate, samples_of
from hdm_ppl.speech.phones import check_within
from hdm_ppl.speech.recognition.alignment import check_room
from hdm_ppl.speech.recognition.inventory import Inventory, phones_in
from hdm_ppl.speech.recognition.observations import Measurements, measure
from hdm_ppl.speech.recognition.transcripts import (
    TEXT,
    Said,
    Script,
    Transcript,
    as_transcript,
    check_words,
    script_of,
)

MOST_HOURS = 2000
LABELS = tuple(suffix for suffix in labels.FORMATS if suffix != ".wrd")

_MOST_REPORTED = 20
_SHARD_SECONDS = 900


class Example(NamedTuple):
    transcript: Transcript
    script: Script
    measurements: Measurements


class _Source(NamedTuple):
    name: str
    audio: Audio
    said: Said | Callable[[], Path]


def transcript_finder(
    places: list[Path], recordings: list[Path], prefer_text: bool, ignored: Collection[Path] = ()
) -> Callable[[Path], Path]:
    """A recording's transcript is the file of its name in these folders or beside these files."""
    files = [file for file in files_in(places, (TEXT, *LABELS)) if file.resolve() not in ignored]
    kinds = [(TEXT,), LABELS] if prefer_text else [LABELS, (TEXT,)]
    partners = [
        Partners(
            [file for file in files if file.suffix.lower() in suffixes], suffixes, "transcript", recordings
        )
        for suffixes in kinds
    ]
    return lambda path: next((one for one in partners if one.has(path)), partners[0]).of(path)


def dictionary_for(corpus: Any, path: Pronunciations | None) -> Dictionary | None:
    """The one named, or else the only one at the top of the corpus's folder."""
    if path is None and isinstance(corpus, str | Path) and Path(corpus).is_dir():
        found = [file for file in Path(corpus).glob("[!.]*") if file.suffix.lower() in SUFFIXES]
        path = found[0] if len(found) == 1 else None
    return None if path is None else read_dictionary(path)


def _sources(corpus: Any, prefer_text: bool) -> list[_Source]:
    items: list = [corpus] if isinstance(corpus, str | Path) else list(corpus)
    if not all(isinstance(item, str | Path) for item in items):
        return [
            _Source(str(one) if isinstance(one, str | Path) else f"recording {number}", one, said)
            for number, (one, said) in enumerate(items)
        ]
    if absent := [item for item in items if not Path(item).exists()]:
        raise ValueError(f"{absent[0]} does not exist")
    recordings = find_files(map(Path, items), audio.SUFFIXES)
    find = transcript_finder(list(map(Path, items)), recordings, prefer_text)
    return [_Source(str(path), path, partial(find, path)) for path in recordings]


def _attempt(work: Callable, jobs: list[tuple]) -> tuple[list[tuple], list[str]]:
    """The jobs that went well, with their results appended, and the faults. A job starts with its source."""

    def attempt(job: tuple) -> tuple | str:
        try:
            return *job, work(*job)
        except (ValueError, OSError, csv.Error) as error:
            return str(error) if job[0].name in str(error) else f"{job[0].name}: {error}"

    results = parallel_map(attempt, jobs)
    return [one for one in results if isinstance(one, tuple)], [
        one for one in results if isinstance(one, str)
    ]


def _report(faults: list[str], total: int, skip_bad: bool) -> None:
    causes, some_left = (
        "\n".join(faults[:_MOST_REPORTED] + ["..."] * (len(faults) > _MOST_REPORTED)),
        len(faults) < total,
    )
    if faults and not (skip_bad and some_left):
        advice = "; mend them, or skip them (--skip-bad)" * some_left
        raise ValueError(f"{len(faults)} of {total} recordings cannot be used{advice}:\n{causes}")
    if faults:
        warnings.warn(f"{len(faults)} of {total} recordings are left out:\n{causes}", stacklevel=2)


def _seconds(source: _Source, rate: float | None) -> float:
    return (
        audio.duration(source.audio)
        if isinstance(source.audio, str | Path)
        else len(source.audio) / (rate or audio.RATE)
    )


def _labels_in(transcripts: Iterable[Transcript], dictionary: Dictionary) -> Iterable[str]:
    for one in transcripts:
        entries = (dictionary[folded(word)] for word in one.tokens if one.are_words)
        yield from (phone for entry in entries for way in entry.pronunciations for phone in way)
        yield from () if one.are_words else one.tokens


def read_corpus(
    corpus: Any,
    dictionary: Dictionary | None,
    *,
    rate: float | None,
    tier: str | None,
    channel: int | None,
    formants: bool,
    residuals: bool,
    skip_bad: bool,
    progress: bool,
    client: Client | None,
) -> tuple[Inventory, Shards]:
    """The shards are lists of examples."""

    def transcribe(source: _Source) -> Transcript:
        said = source.said() if callable(source.said) else source.said
        found = as_transcript(said, dictionary, None, tier, label_rate(source.audio, rate))
        if not found.tokens:
            raise ValueError("its transcript is empty")
        if isinstance(said, Path) and found.tier is None and dictionary is None:
            raise ValueError(f"{said.name} is text, which needs a pronunciation dictionary (--dictionary)")
        if skip_bad and found.are_words:
            check_words(found.tokens, dictionary or {})
        return found

    if not (sources := _sources(corpus, dictionary is not None)):
        raise ValueError("the corpus is empty")
    jobs, faults = _attempt(transcribe, [(source,) for source in sources])
    _report(faults, len(sources), skip_bad)
    check_words((word for _, one in jobs if one.are_words for word in one.tokens), dictionary or {})
    seconds = [_seconds(source, rate) for source, _ in jobs]
    if (hours := sum(seconds) / 3600) > MOST_HOURS:
        raise ValueError(f"the corpus lasts {hours:,.0f} hours; training takes up to {MOST_HOURS:,}")
    inventory = Inventory(phones_in(_labels_in((one for _, one in jobs), dictionary or {})), dictionary)

    def listen(source: _Source, transcript: Transcript) -> Example:
        found = measure(samples_of(source.audio, rate, channel), formants, residuals)
        check_within(transcript.tier or [], len(found.cepstra))
        check_room(script := script_of(transcript, inventory), len(found.cepstra))
        return Example(transcript, script, found)

    def portable(source: _Source) -> _Source:
        is_file = client and isinstance(source.audio, str | Path)
        return _Source(source.name, Path(source.audio).absolute() if is_file else source.audio, "")  # type: ignore[arg-type]

    shards = Shards.of([(portable(source), said) for source, said in jobs], seconds, _SHARD_SECONDS, client)
    heard = shards.then(partial(_attempt, listen), progress="listening" * progress)
    each, counts = zip(*heard.each(lambda shard: (shard[1], len(shard[0]))), strict=True)
    _report([fault for own in each for fault in own], len(jobs), skip_bad)
    return inventory, heard.only(counts).then(lambda shard: [job[-1] for job in shard[0]])
