"""The base of every part: a frozen dataclass that is a pytree, with named axes."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, dataclass_transform

import jax
from jaxtyping import Array

from hdm_ppl.system.checks import array_module, as_param


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Node:
    """Fields are pytree children, but for those in `static`. JAX rebuilds a node without its checks."""

    static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        declared: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
        children = [field.name for field in dataclasses.fields(declared) if field.name not in cls.static]

        def flatten(node: Node) -> tuple[list, tuple]:
            return [getattr(node, name) for name in children], tuple(
                getattr(node, name) for name in cls.static
            )

        def unflatten(static: tuple, values: Any) -> Node:
            node = object.__new__(cls)
            vars(node).update(zip((*children, *cls.static), (*values, *static), strict=True))
            return node

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


class Part(Node):
    """`axes` names each parameter's axes. One more, leading, makes it belong to each state."""

    axes: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __post_init__(self) -> None:
        for field, axes in self.axes.items():
            vars(self)[field] = as_param(self.title(field), getattr(self, field), axes, "state" not in axes)
        agreed_sizes(self)
        self.check()

    def check(self) -> None:
        """Raise ValueError if a value is not allowed."""

    def title(self, field: str) -> str:
        return f"{type(self).__name__}.{field}"

    def is_shared(self, field: str) -> bool:
        return getattr(self, field).ndim == len(self.axes[field])

    def axes_of(self, field: str) -> tuple[str, ...]:
        return self.axes[field] if self.is_shared(field) else ("state", *self.axes[field])

    def for_states(self, field: str, num_states: int) -> Array:
        value = getattr(self, field)
        return array_module(value).broadcast_to(
            value, (num_states, *value.shape) if self.is_shared(field) else value.shape
        )

    def sizes(self) -> Iterator[tuple[str, int, str]]:
        for field in self.axes:
            shape = getattr(self, field).shape
            for axis, size in zip(self.axes_of(field), shape, strict=True):
                yield axis, size, f"{self.title(field)} of shape {shape}"


def agreed_sizes(*parts: Part) -> dict[str, int]:
    first: dict[str, tuple[int, str]] = {}
    for part in parts:
        for axis, size, source in part.sizes():
            expected, first_source = first.setdefault(axis, (size, source))
            if size != expected:
                raise ValueError(
                    f"{source} has a {axis} axis of size {size}, but {first_source} has one of size "
                    f"{expected}"
                )
    return {axis: size for axis, (size, _) in first.items()}
