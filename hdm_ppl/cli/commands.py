"""What the commands on tables do."""

import runpy
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import hdm_ppl as hdm
from hdm_ppl.diagnostics.scores import as_truth, state_scores
from hdm_ppl.io.outputs import output_stems, write_posterior
from hdm_ppl.io.tables import Table, read_table, read_text
from hdm_ppl.system.observe import Program
from hdm_ppl.system.sequence import in_order

_BUILT_IN = {
    "slds": ("states", "state_dim"),
    "lds": ("state_dim",),
    "hmm": ("states",),
    "arhmm": ("states", "lags"),
}
_MOST_DEFAULT_STATE_DIM = 4
_DRAWING = threading.Lock()  # matplotlib's settings are global


@dataclass(frozen=True)
class Input:
    path: Path
    sequence: hdm.Sequence
    times: list[str] | None
    labels: list[str] | None


def split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def _as_sequence(table: Table, covariates: list[str]) -> hdm.Sequence:
    if not covariates:
        return hdm.Sequence(table.values, channels=table.channels)
    if absent := [name for name in covariates if name not in (table.channels or ())]:
        raise ValueError(f"it has no column of numbers named {absent[0]!r}, which --inputs asks for")
    frame = pd.DataFrame(table.values, columns=table.channels)
    return hdm.Sequence(frame.drop(columns=covariates), inputs=frame[covariates])


def read_inputs(
    files: list[Path], columns: str | None, inputs: str | None, labels: str | None
) -> list[Input]:
    folder, covariates = (
        Path(labels) if labels and Path(labels).is_dir() else None,
        split(inputs) if inputs else [],
    )
    wanted_columns = list(dict.fromkeys(split(columns) + covariates)) if columns else None
    names: tuple[str, ...] | None = None
    found_inputs: list[Input] = []
    for path in files:
        table = read_table(path, wanted_columns, None if folder else labels)
        try:
            sequence = in_order(_as_sequence(table, covariates), names, "its", "an earlier file's")
            names = names or sequence.channels
            if found_inputs and (found := sequence.y.shape[1]) != (
                wanted := found_inputs[0].sequence.y.shape[1]
            ):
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
        found_inputs.append(Input(path, sequence, table.times, truth))
    return found_inputs


def program_of(channels: int, model: str | None, **sizes: int | None) -> Program:
    model = model or "slds"
    file, _, name = model.rpartition(":")
    if model not in _BUILT_IN and not file.endswith(".py"):
        raise ValueError(f"--model is {model!r}; it must be {', '.join(_BUILT_IN)}, or FILE.py:NAME")
    given = {option: size for option, size in sizes.items() if size is not None}
    if unused := [option for option in given if option not in _BUILT_IN.get(model, ())]:
        raise ValueError(f"--{unused[0].replace('_', '-')} does not apply to --model {model}")
    if model in _BUILT_IN:
        chosen = {
            "states": 2,
            "state_dim": min(channels, _MOST_DEFAULT_STATE_DIM),
            "lags": 1,
        } | given
        return getattr(hdm.models, model)(*(chosen[option] for option in _BUILT_IN[model]))
    if not callable(program := runpy.run_path(file).get(name)):
        raise ValueError(f"{file} has no function named {name!r}")
    return program


def labels_of(inputs: list[Input]) -> list[Any] | None:
    return None if inputs[0].labels is None else [one.labels for one in inputs]


def _prepare(inputs: list[Input], out: Path, *reserved: str) -> list[str]:
    stems = output_stems([one.path for one in inputs], out, reserved)
    out.mkdir(parents=True, exist_ok=True)
    return stems


def write_one(one: Input, posterior: hdm.Posterior, stem: Path) -> None:
    write_posterior(Path(f"{stem}.csv"), posterior, one.times)
    with _DRAWING:
        hdm.plot_states(posterior, one.labels, one.path.name).savefig(f"{stem}.png")


def save_fit(result: hdm.Fit, out: Path) -> None:
    result.save(out / "fit.nc")
    figures = ", ".join(
        f"{name} {value:.6g}"
        for name, value in {"objective": result.history[-1], **result.diagnostics}.items()
    )
    print("Converged:" if result.converged else "Did not converge:", figures)


def _write_states(inputs: list[Input], stems: list[str], posteriors: list[hdm.Posterior], out: Path) -> None:
    for one, stem, posterior in zip(
        tqdm(inputs, desc="writing", unit="file"), stems, posteriors, strict=True
    ):
        write_one(one, posterior, out / stem)
    paths = np.concatenate([posterior.path for posterior in posteriors])
    print("Frames in each state:", *np.bincount(paths, minlength=posteriors[0].state_probs.shape[1]))
    if labels := labels_of(inputs):
        truth, _ = as_truth(labels, [len(one.sequence) for one in inputs])
        print(f"Label-matched accuracy: {state_scores(posteriors, truth, match=True)['accuracy']:.3f}")
    print(f"Results are in {out}")


def fit(
    inputs: list[Input], out: Path, method: str, checkpoint: Path | None, seed: int, **model: Any
) -> None:
    program, stems = program_of(inputs[0].sequence.y.shape[1], **model), _prepare(inputs, out)
    result = hdm.fit(
        program, [one.sequence for one in inputs], method, seed, checkpoint=checkpoint, progress=True
    )
    save_fit(result, out)
    _write_states(inputs, stems, result.posteriors, out)


def smooth(inputs: list[Input], saved: Path, out: Path, method: str, using: Path | None, seed: int) -> None:
    result = hdm.load(saved, filter(callable, runpy.run_path(str(using)).values()) if using else ())
    sequences = [in_order(one.sequence, result.channels, f"{one.path}: its", "the fit's") for one in inputs]
    stems = _prepare(inputs, out)
    posteriors = hdm.smooth(result.system, sequences, method, seed)
    print(f"Log evidence: {sum(posterior.log_evidence for posterior in posteriors):.1f}")
    for one, posterior in zip(inputs, posteriors, strict=True):
        if not posterior.converged:
            print(f"Did not converge on {one.path}")
    _write_states(inputs, stems, posteriors, out)


def compare(
    inputs: list[Input],
    out: Path | None,
    methods: str | None,
    fit_each: bool,
    budget: float | None,
    seed: int,
    **model: Any,
) -> None:
    program = program_of(inputs[0].sequence.y.shape[1], **model)
    stems, y = _prepare(inputs, out, "comparison") if out else [], [one.sequence for one in inputs]
    result = hdm.compare(
        program,
        y,
        split(methods) if methods else None,
        labels_of(inputs),
        fit_each=fit_each,
        budget=budget,
        seed=seed,
        progress=True,
    )
    print(result)
    if out and result.posteriors:
        result.table.to_csv(out / "comparison.csv")
        if result.table["calibration_error"].notna().any():
            result.plot().savefig(out / "comparison.png")
        for number, (one, stem) in enumerate(zip(inputs, stems, strict=True)):
            posteriors = {method: found[number] for method, found in result.posteriors.items()}
            hdm.plot_states(posteriors, one.labels, one.path.name).savefig(out / f"{stem}.png")
        print(f"Results are in {out}")
