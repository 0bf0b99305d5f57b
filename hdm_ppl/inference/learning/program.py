"""A NumPyro program read as a function from its sites to a system and a log prior."""

import copy
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer import init_to_median
from numpyro.ops.provenance import eval_provenance

from hdm_ppl.inference.learning.statistics import Learned, has_sums
from hdm_ppl.inference.runtime import compiled
from hdm_ppl.inference.stepping import TRACING
from hdm_ppl.system.checks import AnyArray, is_traced
from hdm_ppl.system.observe import Declaration, Program, read_as
from hdm_ppl.system.sequence import Sequence, with_same_fields
from hdm_ppl.system.system import System

type Values = dict[str, Any]
type Slot = tuple[str, str]  # a part of the system, and one of its parameters
type Site = dict[str, Any]

_PROBS = dist.Dirichlet, constraints.simplex, ("concentration",)
_COV = dist.InverseWishart, constraints.positive_definite, ("concentration", "scale_matrix")
_WEIGHTS = dist.Normal, constraints.real, ("loc", "scale")
# For each parameter: the prior with a closed-form update, the support of a `param` site that has
# the same update without a prior, and the prior's attributes that the update reads.
_CONJUGATE = {
    "initial_probs": _PROBS,
    "transition_probs": _PROBS,
    "duration_probs": _PROBS,
    "cov": _COV,
    "input_matrix": _WEIGHTS,
    "lag_matrix": _WEIGHTS,
    "matrix": _WEIGHTS,
    "bias": _WEIGHTS,
    "mean": _WEIGHTS,
}


class Params(NamedTuple):
    direct: Values  # as declared: for EM, the sites with a closed-form update
    unconstrained: Values  # all others, mapped to the real line


class Evaluation(NamedTuple):
    system: System
    log_prior: Float[AnyArray, ""]
    log_jacobian: Float[AnyArray, ""]  # of the map from the unconstrained sites
    priors: dict[str, tuple]  # the hyperparameters of each direct site; empty for a `param`
    values: Values  # of every latent, `param` and deterministic site


def _slots_of(system: System) -> dict[Slot, Any]:
    return {
        (name, field): value
        for name, part in system.parts().items()
        for field, value in part.arrays().items()
    }


def _is_free(site: Site) -> bool:
    return site["type"] == "param" or (site["type"] == "sample" and not site["is_observed"])


def _support(site: Site) -> constraints.Constraint:
    if site["type"] == "param":
        return site["kwargs"].get("constraint", constraints.real)
    return site["fn"].support


def _unwrap(wrapped: Any) -> Any:
    while isinstance(wrapped, dist.Independent | dist.ExpandedDistribution | constraints.independent):
        wrapped = wrapped.base_dist if isinstance(wrapped, dist.Distribution) else wrapped.base_constraint
    return wrapped


def _is_unitless(site: Site) -> bool:
    support = _unwrap(_support(site))
    return support is constraints.simplex or hasattr(support, "lower_bound")


def _is_conjugate(site: Site, field: str) -> bool:
    if field not in _CONJUGATE or site["scale"] is not None:
        return False
    prior, support, _ = _CONJUGATE[field]
    return (
        _unwrap(_support(site)) is support if site["type"] == "param" else type(_unwrap(site["fn"])) is prior
    )


def _log_prob(site: Site) -> Array:
    scale = 1 if site["scale"] is None else site["scale"]
    return jnp.sum(scale * site["fn"].log_prob(site["value"]))


def _first_value(site: Site) -> Any:
    """The prior's mean where it has one, and otherwise a point well inside its support."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    if site["fn"].support.is_discrete:
        raise ValueError(f"the site {site['name']!r} is discrete; fit learns continuous sites only")
    try:
        mean = jnp.broadcast_to(site["fn"].mean, site["fn"].shape(site["kwargs"]["sample_shape"]))
    except NotImplementedError:
        return init_to_median(site)
    return jnp.where(jnp.isfinite(mean).all(), mean, site["fn"].support.feasible_like(mean))


def _compiled(reading: "Reading", function: Callable, *settings: Any) -> Callable:
    return compiled(partial(function, reading, *settings))


class Reading:
    """A program on its data. Make and use it in float64.

    Attributes:
        verbatim: the site behind each parameter that is exactly one site.
        direct: those of them that are used nowhere else, under a conjugate prior or none.
        learned: the parts that depend on some site.
        unused: the sites on which neither the system nor another site depends.
        sampled: the sites that have a prior.
        unitless: those that reach the real line through a logarithm.
    """

    sequences: list[Sequence]

    def __init__(self, model: Program, y: Any) -> None:
        self.model, self.y = model, y
        self._first, self._made = self, dict[tuple, Any]()
        first, traced_sequences = compiled(self._first_run)()
        if traced_sequences is not None:
            self.sequences = [dataclasses.replace(sequence) for sequence in jax.device_get(traced_sequences)]
        self.sequences = with_same_fields(self.sequences)
        self.direct, self._sources = self._analyse(first)
        self.learned = Learned(frozenset(name for (name, _), sites in self._sources.items() if sites))
        self.sites = set(first)
        self.start = self.split(first)

    def on(self, sequences: list[Sequence]) -> Self:
        """The same program, with its compiled code, on other data. Its priors keep their scale."""
        other = copy.copy(self)
        other.sequences, other.many = sequences, self.many or len(sequences) > 1
        other.y = sequences if other.many else sequences[0]
        return other

    def once[Made](self, make: Callable[..., Made], *settings: Any) -> Made:
        """`make(reading, *settings)`, which all the data sets share."""
        if (key := (make, *settings)) not in self._made:
            self._made[key] = make(self._first, *settings)
        return self._made[key]

    def compile(self, function: Callable, *settings: Any) -> Any:
        """`function(reading, *settings, ...)`, compiled once for all the data sets."""
        return self.once(_compiled, function, *settings)

    def _run(self, substitute: Any, key: Any = 0) -> tuple[Declaration, dict[str, Site]]:
        declarations: list[Declaration] = []
        model = handlers.substitute(
            handlers.seed(read_as(self.model, declarations.append), key), substitute_fn=substitute
        )
        with TRACING:
            trace = handlers.trace(model).get_trace(self.y)
        if len(declarations) != 1:
            raise ValueError(
                f"fit needs a program that calls observe once; this one calls it {len(declarations)} times"
            )
        return declarations[0], trace

    def _first_run(self) -> tuple[Values, list[Sequence] | None]:
        declaration, trace = self._run(_first_value)
        self.sequences, self.name, self.many = declaration.sequences, declaration.name, declaration.many
        self.unitless = {name for name, site in trace.items() if _is_free(site) and _is_unitless(site)}
        self.sampled = {name for name, site in trace.items() if _is_free(site) and site["type"] == "sample"}
        values = {name: jnp.asarray(site["value"], float) for name, site in trace.items() if _is_free(site)}
        return values, self.sequences if is_traced(self.sequences) else None

    def _analyse(self, values: Values) -> tuple[dict[Slot, str], dict[Slot, frozenset[str]]]:
        conjugate: set[Slot] = set()
        self.verbatim: dict[Slot, str] = {}

        def outputs(**values: Any) -> tuple:
            declaration, trace = self._run(lambda site: values.get(site["name"]))
            slots, parts = _slots_of(declaration.system), declaration.system.parts()
            if not has_sums(parts["emission"], self.sequences[0].noise is not None):
                del parts["emission"]
            for slot, value in slots.items():
                for name in (name for name in values if value is values[name]):
                    self.verbatim[slot] = name
                    if (
                        slot[0] in parts
                        and slot[1] in parts[slot[0]].closed_forms()
                        and _is_conjugate(trace[name], slot[1])
                    ):
                        conjugate.add(slot)
            log_probs = {name: _log_prob(site) for name, site in trace.items() if site["type"] == "sample"}
            return (
                slots,
                log_probs,
                [sequence.y for sequence in declaration.sequences if is_traced(sequence.y)],
            )

        slots, log_probs, data = eval_provenance(outputs, **values)
        if sites := frozenset().union(*data):
            raise ValueError(
                f"the data given to observe depend on {sorted(sites)}; put that into the emission instead"
            )

        readers = [*slots.values(), *(sources - {name} for name, sources in log_probs.items())]
        self.unused = set(values).difference(*readers)

        def is_used_once(slot: Slot, name: str) -> bool:
            users = [key for key, sources in (*slots.items(), *log_probs.items()) if name in sources]
            return set(users) <= {slot, name}

        direct = {
            slot: name
            for slot, name in self.verbatim.items()
            if slot in conjugate and is_used_once(slot, name)
        }
        return direct, slots

    def sites_behind(self, chosen: Callable[[str, str], bool]) -> set[str]:
        """The sites on which the chosen parameters depend."""
        return {site for slot, sites in self._sources.items() if sites and chosen(*slot) for site in sites}

    def split(self, values: Values, unconstrain: set[str] | None = None) -> Params:
        """Map some sites to the real line; by default, those that have no closed form."""
        chosen = self.sites - set(self.direct.values()) if unconstrain is None else unconstrain

        values = {name: values[name] for name in self.sites}
        direct = {name: value for name, value in values.items() if name not in chosen}
        return Params(direct, self.compile(Reading._invert, frozenset(chosen))(values) if chosen else {})

    def _invert(self, chosen: frozenset[str], values: Values) -> Values:
        _, trace = self._run(lambda site: values.get(site["name"]))
        return {name: dist.biject_to(_support(trace[name])).inv(values[name]) for name in chosen}

    def draw_prior(self, held: Values, key: PRNGKeyArray) -> Values:
        """Traceable. `param` sites have no prior, and keep their `held` values."""
        _, trace = self._run(
            lambda site: None if site["name"] in self.sampled else held.get(site["name"]), key
        )
        return {name: trace[name]["value"] for name in self.sites}

    def read(self, params: Params) -> Evaluation:
        """Traceable."""
        jacobians = [jnp.zeros(())]

        def value(site: Site) -> Any:
            if site["name"] in params.unconstrained:
                transform, free = dist.biject_to(_support(site)), params.unconstrained[site["name"]]
                jacobians.append(
                    jnp.sum(transform.log_abs_det_jacobian(free, constrained := transform(free)))
                )
                return constrained
            return params.direct.get(site["name"])

        declaration, trace = self._run(value)
        log_prior = sum(
            (_log_prob(site) for site in trace.values() if site["type"] == "sample"), jnp.zeros(())
        )
        priors = {
            name: tuple(
                getattr(_unwrap(trace[name]["fn"]), key)
                for key in _CONJUGATE[field][2]
                if trace[name]["type"] == "sample"
            )
            for (_, field), name in self.direct.items()
        }
        values = {
            name: site["value"]
            for name, site in trace.items()
            if _is_free(site) or site["type"] == "deterministic"
        }
        return Evaluation(declaration.system, log_prior, jnp.stack(jacobians).sum(), priors, values)

    def first_system(self) -> System:
        return self.evaluate(self.start).system.checked()

    def evaluate(self, params: Params) -> Evaluation:
        return jax.tree.map(lambda x: np.asarray(x, float), self.compile(Reading.read)(params))

    def at(self, values: Values) -> Evaluation:
        return self.evaluate(Params({name: np.asarray(values[name], float) for name in self.sites}, {}))
