"""Work on many files: on all cores, past bad files, and from where an earlier run stopped."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from importlib.metadata import version
from itertools import filterfalse
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hdm_ppl.cli.cluster import CLIENT
from hdm_ppl.cli.processes import in_processes, processes_for
from hdm_ppl.inference.runtime import cores, parallel_map
from hdm_ppl.inference.workers import as_finished
from hdm_ppl.io.ledger import NAME, Ledger

# Every file that a name may come to have. Each command has a ledger, so none replaces another's results.
SUFFIXES = {
    "track": (".csv", ".Formant", ".residuals.csv", ".vowels.csv", ".png"),  # predict shares it
    "align": (".TextGrid", ".csv", ".formants.csv"),
    "recognize": (".TextGrid", ".csv", ".hypotheses.csv"),
    "rescore": (".rescored.csv",),
    "synthesize": (".wav", ".TextGrid", ".formants.csv", ".cepstra.csv"),
}

tqdm.monitor_interval = 0  # its thread could hold a lock across a fork

_VERSION = version("hdm_ppl")
_LARGE_BYTES = 2**24
_one_large_file = threading.Lock()  # which uses all cores by itself, and much memory


def stamp_of(files: Iterable[Path | None], *settings: Any) -> str:
    """Changes when any of these does."""
    facts = [(found.st_size, found.st_mtime_ns) for found in (file.stat() for file in files if file)]
    return hashlib.sha256(repr((_VERSION, facts, settings)).encode()).hexdigest()[:16]


def ledger_in(out: Path, command: str) -> Ledger:
    return Ledger(out, SUFFIXES[command], NAME if command == "track" else f".hdm-{command}-ledger.jsonl")


def own_results(out: Path, command: str) -> set[Path]:
    """The files that the command may have written there, which must not pass for its inputs."""
    return {
        (out / (name + end)).resolve()
        for name in ledger_in(out, command).sources()
        for end in SUFFIXES[command]
    }


def single_file(given: Path | None, option: str, recordings: list[Path]) -> Path | None:
    """The file that an option names, unless it names a folder with one for each recording."""
    if given is None or given.is_dir():
        return None
    if not given.exists():
        raise ValueError(f"{option} is {given}, which does not exist")
    if len(recordings) > 1:
        raise ValueError(f"{option} is one file, but there are {len(recordings)} recordings; give a folder")
    return given


def _is_large(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > _LARGE_BYTES


def _attempt[Result](work: Callable[[Path], Result], path: Path) -> Result | Exception:
    try:
        with _one_large_file if _is_large(path) else nullcontext():
            return work(path)
    except Exception as error:  # no one file may stop the rest
        return error.with_traceback(None)


def attempt_each[Result](
    work: Callable[[Path], Result],
    inputs: list[Path],
    doing: str,
    then: Callable[[Path, Result], None] = lambda *_: None,
) -> dict[Path, Result | Exception]:
    """Each input's result, or why it has none. `work` may run on a cluster; after it, `then` runs here."""
    results = dict[Path, Any]()
    with tqdm(total=len(inputs), desc=doing, unit="file", disable=not inputs) as progress:

        def note(path: Path, result: Any) -> None:
            if not isinstance(result, Exception):
                then(path, result)
            results[path] = result
            with progress.get_lock():
                progress.update()

        attempt = partial(_attempt, work)
        if client := CLIENT.get():
            for number, result in as_finished(attempt, inputs, client):
                note(inputs[number], result)
        elif (count := processes_for(len(small := list(filterfalse(_is_large, inputs))))) > 1:
            for path, result in in_processes(attempt, small, count):
                note(path, result)
        # Spare threads compute while others wait for the disk or the interpreter.
        rest = [path for path in inputs if path not in results]
        parallel_map(lambda path: note(path, attempt(path)), rest, spare_threads=2 * min(cores() - 1, 2))
    return {path: results[path] for path in inputs}


def report_failures(results: dict[Path, Any]) -> None:
    failures = {path: error for path, error in results.items() if isinstance(error, Exception)}
    for path, error in failures.items():
        cause = str(error) if isinstance(error, ValueError | OSError) else repr(error)
        print(cause if str(path) in cause else f"{path}: {cause}", file=sys.stderr)
    if failures:
        raise ValueError(f"{len(failures)} of {len(results)} files failed; they are listed above")


class Batch:
    """`pending` are the inputs whose results are missing, or were made from something else."""

    def __init__(
        self,
        inputs: list[Path],
        out: Path,
        suffixes: list[str],
        stamp: Callable[[Path], str],
        again: bool,
        command: str = "track",
    ) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self.out, self.stamp, self.ledger = out, stamp, ledger_in(out, command)
        self.suffixes = suffixes
        present = [path for path in inputs if path.exists()]  # a mistyped path must not take a name
        self.names = dict(zip(present, self.ledger.claim(present), strict=True))

        def is_done(path: Path) -> bool:
            with suppress(OSError, ValueError):
                return self.ledger.stamp(path) == stamp(path) and all(
                    self.output(path, suffix).stat().st_size for suffix in suffixes
                )
            return False

        self.pending = [path for path in inputs if again or path not in self.names or not is_done(path)]
        self.skipped = len(inputs) - len(self.pending)

    def __getstate__(self) -> dict[str, Any]:
        """Workers write the results, and this process alone the ledger."""
        return vars(self) | {"ledger": None}

    def output(self, path: Path, suffix: str) -> Path:
        return self.out / (self.names[path] + suffix)

    def run(self, work: Callable[[Path], None], doing: str) -> None:
        for path in (path for path in self.pending if path in self.names and self.ledger.stamp(path)):
            self.ledger.record(path, "")  # should this run stop midway, the old results are no longer whole

        def stamped(path: Path) -> str:
            stamp = self.stamp(path)
            work(path)
            return stamp

        results = attempt_each(stamped, self.pending, doing, self.ledger.record)
        done = [path for path, result in results.items() if not isinstance(result, Exception)]
        if renamed := [path for path in done if self.names[path] != path.stem]:
            print(
                f"{len(renamed)} results have longer names, as their own were taken: "
                f"{renamed[0]} gave {self.names[renamed[0]]}{self.suffixes[0]}"
            )
        skipped = f"; {self.skipped} were done before (--again redoes them)" * bool(self.skipped)
        print(f"Finished {len(done)} files in {self.out}{skipped}")
        report_failures(results)
