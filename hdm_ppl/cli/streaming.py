"""`hdm fit` on files that are never all in memory."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hdm_ppl as hdm
from hdm_ppl.cli.batch import attempt_each, report_failures
from hdm_ppl.cli.cluster import CLIENT
from hdm_ppl.cli.commands import Input, program_of, read_inputs, save_fit, write_one
from hdm_ppl.io.outputs import output_stems
from hdm_ppl.system.sequence import in_order

if TYPE_CHECKING:
    from hdm_ppl.cli.main import DataOptions


def fit_files(
    files: list[Path],
    out: Path,
    method: str,
    checkpoint: Path | None,
    data: "DataOptions",
    seed: int,
    **model: Any,
) -> None:
    if data.labels and Path(data.labels).is_dir():
        data = replace(data, labels=str(Path(data.labels).absolute()))

    def read(path: Path) -> Input:
        return read_inputs([path], **vars(data))[0]

    corpus = hdm.Corpus(files, lambda path: read(path).sequence)
    first, stems = (
        read(corpus.files[0]).sequence,
        dict(zip(corpus.files, output_stems(corpus.files, out), strict=True)),
    )
    program, channels = program_of(first.y.shape[1], **model), first.channels
    out.mkdir(parents=True, exist_ok=True)
    save_fit(
        result := hdm.fit(
            program, corpus, method, seed, checkpoint=checkpoint, progress=True, client=CLIENT.get()
        ),
        out,
    )
    system = result.system

    def write(path: Path) -> None:
        one = read(path)
        write_one(
            one, hdm.smooth(system, in_order(one.sequence, channels, "its", "the fit's")), out / stems[path]
        )

    report_failures(attempt_each(write, corpus.files, "writing"))
    print(f"Results are in {out}")
