"""A full posterior: the core samples states and paths, and NUTS the sites given their statistics."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.infer.hmc import hmc

from hdm_ppl.inference.beliefs import beliefs_of_path
from hdm_ppl.inference.gibbs import Gibbs, can_block, collapsed_sweep, draw_states, first_path
from hdm_ppl.inference.learning.checkpoint import Checkpoint
from hdm_ppl.inference.learning.draws import (
    FIRST_CLIMB,
    Coordinates,
    align,
    energy,
    fit_of_draws,
    judged,
    read_at,
    require_priors,
    values_at,
)
from hdm_ppl.inference.learning.em import Learner
from hdm_ppl.inference.learning.program import Reading
from hdm_ppl.inference.learning.records import completed
from hdm_ppl.inference.learning.result import Fit
from hdm_ppl.inference.learning.statistics import Centers, Statistics, collect_statistics, combine, has_sums
from hdm_ppl.inference.learning.vem import FitMethod, bare_fit
from hdm_ppl.inference.runtime import compiled, parallel_map
from hdm_ppl.inference.sampling import draw_latent
from hdm_ppl.kernels import gaussian_chain
from hdm_ppl.kernels.discrete_chain import Path
from hdm_ppl.kernels.frames import real_frames
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.gaussian_chain import Smoothed
from hdm_ppl.kernels.observation import noise_gain
from hdm_ppl.system.checks import AnyArray
from hdm_ppl.system.drawing import draw_frames
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.system import System

_DRAWS_BETWEEN_REPORTS = 50


class Chain(NamedTuple):
    nuts: Any
    paths: list[Int[Array, "S T"]]  # for each stack of sequences


class Draw(NamedTuple):
    z: Float[AnyArray, " sites"]
    overlap: Float[AnyArray, "K K"]  # with the reference's states
    diverging: Bool[AnyArray, ""]


def _completed(system: System, data: Padded, entries: Path, x: Array, key: PRNGKeyArray) -> Padded:
    """Draw the missing entries of partly seen frames, given the rest."""

    def fill(frame: tuple[Array, Array, Array]) -> Array:
        y, drawn, entry = frame
        seen = ~jnp.isnan(y)
        filled = drawn + noise_gain(system.emission.of_entry(entry).cov, seen) @ jnp.where(seen, y - drawn, 0)
        return jnp.where(seen | ~seen.any(), y, filled)

    y = lax.map(fill, (data.y, draw_frames(system, data, entries, x, key), entries), batch_size=256)
    return replace(data, y=y, partial_frames=False)


def _unstacked(statistics: Statistics) -> Statistics:
    records = jax.tree.map(
        lambda leaf: leaf.reshape(math.prod(leaf.shape[:2]), *leaf.shape[2:]), statistics.records
    )
    return jax.tree.map(lambda leaf: leaf.sum(0), statistics.sums())._replace(records=records)


class Sampler:
    """The transition of one chain. Data are arguments, so that it compiles once for many data sets."""

    def __init__(self, reading: Reading, method: "GibbsFit", blocked: bool) -> None:
        self.reading, self.method, self.blocked = reading, method, blocked
        self._start_nuts, self._step_nuts = hmc(
            potential_fn_gen=lambda *given: partial(energy, reading, *given)
        )
        self.start, self.advance = compiled(self._start), compiled(self._advance)

    def _sweep(
        self, system: System, centers: Centers, data: Padded, path: Path, reference: Path, key: PRNGKeyArray
    ) -> tuple[Path, tuple[Statistics, Array]]:
        problem, keys = system.problem(data), jax.random.split(key, 3)
        uniforms = jax.random.uniform(keys[0], (2, problem.padded))
        path, _ = collapsed_sweep(problem, path, uniforms[0])
        x = draw_latent(problem, gaussian_chain.condition(*problem.along(path), problem.length), keys[1])
        if self.blocked:
            path = draw_states(problem, x, uniforms[1])
        states, reference = (
            one if problem.labels is None else jnp.asarray(problem.labels)[one] for one in (path, reference)
        )
        if data.partial_frames and has_sums(system.emission, data.noise is not None):
            entries = jnp.asarray(system.entries(data))
            data = _completed(system, data, entries[path], x[:, system.process.layout.latent], keys[2])
        none = jnp.zeros((*x.shape, x.shape[1]))
        beliefs = beliefs_of_path(problem, path, Smoothed(Moments(x, none), none, jnp.zeros(())))
        rows, columns = real_frames(
            jax.nn.one_hot(jnp.stack([reference, states], 1), system.num_states), problem.length
        ).swapaxes(0, 1)
        found = collect_statistics(system, data, centers, self.reading.learned, beliefs)
        return path, (
            found._replace(records=found.records and completed(found.records, system, data)),
            rows.T @ columns,
        )

    def _sweep_all(
        self,
        coordinates: Coordinates,
        z: Array,
        stacks: list[Padded],
        paths: list,
        references: list,
        key: PRNGKeyArray,
    ) -> tuple[list, Any]:
        system, results = read_at(self.reading, coordinates, z).system, []
        for number, (data, *rest) in enumerate(zip(stacks, paths, references, strict=True)):
            keys = jax.random.split(jax.random.fold_in(key, number), len(data.y))
            results.append(
                lax.map(lambda one: self._sweep(system, coordinates.centers, *one), (data, *rest, keys))
            )
        moved, found = zip(*results, strict=True)
        overlap = sum(overlaps.sum(0) for _, overlaps in found)
        return list(moved), (combine([_unstacked(statistics) for statistics, _ in found]), overlap)

    def _start(
        self, coordinates: Coordinates, statistics: Statistics, paths: list, key: PRNGKeyArray
    ) -> Chain:
        start_key, run_key = jax.random.split(key)
        z = 2 * jax.random.normal(start_key, coordinates.scale.shape)
        steps = self.method.warmup * self.method.thin
        # The coordinates already have the conditional scales, which is what NUTS needs here.
        options = {
            "adapt_mass_matrix": False,
            "target_accept_prob": 0.85,
            "max_tree_depth": 8,
            "step_size": 0.3,
        }
        nuts = self._start_nuts(z, steps, model_args=(coordinates, statistics), rng_key=run_key, **options)
        return Chain(nuts, paths)

    def _advance(
        self,
        coordinates: Coordinates,
        stacks: list[Padded],
        references: list,
        chain: Chain,
        key: Array,
        done: Array,
    ) -> tuple[Chain, Draw]:
        """The next block of draws."""
        key = jax.random.fold_in(jax.random.wrap_key_data(key), done)
        keys = jax.random.split(key, (_DRAWS_BETWEEN_REPORTS, self.method.thin))

        def sweep(chain: Chain, key: PRNGKeyArray) -> tuple[Chain, Draw]:
            z = chain.nuts.z
            paths, (statistics, overlap) = self._sweep_all(
                coordinates, z, stacks, chain.paths, references, key
            )
            height, slope = jax.value_and_grad(partial(energy, self.reading, coordinates, statistics))(z)
            nuts = self._step_nuts(
                chain.nuts._replace(potential_energy=height, z_grad=slope),
                model_args=(coordinates, statistics),
            )
            return Chain(nuts, paths), Draw(nuts.z, overlap, nuts.diverging)

        chain, draws = lax.scan(sweep, chain, keys.reshape(-1))
        return chain, jax.tree.map(lambda each: each[self.method.thin - 1 :: self.method.thin], draws)


def _stacked(learner: Learner, system: System, keys: PRNGKeyArray) -> tuple[list[Padded], list[list[Array]]]:
    """Sequences stacked by padded shape, and for each key a first path of each."""
    groups: dict[Any, list] = {}
    for number, sequence in enumerate(learner.reading.sequences):
        task = learner.task(system, sequence)
        leaves, structure = jax.tree.flatten(task.data)
        paths = [first_path(task.problem, jax.random.fold_in(key, number)) for key in keys]
        groups.setdefault((structure, *map(np.shape, leaves)), []).append((task.data, paths))
    stacked = [jax.tree.map(lambda *leaves: np.stack(leaves), *group) for group in groups.values()]
    return [data for data, _ in stacked], [
        [paths[chain] for _, paths in stacked] for chain in range(len(keys))
    ]


@dataclass(frozen=True)
class GibbsFit(FitMethod):
    """Draws of every `sample` site. `param` sites stay at their point estimates.

    Args:
        draws: kept in each chain.
        warmup: draws discarded before those, while NUTS adapts its step.
        chains: run in parallel, from scattered points near the mode.
        thin: sweeps for each draw.
    """

    draws: int = 1000
    warmup: int = 200
    chains: int = 4
    thin: int = 3

    name = "gibbs"

    def smoothing(self) -> Gibbs:
        return Gibbs()

    def fit(self, learner: Learner, checkpoint: Checkpoint) -> Fit:
        reading = learner.reading
        require_priors(reading, self.name)
        run = FIRST_CLIMB.climb(learner, checkpoint)
        mode = replace(bare_fit(learner, run, self.name), converged=False)
        if checkpoint.state:  # the draws so far are in coordinates about the first mode
            structure: Any = jax.tree.structure((mode.params, run.statistics))
            values, statistics = jax.tree.unflatten(structure, checkpoint.state[: structure.num_leaves])
            run = replace(
                run,
                statistics=statistics,
                estimate=replace(run.estimate, evaluation=run.estimate.evaluation._replace(values=values)),
            )
        coordinates = Coordinates.about(reading, run, reading.sampled)
        sampler = reading.once(Sampler, self, can_block(mode.system))
        # Raw keys, which can be saved.
        keys = jax.random.split(jax.random.PRNGKey(learner.seed), (3, self.chains))
        stacks, paths = _stacked(learner, mode.system, keys[0])
        chains = [
            sampler.start(coordinates, run.statistics, *one) for one in zip(paths, keys[1], strict=True)
        ]
        chains, given = jax.device_get(chains), jax.device_put((coordinates, stacks, paths[0]))
        # Compiled here, as NumPyro's handlers cannot be traced on two threads.
        run_block = sampler.advance.lower(*given, chains[0], keys[2, 0], 0).compile()  # type: ignore[attr-defined]
        size = mode.system.num_states
        draws = Draw(
            *(np.zeros((self.chains, 0, *shape)) for shape in (coordinates.scale.shape, (size, size), ()))
        )
        origin = run.estimate.evaluation.values, run.statistics
        if checkpoint.state:
            _, chains, draws = jax.tree.unflatten(
                jax.tree.structure((origin, chains, draws)), checkpoint.state
            )
        while (done := draws.z.shape[1]) < self.warmup + self.draws:
            jobs = [(chain, key, done) for chain, key in zip(chains, keys[2], strict=True)]
            results = parallel_map(lambda job: jax.device_get(run_block(*given, *job)), jobs)
            chains = [chain for chain, _ in results]
            draws = jax.tree.map(
                lambda old, *new: np.concatenate([old, np.stack(new)], 1), draws, *(new for _, new in results)
            )
            learner.report(-float(chains[0].nuts.potential_energy))
            checkpoint.offer(lambda: mode, jax.tree.leaves((origin, chains, draws)))
        z, overlaps, diverging = (each[:, self.warmup : self.warmup + self.draws] for each in draws)
        values = values_at(reading, coordinates, z)
        if not mode.system.has_streams:
            values = align(reading, values, mode.dims, overlaps)
        return judged(fit_of_draws(learner, run, values, self.name), reading.sampled, diverging)
