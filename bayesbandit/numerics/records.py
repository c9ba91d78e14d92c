"""Immutable dataclasses that are JAX pytrees."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ClassVar, Generic, Self, TypeVar, dataclass_transform, overload

import jax

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Mark a field of a `Record` as structure: it must be hashable, and a new value recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


class cached(Generic[T]):
    """`functools.cached_property` without the lock that it shares among threads in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> T | Self:
        if instance is None:
            return self
        value = instance.__dict__[self.name] = self.compute(instance)
        return value


@dataclass_transform(field_specifiers=(static, dataclasses.field), eq_default=False)
class Record:
    """Every subclass is a dataclass and a pytree. Fields are data unless they are marked `static`.

    Change one only through `replace`, which drops what is `cached`.
    """

    # These are kept on the class because cloudpickle rebuilds one empty, and then fills it in.
    _static_fields: ClassVar[tuple[str, ...]]
    _data_fields: ClassVar[tuple[str, ...]]
    _cached_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(cls, eq=False))  # type: ignore[arg-type]
        cls._static_fields = tuple(field.name for field in fields if field.metadata.get("static"))
        cls._data_fields = tuple(
            field.name for field in fields if field.name not in cls._static_fields
        )
        cls._cached_names = tuple(
            k for base in cls.__mro__ for k, v in vars(base).items() if type(v) is cached
        )

        def flatten(record: Record) -> tuple[list[object], Hashable]:
            (fixed, data), held = record._split_attributes(), vars(record)
            return [held[name] for name in data], (tuple((k, held[k]) for k in fixed), data)

        def flatten_with_keys(record: Record) -> tuple[list[tuple[object, object]], Hashable]:
            children, structure = flatten(record)
            keys = map(jax.tree_util.GetAttrKey, record._split_attributes()[1])
            return list(zip(keys, children, strict=True)), structure

        def unflatten(structure: Any, children: Iterable[object]) -> Record:
            # JAX rebuilds trees around tracers, which must not meet a constructor's checks.
            record = object.__new__(cls)
            vars(record).update(structure[0])
            vars(record).update(zip(structure[1], children, strict=True))
            return record

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def _split_attributes(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the attributes that are structure, and those that are data."""
        return self._static_fields, self._data_fields

    def __getstate__(self) -> dict[str, object]:
        return vars(self.replace())

    def replace(self, **changes: object) -> Self:
        """Return a copy with some fields changed."""
        record = object.__new__(type(self))
        record.__dict__ = held = self.__dict__ | changes
        for name in self._cached_names:
            held.pop(name, None)
        return record


class Configurable(Record):
    """A record that users subclass: every attribute counts, and text and functions are static."""

    def _split_attributes(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        held = vars(self)
        fixed = {
            k
            for k, v in held.items()
            if k in self._static_fields or isinstance(v, str) or callable(v)
        }
        return tuple(sorted(fixed)), tuple(sorted(held.keys() - fixed))
