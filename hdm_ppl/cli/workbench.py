"""What `hdm report` and `hdm choose` do."""

import runpy
from contextlib import suppress
from pathlib import Path
from typing import Any

import hdm_ppl as hdm
from hdm_ppl.cli.commands import Input, labels_of, program_of, read_inputs, split
from hdm_ppl.inference.options import resolve
from hdm_ppl.inference.smooth import METHODS
from hdm_ppl.inference.storage import with_program


def _saved_fit(path: Path, model: str | None) -> hdm.Fit:
    """With its program: the user's, or the built-in one of its sizes that makes its system."""
    file, _, name = (model or "").rpartition(":")
    code = runpy.run_path(file) if file.endswith(".py") else {}
    fit = hdm.load(path, filter(callable, code.values()))
    if code:
        if not callable(code.get(name)):
            raise ValueError(f"{file} has no function named {name!r}")
        return with_program(fit, code[name], as_list=True)
    count, size, lags = fit.system.num_states, fit.system.state_dim, fit.system.emission.lags
    if size:
        built_in = hdm.models.slds(count, size) if "transition_probs" in fit.params else hdm.models.lds(size)
    else:
        built_in = hdm.models.arhmm(count, lags) if lags else hdm.models.hmm(count)
    with suppress(ValueError):
        return with_program(fit, built_in)
    return fit


def report(
    files: list[Path],
    out: Path,
    method: str | None,
    methods: str | None,
    model: dict[str, Any],
    data: dict[str, Any],
) -> None:
    page, seed = out if out.suffix.lower() in (".html", ".htm") else out / "report.html", model.pop("seed")
    smoothers = [resolve(name, METHODS) for name in split(methods)] if methods else []
    names, states = None, None
    if any(file.suffix.lower() == ".nc" for file in files):
        if len(files) > 1 or method or any(data.values()):
            raise ValueError(
                "a saved fit is reported alone, without --method, --columns, --inputs or --labels"
            )
        fit = _saved_fit(files[0], model["model"])
        page.parent.mkdir(parents=True, exist_ok=True)
    else:
        inputs = read_inputs(files, **data)
        program = program_of(inputs[0].sequence.y.shape[1], **model)
        page.parent.mkdir(parents=True, exist_ok=True)
        fit = hdm.fit(program, [one.sequence for one in inputs], method or "auto", seed, progress=True)
        names, states = [file.name for file in files], labels_of(inputs)
    print(diagnosis := hdm.diagnose(fit, seed=seed, progress=True))
    comparison = (
        hdm.compare(fit.system, fit.sequences, smoothers, states, seed=seed, progress=True)
        if smoothers
        else None
    )
    title = f"Report on {files[0].name}" + f" and {len(files) - 1} more" * (len(files) > 1)
    hdm.report(fit, page, title=title, names=names, states=states, diagnosis=diagnosis, comparison=comparison)
    print(f"Wrote {page}")


def choose(inputs: list[Input], states: str, state_dims: str, folds: int, seed: int) -> None:
    for option, text in (("--states", states), ("--state-dims", state_dims)):
        if not all(map(str.isdecimal, split(text))):
            raise ValueError(f"{option} is {text!r}; it must be whole numbers separated by commas")
    counts, sizes = (list(map(int, split(text))) for text in (states, state_dims))
    print(
        hdm.choose_size(
            [one.sequence for one in inputs], counts, sizes, folds=folds, seed=seed, progress=True
        )
    )
