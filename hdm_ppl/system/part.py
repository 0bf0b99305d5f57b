"""The base of every part: a frozen dataclass that is a pytree, with named axes."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from hdm_ppl.system.checks import Param, array_module, as_param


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

    def unchecked(self, **changes: Any) -> Self:
        """A copy with some fields replaced."""
        node = object.__new__(type(self))
        declared: Any = self
        vars(node).update(
            {field.name: getattr(self, field.name) for field in dataclasses.fields(declared)}, **changes
        )
        return node


class Part(Node):
    """`axes` names each parameter's axes. One more, leading, makes it belong to each state.

    A parameter whose default is None, or that `optional` names, may be left out. A field may
    hold another part.
    """

    axes: ClassVar[dict[str, tuple[str, ...]]] = {}
    optional: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in self.axes:
            value = getattr(self, field)
            left_out = value is None and (field in self.optional or getattr(type(self), field, 0) is None)
            if not left_out and not isinstance(value, Part):
                axes = self.own_axes(field)
                vars(self)[field] = as_param(self.title(field), value, axes, "state" not in axes)
        agreed_sizes(self)
        self.check()

    def check(self) -> None:
        """Raise ValueError if a value is not allowed."""

    def closed_forms(self) -> dict[str, Any]:
        """The fields that EM can solve for."""
        return {}

    def title(self, field: str) -> str:
        return f"{type(self).__name__}.{field}"

    def arrays(self) -> dict[str, Param]:
        values = ((field, getattr(self, field)) for field in self.axes)
        return {field: value for field, value in values if value is not None and not isinstance(value, Part)}

    def inner_parts(self) -> dict[str, "Part"]:
        return {field: value for field, value in vars(self).items() if isinstance(value, Part)}

    def checked(self) -> Self:
        """The same part through the checks that tracing skips."""
        inner: Any = {field: part.checked() for field, part in self.inner_parts().items()}
        return dataclasses.replace(self, **inner)

    def own_axes(self, field: str) -> tuple[str, ...]:
        """Of one state's value."""
        return self.axes[field]

    def is_shared(self, field: str) -> bool:
        return self.arrays()[field].ndim == len(self.own_axes(field))

    def axes_of(self, field: str) -> tuple[str, ...]:
        return self.own_axes(field) if self.is_shared(field) else ("state", *self.own_axes(field))

    @property
    def is_switching(self) -> bool:
        own = any(value.ndim > len(self.own_axes(field)) for field, value in self.arrays().items())
        return own or any(part.is_switching for part in self.inner_parts().values())

    def for_states(self, field: str, num_states: int) -> Param:
        value = getattr(self, field)
        return array_module(value).broadcast_to(
            value, (num_states, *value.shape) if self.is_shared(field) else value.shape
        )

    def of_state(self, state: Int[Array, ""]) -> Self:
        """The part with every parameter as that one state has it."""
        own = {
            field: jnp.asarray(value)[state]
            for field, value in self.arrays().items()
            if not self.is_shared(field)
        }
        return self.unchecked(
            **own, **{field: part.of_state(state) for field, part in self.inner_parts().items()}
        )

    def sizes(self) -> Iterator[tuple[str, int, "Part", str]]:
        for field, value in self.arrays().items():
            axes = self.own_axes(field)
            for axis, size in zip(("state",) * (value.ndim - len(axes)) + axes, value.shape, strict=True):
                yield axis, size, self, field
        for part in self.inner_parts().values():
            yield from part.sizes()

    def size_of(self, axis: str) -> int | None:
        return next((size for name, size, _, _ in self.sizes() if name == axis), None)


def agreed_sizes(*parts: Part, only: str | None = None) -> dict[str, int]:
    def describe(part: Part, field: str) -> str:
        return f"{part.title(field)} of shape {part.arrays()[field].shape}"

    first: dict[str, tuple[int, Part, str]] = {}
    for part in parts:
        for axis, size, owner, field in part.sizes():
            expected, first_owner, first_field = first.setdefault(axis, (size, owner, field))
            if size != expected and only in (None, axis):
                raise ValueError(
                    f"{describe(owner, field)} has a {axis} axis of size {size}, but "
                    f"{describe(first_owner, first_field)} has one of size {expected}"
                )
    return {axis: size for axis, (size, _, _) in first.items()}
