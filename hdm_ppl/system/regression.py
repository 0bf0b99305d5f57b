"""Linear Gaussian regressions, the form in which parts reach the kernels and the M step."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from hdm_ppl.kernels.gaussian import Step
from hdm_ppl.system.checks import AnyArray, Param, array_module
from hdm_ppl.system.part import Part


class Regression(NamedTuple):
    """output = matrix input + bias + noise, for each entry: a state, or a state and a component."""

    matrix: Float[AnyArray, "E output input"]
    bias: Float[AnyArray, "E output"]
    cov: Float[AnyArray, "E output output"]

    def as_step(self) -> Step:
        return Step.of(*(jnp.moveaxis(value, 0, -1) for value in self))


def side_by_side(*blocks: Param) -> Param:
    return blocks[0] if len(blocks) == 1 else array_module(blocks).concatenate(blocks, -1)


class LinearPart(Part):
    """A part with Gaussian noise `cov` about a linear function of x and of known covariates.

    Attributes:
        slopes: the fields that multiply x, and then the covariates.
        intercept: the field that multiplies one.
    """

    slopes: ClassVar[tuple[str, ...]] = ()
    intercept: ClassVar[str] = "bias"

    @property
    def components(self) -> int:
        """The entries that each state has."""
        return 1

    def regression(self, num_states: int) -> Regression:
        """On x."""
        raise NotImplementedError

    def covariate_matrix(self, num_states: int) -> Float[AnyArray, "E output covariates"] | None:
        return None

    def full_regression(self, num_states: int) -> Regression:
        """On x and the covariates."""
        regression, extra = self.regression(num_states), self.covariate_matrix(num_states)
        return (
            regression
            if extra is None
            else regression._replace(matrix=side_by_side(regression.matrix, extra))
        )

    def closed_forms(self) -> dict[str, slice | int | None]:
        """The fields that EM can solve for, each with its columns in (bias, matrix) of `full_regression`."""
        arrays = self.arrays()
        fields = [field for field in self.slopes if field in arrays]
        ends = 1 + np.cumsum([arrays[field].shape[-1] for field in fields], dtype=int)
        columns = {f: slice(end - arrays[f].shape[-1], end) for f, end in zip(fields, ends, strict=True)}
        return {self.intercept: 0, **columns, "cov": None}
