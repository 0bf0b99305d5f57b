"""`smooth`: the posterior over states and latent path for known parameters."""

from typing import Any

import jax

from hdm_ppl.inference.auto import Auto
from hdm_ppl.inference.ep import EP
from hdm_ppl.inference.exact import Exact
from hdm_ppl.inference.factored import Factored
from hdm_ppl.inference.generic import NUTS, SVI
from hdm_ppl.inference.gibbs import Gibbs
from hdm_ppl.inference.kim import Kim
from hdm_ppl.inference.linearization import linearized
from hdm_ppl.inference.memory import jobs_that_fit
from hdm_ppl.inference.method import Method
from hdm_ppl.inference.mixture import Mixture
from hdm_ppl.inference.options import resolve
from hdm_ppl.inference.posterior import Posterior
from hdm_ppl.inference.runtime import cores, parallel_map
from hdm_ppl.inference.structured import Structured
from hdm_ppl.inference.task import Task
from hdm_ppl.kernels.frames import accelerated
from hdm_ppl.system.sequence import Data, Sequence, as_sequences, is_many
from hdm_ppl.system.system import System

METHODS: list[type[Method]] = [Auto, Exact, EP, Kim, Structured, Mixture, Factored, Gibbs, SVI, NUTS]


def check_all(system: System, sequences: list[Sequence], method: Method) -> int:
    """Refuse what the method or the memory cannot take, and say how many sequences may run at once."""
    if not isinstance(system, System):
        raise TypeError(
            f"smooth takes a System, not a {type(system).__name__}; for a program, use fit(model, y).system"
        )
    for sequence in sequences:
        system.check(sequence)
        method.check(Task(system, sequence))
    longest, frames = max(sequences, key=len), sum(map(len, sequences))
    job = method.bytes_needed(Task(system, longest))
    kept = 8.0 * (frames - len(longest)) * (system.num_states + (system.state_dim + 1) ** 2)
    return jobs_that_fit(
        job,
        kept,
        f"{method.name} on {frames:,} frames, with {system.num_states:,} states and state size "
        f"{system.state_dim},",
        "smooth fewer sequences in a call, or fit a Corpus"
        if kept > job
        else "cut the sequence into shorter ones, or use "
        + "the method 'auto', " * (method.name != "auto")
        + "fewer states or OnlineFilter",
    )


def smooth_all(system: System, sequences: list[Sequence], method: Method, seed: int) -> list[Posterior]:
    spare = min(check_all(system, sequences, method) - cores(), 0)
    if accelerated() and len(sequences) > 1:
        with jax.enable_x64(True):
            return method.smooth_together([linearized(Task(system, one, seed)) for one in sequences])
    return parallel_map(
        lambda sequence: method.smooth(linearized(Task(system, sequence, seed))),
        sequences,
        spare_threads=spare,
    )


def smooth(system: System, y: Data, method: str | Method = "auto", seed: int = 0) -> Any:
    """Infer the states and the latent path of `y`.

    Args:
        system: the model, with known parameters.
        y: frames by channels with NaN for missing entries, a `Sequence`, or a list of either.
        method: "auto", "exact", "ep", "kim", "structured", "mixture", "factored", "gibbs",
            "svi" or "nuts", or an object from `hdm_ppl.methods` that carries options.
        seed: for the methods that sample.

    Returns:
        A `Posterior`, or a list of them for a list of sequences.
    """
    posteriors = smooth_all(system, as_sequences(y), resolve(method, METHODS), seed)
    return posteriors if is_many(y) else posteriors[0]
