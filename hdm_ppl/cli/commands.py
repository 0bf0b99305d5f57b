"""What `hdm fit` and `hdm compare` do."""

import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

import hdm_ppl as hdm
from hdm_ppl.diagnostics.scores import as_truth, state_scores
from hdm_ppl.io.outputs import output_stems, write_posterior
from hdm_ppl.io.tables import Table, read_table, read_text
from hdm_ppl.system.observe import Program

_DEFAULT_STATES = 2
_MOST_DEFAULT_STATE_DIM = 4


@dataclass(frozen=True)
class Input:
    path: Path
    sequence: hdm.Sequence
    times: list[str] | None
    labels: list[str] | None


def split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def _aligned(table: Table, first: Table) -> np.ndarray:
    """The table's values, with its columns in the order of the first file's."""
    if table.channels and first.channels and table.channels != first.channels:
        if sorted(table.channels) != sorted(set(first.channels)):
            raise ValueError(
                f"its columns are {', '.join(table.channels)}, but the first file's are "
                f"{', '.join(first.channels)}"
            )
        return table.values[:, [table.channels.index(name) for name in first.channels]]
    return table.values


def read_inputs(files: list[Path], columns: str | None, labels: str | None) -> list[Input]:
    folder = Path(labels) if labels and Path(labels).is_dir() else None
    tables = [
        read_table(path, split(columns) if columns else None, None if folder else labels) for path in files
    ]
    inputs: list[Input] = []
    for path, table in zip(files, tables, strict=True):
        try:
            sequence = hdm.Sequence(
                _aligned(table, tables[0]), channels=table.channels and (tables[0].channels or table.channels)
            )
            if inputs and (found := sequence.y.shape[1]) != (wanted := inputs[0].sequence.y.shape[1]):
                raise ValueError(f"it has {found} channels, but the first file has {wanted}")
            truth = (
                [line.strip() for line in read_text(folder / f"{path.stem}.txt").strip().splitlines()]
                if folder
                else table.labels
            )
            if truth is not None and len(truth) != len(sequence):
                raise ValueError(f"it has {len(sequence)} frames, but {len(truth)} labels")
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        inputs.append(Input(path, sequence, table.times, truth))
    return inputs


def _program(inputs: list[Input], model: str, states: int | None, state_dim: int | None) -> Program:
    if model == "slds":
        default_dim = min(inputs[0].sequence.y.shape[1], _MOST_DEFAULT_STATE_DIM)
        return hdm.models.slds(
            _DEFAULT_STATES if states is None else states, default_dim if state_dim is None else state_dim
        )
    file, _, name = model.rpartition(":")
    if not file.endswith(".py"):
        raise ValueError(f"--model is {model!r}; it must be slds, or FILE.py:NAME")
    if states is not None or state_dim is not None:
        raise ValueError("--states and --state-dim are for --model slds; your program sets its own sizes")
    if not callable(program := runpy.run_path(file).get(name)):
        raise ValueError(f"{file} has no function named {name!r}")
    return program


def _labels(inputs: list[Input]) -> list[Any] | None:
    return None if inputs[0].labels is None else [one.labels for one in inputs]


def _prepare(inputs: list[Input], out: Path, *reserved: str) -> list[str]:
    stems = output_stems([one.path for one in inputs], out, reserved)
    out.mkdir(parents=True, exist_ok=True)
    return stems


def fit(inputs: list[Input], out: Path, method: str, seed: int, **model: Any) -> None:
    program, stems = _program(inputs, **model), _prepare(inputs, out)
    result = hdm.fit(program, [one.sequence for one in inputs], method, seed, progress=True)
    result.to_arviz().to_netcdf(out / "arviz.nc", engine="h5netcdf")
    for one, stem, posterior in zip(
        tqdm(inputs, desc="writing", unit="file"), stems, result.posteriors, strict=True
    ):
        write_posterior(out / f"{stem}.csv", posterior, one.times)
        hdm.plot_states(posterior, one.labels, one.path.name).savefig(out / f"{stem}.png")
    frames = np.bincount(
        np.concatenate([posterior.path for posterior in result.posteriors]),
        minlength=result.system.num_states,
    )
    print(
        f"{'Converged' if result.converged else 'Did not converge'} in {len(result.history)} steps, "
        f"at objective {result.history[-1]:.1f}."
    )
    print(f"Frames in each state: {' '.join(map(str, frames))}")
    if labels := _labels(inputs):
        truth, _ = as_truth(labels, [len(one.sequence) for one in inputs])
        print(f"Label-matched accuracy: {state_scores(result.posteriors, truth, match=True)['accuracy']:.3f}")
    print(f"Results are in {out}")


def compare(inputs: list[Input], out: Path | None, methods: list[str], seed: int, **model: Any) -> None:
    program, stems = _program(inputs, **model), _prepare(inputs, out, "comparison") if out else []
    result = hdm.compare(
        program, [one.sequence for one in inputs], methods, _labels(inputs), seed=seed, progress=True
    )
    print(result)
    if out and result.posteriors:
        result.table.to_csv(out / "comparison.csv")
        for number, (one, stem) in enumerate(zip(inputs, stems, strict=True)):
            posteriors = {method: found[number] for method, found in result.posteriors.items()}
            hdm.plot_states(posteriors, one.labels, one.path.name).savefig(out / f"{stem}.png")
        print(f"Results are in {out}")
