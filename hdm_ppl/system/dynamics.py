"""How x starts and moves.

Inference runs on a stack: x[t], then the target if it is random, then the earlier x that a higher
order needs. The first two are its free entries, which get noise; the rest are copies.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hdm_ppl.system.checks import AnyArray, Param, array_module, check_count, check_cov
from hdm_ppl.system.regression import LinearPart, Regression, side_by_side
from hdm_ppl.system.targets import AnticipatingTargets, RandomTargets, Segments

_SQUARE = ("latent", "latent")


def _blocks(rows: list[list[Param]]) -> Param:
    xp = array_module(rows)
    flat = iter(xp.broadcast_arrays(*(block for row in rows for block in row)))
    return xp.block([[next(flat) for _ in row] for row in rows])


def _by_entry(matrix: Param, bias: Param, cov: Param) -> Regression:
    """Merge the axes of states and components."""
    xp = array_module((matrix, bias, cov))
    leading = np.broadcast_shapes(matrix.shape[:2], bias.shape[:2], cov.shape[:2])
    return Regression(
        *(xp.broadcast_to(v, leading + v.shape[2:]).reshape(-1, *v.shape[2:]) for v in (matrix, bias, cov))
    )


class Gaussian(LinearPart):
    """The law of x[0]."""

    mean: Float[AnyArray, "*K n"]
    cov: Float[AnyArray, "*K n n"]

    axes = {"mean": ("latent",), "cov": _SQUARE}
    intercept = "mean"

    def check(self) -> None:
        check_cov(self.title("cov"), self.cov)

    def regression(self, num_states: int) -> Regression:
        cov = self.for_states("cov", num_states)
        return Regression(0 * cov, self.for_states("mean", num_states), cov)


class Dynamics(LinearPart):
    """`regression` takes the stack to the next frame's free entries."""

    def check(self) -> None:
        check_cov(self.title("cov"), vars(self)["cov"])

    @property
    def state_dim(self) -> int:
        return vars(self)["cov"].shape[-1]

    @property
    def lags(self) -> int:
        """How many earlier frames the stack holds."""
        raise NotImplementedError

    @property
    def random_targets(self) -> RandomTargets | None:
        return None

    @property
    def anticipates(self) -> bool:
        return False

    @property
    def components(self) -> int:
        return 1 if self.random_targets is None else self.random_targets.components

    @property
    def free_size(self) -> int:
        return self.state_dim * (1 + (self.random_targets is not None))

    @property
    def stack_size(self) -> int:
        return self.free_size + self.state_dim * self.lags

    def covariate_matrix(self, num_states: int) -> Float[AnyArray, "E free p"] | None:
        if vars(self)["input_matrix"] is None:
            return None
        matrix = np.eye(self.free_size, self.state_dim) @ self.for_states("input_matrix", num_states)
        return matrix.repeat(self.components, 0)

    def first_step(self, start: Gaussian, num_states: int) -> Regression:
        """The law of the free entries at the first frame, as a regression with a zero matrix."""
        _, mean, cov = (value[:, None] for value in start.regression(num_states))
        if (targets := self.random_targets) is not None:
            mean = _blocks([[mean[..., None]], [targets.by_component("mean", num_states)[..., None]]])[..., 0]
            cov = _blocks([[cov, 0 * cov], [0 * cov, targets.by_component("cov", num_states)]])
        return _by_entry(np.zeros((1, 1, self.free_size, self.stack_size)), mean, cov)

    def anticipation(self, segments: Segments, num_states: int) -> Float[Array, "T K n"]:
        """What anticipating targets add to each state's bias."""
        raise NotImplementedError


class LinearDynamics(Dynamics):
    """x[t] = matrix x[t-1] + bias + noise. The noise may be singular.

    Args:
        input_matrix: adds input_matrix inputs[t].
        lag_matrix: adds lag_matrix (x[t-2], x[t-3], ...), with those end to end.
    """

    matrix: Float[AnyArray, "*K n n"]
    bias: Float[AnyArray, "*K n"]
    cov: Float[AnyArray, "*K n n"]
    input_matrix: Float[AnyArray, "*K n p"] | None = None
    lag_matrix: Float[AnyArray, "*K n lags*n"] | None = None

    axes = {
        "matrix": _SQUARE,
        "bias": ("latent",),
        "cov": _SQUARE,
        "input_matrix": ("latent", "input"),
        "lag_matrix": ("latent", "earlier_latent"),
    }
    slopes = ("matrix", "lag_matrix", "input_matrix")

    def check(self) -> None:
        super().check()
        if self.lag_matrix is not None and self.lag_matrix.shape[-1] % self.state_dim:
            raise ValueError(
                f"{self.title('lag_matrix')} has {self.lag_matrix.shape[-1]} columns; it needs "
                f"{self.state_dim} for each lag"
            )

    @property
    def lags(self) -> int:
        return 0 if self.lag_matrix is None else self.lag_matrix.shape[-1] // self.state_dim

    def regression(self, num_states: int) -> Regression:
        matrices = (self.for_states(field, num_states) for field in self.slopes[: 1 + bool(self.lags)])
        return Regression(
            side_by_side(*matrices), self.for_states("bias", num_states), self.for_states("cov", num_states)
        )


class TargetDynamics(Dynamics):
    """x[t] = matrix x[t-1] + (I - matrix) target + noise: x approaches the target of its state.

    Args:
        targets: an array, `RandomTargets` or `AnticipatingTargets`.
        input_matrix: adds input_matrix inputs[t].
        order: applies the approach that many times over, (I - matrix L)^order x = (I - matrix)^order target
            + noise for the lag L. With a diagonal matrix, order 2 is critically damped (Lee 5.5).
    """

    matrix: Float[AnyArray, "*K n n"]
    targets: Float[AnyArray, "*K n"] | RandomTargets | AnticipatingTargets
    cov: Float[AnyArray, "*K n n"]
    input_matrix: Float[AnyArray, "*K n p"] | None = None
    order: int = 1

    axes = {"matrix": _SQUARE, "targets": ("latent",), "cov": _SQUARE, "input_matrix": ("latent", "input")}
    static = ("order",)

    def check(self) -> None:
        super().check()
        check_count(self.title("order"), self.order)
        vars(self)["order"] = int(self.order)
        if self.inner_parts() and not isinstance(self.targets, RandomTargets | AnticipatingTargets):
            raise TypeError(f"{self.title('targets')} must be an array, RandomTargets or AnticipatingTargets")

    @property
    def lags(self) -> int:
        return self.order - 1

    @property
    def random_targets(self) -> RandomTargets | None:
        return self.targets if isinstance(self.targets, RandomTargets) else None

    @property
    def anticipates(self) -> bool:
        return isinstance(self.targets, AnticipatingTargets)

    def closed_forms(self) -> dict[str, slice | int | None]:
        return {} if self.inner_parts() else {"cov": None}

    def _gain(self, num_states: int) -> Float[AnyArray, "K n n"]:
        leak = np.eye(self.state_dim) - self.for_states("matrix", num_states)
        return array_module(leak).linalg.matrix_power(leak, self.order)

    def regression(self, num_states: int) -> Regression:
        matrix, cov, gain = (
            self.for_states("matrix", num_states),
            self.for_states("cov", num_states),
            self._gain(num_states),
        )
        power = array_module(matrix).linalg.matrix_power
        terms = [
            -((-1) ** lag) * math.comb(self.order, lag) * power(matrix, lag)
            for lag in range(1, self.order + 1)
        ]
        if (targets := self.random_targets) is None:
            owner: Any = self.targets if self.anticipates else self
            mean = owner.for_states("mean" if self.anticipates else "targets", num_states)
            return Regression(side_by_side(*terms), (gain @ mean[..., None])[..., 0], cov)
        # Axes for the state and the component lead. The new target reaches x within its own frame.
        (first, *later), gain, zero = (
            (term[:, None] for term in terms),
            gain[:, None],
            np.zeros(cov.shape[1:]),
        )
        kept = targets.held()[:, None, None] * np.eye(self.state_dim)
        mean, spread = (
            targets.by_component("mean", num_states)[..., None],
            targets.by_component("cov", num_states),
        )
        passed = gain @ spread
        return _by_entry(
            _blocks([[first, gain @ kept, *later], [zero, kept, *[zero] * self.lags]]),
            _blocks([[gain @ mean], [mean]])[..., 0],
            _blocks([[cov[:, None] + passed @ gain.mT, passed], [passed.mT, spread]]),
        )

    def anticipation(self, segments: Segments, num_states: int) -> Float[Array, "T K n"]:
        targets: Any = self.targets
        return jnp.einsum("kij,tkj->tki", self._gain(num_states), targets.shifts(segments, num_states))
