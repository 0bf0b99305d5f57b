"""Findings, tables and pictures as one HTML page that needs no other file."""

import base64
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from hdm_ppl.diagnostics.comparison import Comparison
from hdm_ppl.diagnostics.diagnosis import Diagnosis, Result, diagnose, posteriors_of
from hdm_ppl.diagnostics.plots.chain import plot_transitions
from hdm_ppl.diagnostics.plots.latent import plot_latent, plot_marginal
from hdm_ppl.diagnostics.plots.scores import plot_history, plot_innovations
from hdm_ppl.diagnostics.plots.states import plot_states
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.summaries import as_html, site_table, state_table
from hdm_ppl.io.files import write_text

_MOST_SEQUENCES = 4
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }}
h2 {{ border-bottom: 1px solid #ddd; margin-top: 1.6em }}
li {{ margin: .6em 0; padding: .5em .8em; background: #fff6e5; list-style: none }}
ul {{ padding: 0 }} img {{ max-width: 100% }} figure {{ margin: 1em 0 }} figcaption {{ color: #555 }}
table {{ border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto }}
td, th {{ padding: .15em .7em; text-align: right; border-bottom: 1px solid #eee }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def _picture(caption: str, draw: Callable[[], Any]) -> str:
    try:
        image = base64.b64encode(draw()._repr_png_()).decode()
    except ValueError as reason:
        return f"<p>No picture here: {escape(str(reason))}.</p>"
    caption = escape(caption)
    tag = f'<img alt="{caption}" src="data:image/png;base64,{image}">'
    return f"<figure><figcaption>{caption}</figcaption>{tag}</figure>"


def _sections(
    result: Result, diagnosis: Diagnosis, names: list[str], states: Any, comparison: Comparison | None
) -> Iterator[str]:
    posteriors, fit = posteriors_of(result), result if isinstance(result, Fit) else None
    system, shown = posteriors[0].system, list(zip(names, posteriors[:_MOST_SEQUENCES], strict=False))
    frames, evidence = sum(len(one.path) for one in posteriors), sum(one.log_evidence for one in posteriors)
    yield (
        f"<p>{'Fitted' if fit else 'Smoothed'} by {escape((fit or posteriors[0]).method)}. Sequences: "
        f"{len(posteriors)}; frames: {frames:,}; "
        f"channels: {system.num_channels}; states: {system.num_states}; state size: {system.state_dim}"
        + f"; log evidence: {evidence:.1f} ({posteriors[0].evidence_kind})" * bool(np.isfinite(evidence))
        + f". The pictures show the first {_MOST_SEQUENCES} sequences" * (len(shown) < len(posteriors))
        + ".</p>"
    )
    yield "<h2>Findings</h2>" + diagnosis._repr_html_()
    yield "<h2>States</h2>" + as_html("", state_table(posteriors))
    for number, (name, one) in enumerate(shown):
        truth = None if states is None else states[number] if np.ndim(states[0]) else states
        yield _picture(
            f"The data of {name}, over the likeliest states.",
            partial(plot_states, one, truth, match=fit is not None),
        )
    if system.num_states > 1:
        yield _picture(
            "Where the chain is right, each dotted line follows its solid one.",
            partial(plot_transitions, result),
        )
    if system.state_dim:
        yield "<h2>Latent path</h2>"
        yield from (_picture(f"The latent path of {name}.", partial(plot_latent, one)) for name, one in shown)
        yield _picture(
            f"The marginal of x in {names[0]}, where the state is most in doubt.",
            partial(plot_marginal, posteriors[0]),
        )
    yield "<h2>Fit</h2>" + (as_html("", site_table(fit)) if fit else "")
    if len((iterated := fit or posteriors[0]).history):
        yield _picture("The objective should level off.", partial(plot_history, iterated))
    yield _picture(
        "A sound model leaves no correlation in its prediction errors.", partial(plot_innovations, result)
    )
    if comparison:
        yield "<h2>Methods</h2>" + comparison._repr_html_() + _picture("Error against time.", comparison.plot)


def report(
    result: Result,
    path: str | Path,
    *,
    title: str = "Report",
    names: list[str] | None = None,
    states: Any = None,
    diagnosis: Diagnosis | None = None,
    comparison: Comparison | None = None,
) -> Diagnosis:
    """Write the page, and return its findings.

    Args:
        names: of the sequences.
        states: the true ones, an array for each sequence.
        diagnosis: one that is made already.
        comparison: adds its table and picture.
    """
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report is a web page, so {path} must end in .html")
    if not Path(path).parent.is_dir():
        raise ValueError(f"the report's folder {Path(path).parent} does not exist")
    diagnosis = diagnose(result) if diagnosis is None else diagnosis
    names = names or [f"sequence {number}" for number in range(_MOST_SEQUENCES)]
    body = "\n".join(_sections(result, diagnosis, names, states, comparison))
    write_text(path, _PAGE.format(title=escape(title), body=body))
    return diagnosis
