"""Public calls and commands, cold and warm, with peak memory and the fastest peer: docs/speed.md.

    .venv-bench/bin/python inference/everything.py [smooth|chains|scaling|calls|commands|cores]

Each case has a process of its own. `commands` and `cores` read HDM_DATA.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cases
import numpy as np
import pandas as pd
from clock import process

EVERY_CORE = os.sched_getaffinity(0)
UNCACHED = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}


def show(title: str, rows: dict[str, dict]) -> None:
    print(f"\n{title}\n{pd.DataFrame(rows).T.to_string(float_format='{:.3g}'.format, na_rep='')}", flush=True)


def case(group: str, name: str, *before: str) -> dict:
    run = subprocess.run(
        [*before, sys.executable, cases.__file__, group, name],
        env=UNCACHED,
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(run.stdout.splitlines()[-1])


def hdm(*arguments: object) -> object:
    return lambda out: [
        Path(sys.executable).with_name("hdm"),
        *(str(one).replace("OUT", out) for one in arguments),
    ]


def commands() -> None:
    test = Path(os.environ["HDM_DATA"], "arctic_slt/test")
    audio, rows = min(test.glob("*.flac")), {}
    with tempfile.TemporaryDirectory() as at:
        np.savetxt(table := f"{at}/y.csv", cases.problem(1000, 3, 2, 6)[1][0], delimiter=",")
        for number, arguments in enumerate([
            ["--help"],
            ["fit", table, "--states", 3, "--state-dim", 2, "--out", at + "/fit"],
            ["smooth", table, "--fit", at + "/fit/fit.nc", "--out", "OUT"],
            ["report", at + "/fit/fit.nc", "--out", "OUT"],
            ["compare", table, "--methods", "auto,structured"],
            ["choose", table, "--states", "2,3", "--state-dims", 2],
            ["track", audio, "--out", at + "/tracks", "--again"],
            ["predict", audio.with_suffix(".lab"), "--out", "OUT"],
            ["evaluate", at + "/tracks", "--reference", at + "/tracks"],
            ["synthesize", audio.with_suffix(".lab"), "--out", "OUT"],
            ["train", test, "--out", at + "/model"],
            ["align", at + "/model", audio, "--out", "OUT"],
            ["recognize", at + "/model", audio, "--best", 5, "--out", at + "/heard", "--again"],
            ["rescore", at + "/model", audio, "--hypotheses", at + "/heard", "--out", "OUT"],
        ]):  # fmt: skip
            runs = [
                process(hdm(*arguments), EVERY_CORE, JAX_COMPILATION_CACHE_DIR=f"{at}/cache{number}")
                for _ in range(2)
            ]
            rows[arguments[0]] = {"first s": runs[0][0], "again s": runs[1][0], "GB": runs[0][1]}
    show("commands", rows)


def cores() -> None:
    """Seconds on one core and on two."""
    one, two = ({*sorted(EVERY_CORE)[:count]} for count in (1, 2))
    corpus, rows = Path(os.environ["HDM_DATA"], "arctic_slt"), {}
    for group, name in (("scaling", "ep (200, 4, 2, 10, 500)"), ("calls", "fit, 100 sequences")):
        rows[name] = [
            case(group, name, "taskset", "-c", ",".join(map(str, own)))["warm ms"] / 1e3 for own in (one, two)
        ]
    with tempfile.TemporaryDirectory() as at:
        for arguments in (
            ["train", corpus / "train", "--out", at + "/model"],
            ["track", corpus, "--out", "OUT"],
            ["align", at + "/model", corpus, "--out", "OUT"],
        ):
            process(hdm("track", corpus / "test", "--out", "OUT"), two, JAX_COMPILATION_CACHE_DIR=at)
            rows[arguments[0]] = [
                process(hdm(*arguments), own, JAX_COMPILATION_CACHE_DIR=at)[0] for own in (one, two)
            ]
    show("cores", {name: {"one": a, "two": b, "gain": a / b} for name, (a, b) in rows.items()})


if __name__ == "__main__":
    for part in sys.argv[1:] or [*cases.CASES, "commands", "cores"]:
        if part in cases.CASES:
            show(part, {name: case(part, name) for name in cases.CASES[part]})
        else:
            {"commands": commands, "cores": cores}[part]()
