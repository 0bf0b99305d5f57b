"""Choices of method, by name or as objects with options."""

import dataclasses
from typing import ClassVar, Literal, get_args, get_origin

import numpy as np


@dataclasses.dataclass(frozen=True)
class Options:
    """A choice of method with its options. Numbers must be positive, unless their default is zero."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, title = getattr(self, field.name), f"{type(self).__name__}.{field.name}"
            if get_origin(field.type) is Literal and value not in get_args(field.type):
                raise ValueError(f"{title} is {value!r}; choose from {get_args(field.type)}")
            if field.type is int and not isinstance(value, int | np.integer):
                raise ValueError(f"{title} is {value!r}; it must be a whole number")
            if field.type in (int, float) and field.default != 0 and not value > 0:
                raise ValueError(f"{title} is {value!r}; it must be positive")


def resolve[Kind: Options](method: str | Kind, kinds: list[type[Kind]]) -> Kind:
    by_name = {kind.name: kind for kind in kinds}
    if not isinstance(method, str) and isinstance(method, tuple(kinds)):
        return method
    if not isinstance(method, str) or method not in by_name:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(by_name)}")
    return by_name[method]()
