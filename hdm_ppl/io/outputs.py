"""Writing results without losing anything."""

from pathlib import Path

import numpy as np
import pandas as pd

from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.io.files import first_free, folded


def output_stems(inputs: list[Path], folder: Path, reserved: tuple[str, ...] = ()) -> list[str]:
    """A name for each input's results: its own, numbered if that is taken. None may replace an input."""
    taken, stems = set(reserved), []
    for path in inputs:
        stem = first_free(path.stem, lambda name: folded(name) in taken)
        taken.add(folded(stem))
        stems.append(stem)
    sources = {path.resolve() for path in inputs}
    for stem in (*stems, *reserved):
        if (target := folder / f"{stem}.csv").resolve() in sources:
            raise ValueError(
                f"the results would overwrite the input {target}; choose another folder with --out"
            )
    return stems


def write_posterior(path: Path, posterior: Posterior, times: list[str] | None) -> None:
    """A row a frame: the state, each state's probability, and the mean and deviation of x and targets."""
    blocks = {"p{}": posterior.state_probs}
    if posterior.stream_sizes:
        blocks = {f"stream{number}_p{{}}": probs for number, probs in enumerate(posterior.stream_probs)}
    for name, mean, cov in (
        ("x", posterior.mean, posterior.cov),
        ("target", posterior.targets, posterior.target_cov),
    ):
        if mean is not None and cov is not None:
            blocks |= {
                name + "{}": mean,
                name + "{}_sd": np.sqrt(np.diagonal(cov, axis1=1, axis2=2).clip(min=0)),
            }
    columns = {"state": posterior.path} if times is None else {"time": times, "state": posterior.path}
    columns |= {
        form.format(number): values for form, block in blocks.items() for number, values in enumerate(block.T)
    }
    pd.DataFrame(columns).to_csv(path, index_label="frame")
