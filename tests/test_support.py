"""The table in docs/variants.md says what each method does with each part."""

import re
from pathlib import Path

import numpy as np
import pytest
import reference as ref
import variants

import hdm_ppl as hdm
from hdm_ppl.inference.learning.fit import FIT_METHODS, check_supported
from hdm_ppl.inference.smooth import METHODS, check_all


def linear(*names):
    return [variants.linear_case(name)[1:] for name in names]


def scalar(*names):
    return [(variants.scalar_system(name), hdm.Sequence(np.ones((4, 2)))) for name in names]


def streams(count):
    return [(variants.stream_case(count)[0], hdm.Sequence(np.ones((2, count + 1))))]


_FOUR_FRAMES = hdm.Sequence(np.ones((4, 3)))
ROWS = {
    "first-order dynamics": linear("plain"),
    "singular noise": [(ref.as_system(ref.random_model(0, Q=np.ones((2, 2)))), _FOUR_FRAMES)],
    "`order`, `lag_matrix` of dynamics": linear("second order", "third order", "lags"),
    "`AnticipatingTargets`": [
        (system.map_parts(lambda d: d.unchecked(order=1), {"dynamics"}), y)
        for system, y in linear("anticipation")
    ],
    "`RandomTargets`": linear("random targets", "mixture targets"),
    "`RandomTargets`, segmental": linear("segmental targets", "segmental mixture, second order"),
    "inputs": linear("inputs"),
    "`DurationChain`": linear("durations"),
    "landmarks": linear("landmarks", "soft landmarks"),
    "`latent_weights`": scalar("recurrent"),
    "streams": streams(2),
    "streams, over 512 joint modes": streams(10),
    "`NonlinearEmission`": scalar("function", "perceptron", "radial basis", "cepstra"),
    "`dof`, `PoissonEmission`, your own": scalar("student", "poisson"),
    "`bias_probs`, `noise`, `lag_matrix` of emissions": linear(
        "mixture residual", "known noise", "autoregression"
    ),
    "no `x`": [
        (
            hdm.System(
                hdm.MarkovChain(variants.PI, variants.P),
                None,
                hdm.LinearEmission(None, np.eye(2, 3), np.eye(3)),
                None,
            ),
            _FOUR_FRAMES,
        )
    ],
}


def documented():
    text = (Path(__file__).parents[1] / "docs/variants.md").read_text()
    table = re.search(r"^\| part \| `auto`.*?\n\n", text, re.MULTILINE | re.DOTALL)[0]
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")] for line in table.strip().splitlines()
    )
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def test_the_table_has_every_part_and_method():
    table = documented()
    assert list(table) == list(ROWS)
    assert set(table["inputs"]) == {f"`{kind.name}`" for kind in METHODS} | {"`marginal`"}
    assert all(row["`auto`"] == "yes" for row in table.values())


@pytest.mark.parametrize("part", ROWS)
def test_a_method_takes_the_part_or_names_one_that_does(part, no_compiling):
    row = documented()[part]
    checks = [(kind.name, lambda s, y, kind=kind: check_all(s, [y], kind())) for kind in METHODS]
    for kind in FIT_METHODS:
        checks.append(
            (
                {"vem": "structured"}.get(kind.name, kind.name),
                lambda s, y, kind=kind: check_supported(s, [y], kind()),
            )
        )
    for system, sequence in ROWS[part]:
        for number, (name, check) in enumerate(checks):
            cell = row[f"`{name}`"]
            if cell == "yes" or (cell == "fit" and number >= len(METHODS)):
                check(system, sequence)
            else:
                assert cell in ("-", "fit")
                with pytest.raises(ValueError, match="use the method 'auto'"):
                    check(system, sequence)
