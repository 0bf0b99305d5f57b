"""Sufficient statistics: all that the M step needs of the data, at a size free of the frames."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from hdm_ppl.inference.beliefs import Beliefs, Pair
from hdm_ppl.inference.learning.records import Raw, Records, joined, map_beliefs, record_moves
from hdm_ppl.inference.views import Emitting, Strand, Weighted, emitting, strands
from hdm_ppl.kernels.gaussian import Moments
from hdm_ppl.kernels.observation import noise_gain
from hdm_ppl.system.checks import AnyArray, array_module, least_eigenvalues
from hdm_ppl.system.noisy_emissions import LinearEmission
from hdm_ppl.system.padded import Padded
from hdm_ppl.system.part import Node
from hdm_ppl.system.process import Index
from hdm_ppl.system.regression import Regression
from hdm_ppl.system.stream import Stream
from hdm_ppl.system.system import System

# For each entry, the expected sum of z z' over its frames, with z = (1, input, output) less centers.
type Scatter = Float[AnyArray, "E d d"]


class Learned(Node):
    """The names of the parts that depend on some site."""

    names: frozenset[str]

    static = ("names",)

    def __contains__(self, name: str) -> bool:
        """Whether that part is learned, or one inside it."""
        return any(f"{one}.".startswith(f"{name}.") for one in self.names)


class Centers(NamedTuple):
    """Points near x, y and the inputs. Sums about them keep their digits on data far from zero."""

    latent: Float[AnyArray, " n"]
    observed: Float[AnyArray, " m"]
    inputs: Float[AnyArray, " p"] | None = None

    def of_stack(self, system: System, stream: int) -> Float[AnyArray, " stack"]:
        layout = system.process.layout
        return layout.fill(self.latent)[layout.blocks[stream]]

    def of_step(self, system: System, stream: int, with_inputs: bool) -> tuple[Array, Array]:
        dynamics, stack = system.streams[stream].dynamics, self.of_stack(system, stream)
        takes_inputs = with_inputs and "input_matrix" in dynamics.arrays()
        return array_module(self).concatenate([stack, self.inputs][: 1 + takes_inputs]), stack[
            : dynamics.free_size
        ]

    def of_emission(self, system: System) -> tuple[Array, Array]:
        emission = system.emission
        covariates = [self.inputs] * (emission.input_matrix is not None) + [self.observed] * emission.lags
        return array_module(self).concatenate([self.latent, *covariates]), self.observed


class Sums(NamedTuple):
    """Of one stream."""

    moves: Float[AnyArray, "nodes nodes"]
    start: Scatter
    dynamics: Scatter
    first: Float[AnyArray, " nodes"] | None = None  # where the nodes are not just the states

    def first_nodes(self) -> Float[AnyArray, " nodes"]:
        return self.start[:, 0, 0].reshape(len(self.moves), -1).sum(1) if self.first is None else self.first


class Statistics(NamedTuple):
    streams: tuple[Sums, ...]
    emission: Scatter | None  # None if it has no sufficient statistics
    records: Records | None = None

    def sums(self) -> "Statistics":
        return self._replace(records=None)

    def spelled_out(self) -> "Statistics":
        """With every stream's `first`, so that compiled code sees one structure."""
        return self._replace(streams=tuple(sums._replace(first=sums.first_nodes()) for sums in self.streams))


def has_sums(emission: Any, noisy_frames: bool) -> bool:
    return isinstance(emission, LinearEmission) and emission.is_linear and not noisy_frames


def combine(parts: Collection[Statistics]) -> Statistics:
    total = jax.tree.map(lambda *terms: sum(terms), *(part.sums() for part in parts))
    records = [part.records for part in parts if part.records]
    return total._replace(records=joined(records) if records else None)


def extrapolate(earlier: Statistics, later: Statistics, momentum: float) -> Statistics:
    """Continue the move from `earlier` to `later`, wherever that leaves possible statistics."""

    def sums(new: np.ndarray, old: np.ndarray) -> np.ndarray:
        onward = new + momentum * (new - old)
        if new.ndim < 3:  # counts
            return np.maximum(onward, 0.5 * new)
        return np.where((least_eigenvalues(onward) < -1e-12)[:, None, None], new, onward)

    def means(new: Weighted, old: Weighted) -> Weighted:
        shift = (new.moments.mean - old.moments.mean) * (old.probs > 0)[:, None]
        return new._replace(moments=new.moments._replace(mean=new.moments.mean + momentum * shift))

    records = later.records and earlier.records and map_beliefs(means, later.records, earlier.records)
    return jax.tree.map(sums, later.sums(), earlier.sums())._replace(records=records)


def _scatter(
    weights: Float[AnyArray, "T K"], parts: list[Array], center: Array, cov: Array, uncertain: np.ndarray
) -> Scatter:
    """The parts of z after its 1 are (T, size, K or 1); `cov` is the total over its `uncertain` entries."""
    columns = max(part.shape[2] for part in parts)
    z = (
        jnp.concatenate([jnp.broadcast_to(part, (*part.shape[:2], columns)) for part in parts], 1)
        - center[:, None]
    )
    z = jnp.concatenate([jnp.ones((len(z), 1, columns)), z], 1)
    sums = jnp.einsum(
        "tik,tjk->kij", z * weights[:, None], jnp.broadcast_to(z, (*z.shape[:2], weights.shape[1]))
    )
    place = np.eye(z.shape[1])[1 + uncertain]
    return sums + place.T @ cov @ place


def _total(weights: Float[Array, "T K"], covs: Float[Array, "T a b K"]) -> Float[Array, "K a b"]:
    return jnp.einsum("tk,tabk->kab", weights, covs)


def _folded(values: Array, groups: Index, count: int) -> Array:
    return jnp.tensordot(jax.nn.one_hot(groups, count).T, values, 1)


def _step_scatter(weights: Array, pairs: Pair, inputs: list[Array], centers: tuple[Array, Array]) -> Scatter:
    (before, after, cross), free = pairs, len(centers[1])
    crossed = _total(weights, cross[:, :free])
    cov = jnp.block(
        [[_total(weights, before.cov), crossed.mT], [crossed, _total(weights, after.cov[:, :free, :free])]]
    )
    uncertain = np.r_[: before.mean.shape[1], len(centers[0]) : len(centers[0]) + free]
    return _scatter(
        weights, [before.mean, *inputs, after.mean[:, :free]], jnp.concatenate(centers), cov, uncertain
    )


def _stream_sums(system: System, number: int, strand: Strand, centers: Centers) -> Sums:
    stream: Stream = system.streams[number]
    probs, moves, pairs, _ = strand.beliefs
    inputs = [strand.data.inputs[: len(probs), :, None]] if "input_matrix" in stream.dynamics.arrays() else []  # type: ignore[index]
    start = _step_scatter(
        probs[:1], jax.tree.map(lambda leaf: leaf[:1], pairs), [], centers.of_step(system, number, False)
    )
    dynamics = _step_scatter(probs.at[0].set(0), pairs, inputs, centers.of_step(system, number, True))
    nodes, entries = (
        stream.num_states * each for each in (stream.chain.nodes_each, stream.dynamics.components)
    )
    return Sums(
        _folded(_folded(moves.T, strand.nodes, nodes).T, strand.nodes, nodes),
        _folded(start, strand.entries, entries),
        _folded(dynamics, strand.entries, entries),
        first=None if nodes == stream.num_states else _folded(probs[0], strand.nodes, nodes),
    )


def _imputed_scatter(regression: Regression, shared_cov: bool, frames: tuple, center: Array) -> Scatter:
    """Missing entries take their law given x and the rest of the frame, which keeps EM exact."""
    matrix, bias, cov = regression
    cov = cov[:1] if shared_cov else cov

    def add(total: Scatter, frame: tuple[Array, Array, Moments, Array]) -> tuple[Scatter, None]:
        y, weights, x, covariates = frame
        size, seen = len(x.mean), ~jnp.isnan(y)
        inputs = jnp.concatenate([x.mean, covariates[:, None].repeat(x.mean.shape[1], 1)])
        gain = jax.vmap(noise_gain, (0, None))(cov, seen)
        predicted = (matrix @ inputs.T[..., None])[..., 0] + bias
        filled = jnp.where(seen, y, predicted + (gain @ jnp.where(seen, y - predicted, 0)[..., None])[..., 0])
        slope = jnp.where(seen[:, None], 0, matrix - gain @ matrix)[..., :size]
        lift = jnp.concatenate([jnp.broadcast_to(jnp.eye(size), (len(matrix), size, size)), slope], 1)
        noise = jnp.where(seen[:, None] | seen, 0, cov - gain @ cov)
        joint = (lift @ jnp.moveaxis(x.cov, -1, 0) @ lift.mT).at[:, size:, size:].add(noise)
        uncertain = np.r_[:size, len(inputs) : len(center)]
        return total + _scatter(
            weights[None], [inputs[None], filled.T[None]], center, weights[:, None, None] * joint, uncertain
        ), None

    return lax.scan(add, jnp.zeros((len(matrix), 1 + len(center), 1 + len(center))), frames)[0]


def _emission_scatter(system: System, data: Padded, view: Emitting, centers: Centers) -> Scatter:
    (probs, x), emission = view.beliefs, system.emission
    frames = jax.tree.map(lambda leaf: leaf[: len(probs)], system.frames(data))
    weights = probs * frames.seen.reshape(len(probs), -1).any(1, keepdims=True)
    covariates = emission.covariates(frames)
    center = jnp.concatenate(centers.of_emission(system))
    if data.partial_frames:
        regression = Regression(
            *(
                value[view.entries]
                for value in emission.full_regression(view.num_entries // emission.components)
            )
        )
        scatter = _imputed_scatter(
            regression,
            emission.is_shared("cov") and emission.components == 1,
            (data.y[: len(probs)], weights, x, covariates),
            center,
        )
    else:
        parts = [x.mean, covariates[..., None], frames.y[..., None]]
        scatter = _scatter(weights, parts, center, _total(weights, x.cov), np.arange(system.state_dim))
    return _folded(scatter, view.entries, view.num_entries)


def collect_statistics(
    system: System, data: Padded, centers: Centers, learned: Learned, beliefs: Beliefs
) -> Statistics:
    """Any records must then be `completed`."""
    each, view = strands(system, data, beliefs), emitting(system, data, beliefs)
    summed = has_sums(system.emission, data.noise is not None)

    def moves_of(number: int, stream: Stream) -> Any:
        tilts = stream.chain.has_gate and system.name_of("chain", number) in learned
        anticipates = stream.dynamics.anticipates and system.name_of("dynamics", number) in learned
        return (
            record_moves(each[number], stream.num_states, centers.of_stack(system, number))
            if tilts or anticipates
            else None
        )

    records = Records(
        Raw.of(view.by_entry(), centers.latent) if not summed and "emission" in learned else None,
        tuple(moves_of(*numbered) for numbered in enumerate(system.streams)),
    )
    return Statistics(
        tuple(_stream_sums(system, number, strand, centers) for number, strand in enumerate(each)),
        _emission_scatter(system, data, view, centers) if summed else None,
        records if jax.tree.leaves(records) else None,
    )
