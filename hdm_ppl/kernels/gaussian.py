"""One-frame Gaussian algebra. Covariances may be singular; no prior covariance is inverted."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from hdm_ppl.kernels.small import (
    Matrix,
    Scalar,
    Vector,
    diagonal,
    dot,
    factor,
    identity_like,
    inner,
    invert,
    log_product,
    matmul,
    matvec,
    outer,
    sandwich,
    symmetrize,
    transpose,
    vecmat,
)

LOG_2PI = math.log(2 * math.pi)


class Moments(NamedTuple):
    mean: Vector
    cov: Matrix


class Narrowing(NamedTuple):
    """What a precision in x = mean + root w does to standard normal w, whatever the data."""

    cov: Matrix
    pivots: Vector  # of the inverse of `cov`
    variance_lost: Vector  # one less the diagonal of `cov`, accurate however small


def narrow(root: Matrix, precision: Matrix) -> Narrowing:
    whitened = sandwich(transpose(root), precision)
    cov, pivots = invert(whitened + identity_like(whitened))
    return Narrowing(cov, pivots, (cov * whitened).sum(0))


class Elimination(NamedTuple):
    """The part of integrating x' out of a step times a potential that does not depend on the data."""

    narrowing: Narrowing
    matrix: Matrix  # of x' given x
    cov: Matrix  # of x' given x
    precision: Matrix  # left in x


class Step(NamedTuple):
    """x' = matrix x + bias + root w, with standard normal w."""

    matrix: Matrix
    bias: Vector
    root: Matrix
    whitener: Matrix  # recovers w

    @staticmethod
    def of(matrix: Matrix, bias: Vector, cov: Matrix) -> "Step":
        return Step(matrix, bias, *factor(cov))

    def driven(self, drive: Vector | None) -> "Step":
        return self if drive is None else self._replace(bias=self.bias + drive)

    def noise(self, before: Vector, after: Vector) -> Vector:
        return matvec(self.whitener, after - self.expect(before))

    def log_peak(self) -> Scalar:
        """The log density of a step without noise, over the directions that the noise has."""
        scales = diagonal(self.root)
        return -jnp.where(scales > 0, jnp.log(jnp.where(scales > 0, scales, 1)) + 0.5 * LOG_2PI, 0).sum(0)

    def can_reach(self, before: Vector, after: Vector) -> Bool[Array, "*batch"]:
        """False if singular noise cannot produce this step, to within rounding."""
        reached = self.expect(before) + matvec(self.root, self.noise(before, after))
        size = jnp.abs(after) + matvec(jnp.abs(self.matrix), jnp.abs(before))
        close = jnp.abs(after - reached) <= jnp.finfo(after.dtype).eps ** 0.5 * size
        return (close | (diagonal(self.root) > 0)).all(0)

    def log_density(self, before: Vector, after: Vector) -> Scalar:
        noise = self.noise(before, after)
        return self.log_peak() - 0.5 * dot(noise, noise)

    def expect(self, x: Vector) -> Vector:
        return matvec(self.matrix, x) + self.bias

    def predict(self, moments: Moments) -> Moments:
        noise = matmul(self.root, transpose(self.root))
        return Moments(self.expect(moments.mean), sandwich(self.matrix, moments.cov) + noise)

    def eliminate(self, precision: Matrix) -> Elimination:
        narrowing = narrow(self.root, precision)
        cov = sandwich(self.root, narrowing.cov)
        weighted = matmul(precision, self.matrix)
        matrix = self.matrix - matmul(cov, weighted)
        return Elimination(narrowing, matrix, cov, symmetrize(matmul(transpose(weighted), matrix)))

    def solve(self, elimination: Elimination, gradient: Vector, precision: Matrix) -> tuple[Vector, Vector]:
        """The rest of `eliminate`: the bias of x' given x, and the gradient left in x, all at zero."""
        pull = gradient - matvec(precision, self.bias)
        return self.bias + matvec(elimination.cov, pull), vecmat(pull, elimination.matrix)

    def quadratic(self) -> "Quadratic":
        after = matmul(transpose(self.whitener), self.whitener)
        cross = matmul(after, self.matrix)
        before = matmul(transpose(self.matrix), cross)
        return Quadratic(after, cross, before, matvec(after, self.bias), vecmat(self.bias, cross))


class Quadratic(NamedTuple):
    """A step x' = A x + a with noise precision B, as the coefficients of its log density.

    Unlike steps, these can be averaged over states.
    """

    after: Matrix  # B
    cross: Matrix  # B A
    before: Matrix  # A' B A
    after_bias: Vector  # B a
    before_bias: Vector  # A' B a

    def driven(self, drive: Vector | None) -> "Quadratic":
        if drive is None:
            return self
        return self._replace(
            after_bias=self.after_bias + matvec(self.after, drive),
            before_bias=self.before_bias + vecmat(drive, self.cross),
        )

    def eliminate(self, precision: Matrix) -> Elimination:
        cov, pivots = invert(self.after + precision)
        matrix = matmul(cov, self.cross)
        left = symmetrize(self.before - matmul(transpose(self.cross), matrix))
        return Elimination(Narrowing(cov, pivots, 1 - diagonal(cov)), matrix, cov, left)

    def solve(self, elimination: Elimination, gradient: Vector, precision: Matrix) -> tuple[Vector, Vector]:
        bias = matvec(elimination.cov, gradient + self.after_bias)
        return bias, vecmat(bias, self.cross) - self.before_bias


class Conditional(NamedTuple):
    """x' = matrix x + bias + noise of covariance `cov`."""

    matrix: Matrix
    bias: Vector
    cov: Matrix

    def push(self, moments: Moments) -> tuple[Moments, Matrix]:
        """The moments of x', and its covariance with x."""
        cross = matmul(self.matrix, moments.cov)
        cov = matmul(cross, transpose(self.matrix)) + self.cov
        return Moments(matvec(self.matrix, moments.mean) + self.bias, cov), cross


class Potential(NamedTuple):
    """A log factor in x, as its quadratic expansion about `center`.

    Expanding near the data keeps the digits that an expansion about zero would cancel.
    """

    center: Vector
    value: Scalar
    gradient: Vector
    precision: Matrix

    @staticmethod
    def flat(values: Scalar, size: int) -> "Potential":
        """By frame, potentials that say nothing about x."""
        zeros = jnp.zeros((len(values), size, *values.shape[1:]), values.dtype)
        return Potential(zeros, values, zeros, zeros[:, :, None] * zeros[:, None])

    def about(self, x: Vector) -> "Potential":
        shift = x - self.center
        gradient = self.gradient - matvec(self.precision, shift)
        value = self.value + 0.5 * dot(self.gradient + gradient, shift)
        return Potential(x, value, gradient, self.precision)

    def expected(self, moments: Moments) -> Scalar:
        return self.about(moments.mean).value - 0.5 * inner(self.precision, moments.cov)

    def gradient_at_zero(self) -> Vector:
        return self.gradient + matvec(self.precision, self.center)

    def plus(self, other: "Potential") -> "Potential":
        other = other.about(self.center)
        return Potential(
            self.center,
            self.value + other.value,
            self.gradient + other.gradient,
            self.precision + other.precision,
        )


class Whitened(NamedTuple):
    """The posterior mean of w in x = mean + root w, and the potential's expansion there."""

    noise: Vector
    peak: Potential
    narrowing: Narrowing

    @property
    def log_mass(self) -> Scalar:
        """The log of the potential's expectation under the prior."""
        penalty = dot(self.noise, self.noise) + log_product(self.narrowing.pivots)
        return self.peak.value - 0.5 * penalty

    def moments(self, root: Matrix) -> Moments:
        return Moments(self.peak.center, sandwich(root, self.narrowing.cov))


def absorb(mean: Vector, root: Matrix, potential: Potential, narrowing: Narrowing | None = None) -> Whitened:
    """Multiply N(mean, root root') by a potential."""
    narrowing = narrowing or narrow(root, potential.precision)
    noise = matvec(narrowing.cov, vecmat(potential.about(mean).gradient, root))
    return Whitened(noise, potential.about(mean + matvec(root, noise)), narrowing)


def pull_back(
    step: Step, potential: Potential, center: Vector, elimination: Elimination
) -> tuple[Potential, Conditional]:
    """Integrate x' out of a step times a potential in x', given `step.eliminate(potential.precision)`.

    Returns the potential left in x, about `center`, and the law of x' given x.
    """
    narrowing, matrix, cov, precision = elimination
    whitened = absorb(step.expect(center), step.root, potential, narrowing)
    gradient = vecmat(whitened.peak.gradient, step.matrix)
    conditional = Conditional(matrix, whitened.peak.center - matvec(matrix, center), cov)
    return Potential(center, whitened.log_mass, gradient, precision), conditional


def collapse(weights: Scalar, parts: Moments, axis: int = -1) -> Moments:
    """The moments of a mixture whose weights sum to one along `axis`, counted from the end."""
    mean = (weights * parts.mean).sum(axis)
    spread = parts.mean - jnp.expand_dims(mean, axis)
    return Moments(mean, (weights * (parts.cov + outer(spread, spread))).sum(axis))
