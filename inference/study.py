"""Every method on every family, on motion capture and on speech: the tables of docs/choosing-a-method.md.

    python inference/study.py families|fitting|mocap|speech|findings

`mocap` and `speech` read HDM_DATA.
"""

import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import hdm_ppl as hdm
from hdm_ppl.diagnostics.problems import FAMILIES, draw_problem
from hdm_ppl.io.tables import read_table
from hdm_ppl.methods import Mixture

SEEDS = range(700, 705)
THESIS = Mixture(start="targets")  # as published, from Lee 9.112
METHODS = ["auto", "kim", "structured", "mixture", THESIS, "gibbs", "svi", "nuts"]
NAMES = ["auto", "kim", "structured", "mixture", "thesis", "gibbs", "svi", "nuts"]
COLUMNS = ["seconds", "accuracy", "distance", "calibration_error", "coverage", "converged", "ess_per_second"]


def show(title: str, tables: list[pd.DataFrame]) -> None:
    means = pd.concat(tables)[COLUMNS].astype(float).groupby(level=0, sort=False).mean()
    means["times auto"] = means["seconds"] / means["seconds"].iloc[0]
    print(f"\n{title}\n{means.round(4).to_string()}", flush=True)


def smoothers(system: hdm.System, y: object, states: object, seed: int = 0) -> pd.DataFrame:
    found = hdm.compare(system, y, METHODS, states, seed=seed, budget=120)
    if found.reference != "gibbs":
        print(f"reference: {found.reference}")
    return found.table.set_axis(NAMES)


def families() -> None:
    """With the true parameters, on 400 frames."""
    for family in FAMILIES:
        problems = [draw_problem(family, seed, 400) for seed in SEEDS]
        show(family, [smoothers(system, one.y, one.states) for system, (one,) in problems])


def fitting() -> None:
    """`slds` from nothing, on four sequences of 250 frames."""
    for family in FAMILIES:
        system, data = draw_problem(family, SEEDS[0], 250, 4)
        model = hdm.models.slds(system.num_states, system.state_dim)
        methods = ["auto", "vem", "mixture", "svi", hdm.methods.GibbsFit(draws=200, warmup=50, chains=2)]
        found = hdm.compare(
            model, [one.y for one in data], methods, [one.states for one in data], budget=60, reference=None
        )
        print(f"\n{family}\n{found}", flush=True)


def supervised(train: list[hdm.Sequence], test: list[hdm.Sequence], states: int, size: int) -> pd.DataFrame:
    """The system is fitted with known states, and the methods infer those of other sequences."""
    system = hdm.fit(hdm.models.slds(states, size), train).system
    return smoothers(system, [one.y for one in test], [one.states for one in test])


def mocap() -> None:
    """Each of the two people has one recording held out."""
    folder = Path(os.environ["HDM_DATA"], "mocap6")
    files = sorted(folder.glob("*.csv"))
    labels = [(folder / "labels" / f"{file.stem}.txt").read_text().split() for file in files]
    names = np.unique(np.concatenate(labels))
    whole = [
        hdm.Sequence(read_table(file).values, np.searchsorted(names, own))
        for file, own in zip(files, labels, strict=True)
    ]
    show("mocap", [supervised(whole[:2] + whole[3:5], [whole[2], whole[5]], len(names), 6)])


def speech() -> None:
    """The states are seven manners of articulation, and the frames LPC cepstra."""
    manners = [
        "pau",
        "aa ae ah ao aw ax ay ow oy uh uw",
        "eh ey ih iy y",
        "er l r w",
        "m n ng",
        "ch dh f hh jh s sh th v z zh",
    ]
    manner = {phone: number for number, phones in enumerate(manners) for phone in phones.split()}

    def read(file: Path) -> hdm.Sequence:
        times, cepstra, _ = hdm.speech.lpc_cepstra(file, count=10)
        tier = hdm.speech.read_labels(file.with_suffix(".lab"))
        numbers = np.searchsorted([one.start for one in tier], times, "right") - 1
        return hdm.Sequence(cepstra, [manner.get(tier[number].label, len(manners)) for number in numbers])

    train, test = (
        sorted(Path(os.environ["HDM_DATA"], "arctic_slt", part).glob("*.flac")) for part in ("train", "test")
    )
    show("speech", [supervised(list(map(read, train[:60])), list(map(read, test[:4])), len(manners) + 1, 4)])


def findings() -> None:
    """How often `diagnose` cries wolf: the true systems, and `slds` of the true size."""
    for family in FAMILIES:
        problems = [draw_problem(family, seed) for seed in range(700, 725)]
        counts = Counter(
            one.check for system, (data,) in problems for one in hdm.diagnose(hdm.smooth(system, data.y))
        )
        print(f"{family}: {dict(counts)} in {len(problems)} true systems", flush=True)
        system, data = draw_problem(family, SEEDS[0], sequences=3)
        fit = hdm.fit(hdm.models.slds(system.num_states, system.state_dim), [one.y for one in data])
        print("  fitted:", [one.message for one in hdm.diagnose(fit)], flush=True)


if __name__ == "__main__":
    for part in (families, fitting, mocap, speech, findings):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
