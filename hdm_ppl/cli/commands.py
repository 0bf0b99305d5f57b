"""What the commands on tables do."""

import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

import hdm_ppl as hdm
from hdm_ppl.diagnostics.scores import as_truth, state_scores
from hdm_ppl.io.outputs import output_stems, write_posterior
from hdm_ppl.io.tables import read_table, read_text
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


def _in_order(
    sequence: hdm.Sequence, channels: tuple[str, ...] | None, its: str, theirs: str
) -> hdm.Sequence:
    """Match named channels by name."""
    if not (channels and sequence.channels) or sequence.channels == channels:
        return sequence
    if sorted(sequence.channels) != sorted(set(channels)):
        raise ValueError(
            f"{its} columns are {', '.join(sequence.channels)}, but {theirs} are {', '.join(channels)}"
        )
    return hdm.Sequence(
        sequence.y[:, [sequence.channels.index(name) for name in channels]], channels=channels
    )


def read_inputs(files: list[Path], columns: str | None, labels: str | None) -> list[Input]:
    folder = Path(labels) if labels and Path(labels).is_dir() else None
    tables = [
        read_table(path, split(columns) if columns else None, None if folder else labels) for path in files
    ]
    names = next((table.channels for table in tables if table.channels), None)
    inputs: list[Input] = []
    for path, table in zip(files, tables, strict=True):
        try:
            sequence = _in_order(
                hdm.Sequence(table.values, channels=table.channels), names, "its", "an earlier file's"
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


def _write_states(inputs: list[Input], stems: list[str], posteriors: list[hdm.Posterior], out: Path) -> None:
    for one, stem, posterior in zip(
        tqdm(inputs, desc="writing", unit="file"), stems, posteriors, strict=True
    ):
        write_posterior(out / f"{stem}.csv", posterior, one.times)
        hdm.plot_states(posterior, one.labels, one.path.name).savefig(out / f"{stem}.png")
    paths = np.concatenate([posterior.path for posterior in posteriors])
    print("Frames in each state:", *np.bincount(paths, minlength=posteriors[0].state_probs.shape[1]))
    if labels := _labels(inputs):
        truth, _ = as_truth(labels, [len(one.sequence) for one in inputs])
        print(f"Label-matched accuracy: {state_scores(posteriors, truth, match=True)['accuracy']:.3f}")
    print(f"Results are in {out}")


def fit(
    inputs: list[Input], out: Path, method: str, checkpoint: Path | None, seed: int, **model: Any
) -> None:
    program, stems = _program(inputs, **model), _prepare(inputs, out)
    result = hdm.fit(
        program, [one.sequence for one in inputs], method, seed, checkpoint=checkpoint, progress=True
    )
    result.save(out / "fit.nc")
    figures = {"objective": result.history[-1], **result.diagnostics}
    print(
        "Converged:" if result.converged else "Did not converge:",
        ", ".join(f"{name} {value:.6g}" for name, value in figures.items()),
    )
    _write_states(inputs, stems, result.posteriors, out)


def smooth(inputs: list[Input], saved: Path, out: Path, method: str, seed: int) -> None:
    result = hdm.load(saved)
    channels = result.posteriors[0].sequence.channels if result.posteriors else None
    sequences = [_in_order(one.sequence, channels, f"{one.path}: its", "the fit's") for one in inputs]
    stems = _prepare(inputs, out)
    posteriors = hdm.smooth(result.system, sequences, method, seed)
    print(f"Log evidence: {sum(posterior.log_evidence for posterior in posteriors):.1f}")
    for one, posterior in zip(inputs, posteriors, strict=True):
        if not posterior.converged:
            print(f"Did not converge on {one.path}")
    _write_states(inputs, stems, posteriors, out)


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
