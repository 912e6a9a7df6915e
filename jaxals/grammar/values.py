"""The types of nonterminals, and the conversion of a caller's values to them."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxals.errors import InputError


@dataclass(frozen=True)
class ValueType:
    """A pytree of shapes and dtypes."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @classmethod
    def create(cls, declared: Any, subject: str) -> "ValueType":
        leaves, structure = jax.tree.flatten(declared)
        try:
            types = tuple(map(_convert_leaf_type, leaves))
        except TypeError:
            types = ()
        if not types or any(each.dtype.kind not in "biuf" or not each.size for each in types):
            raise InputError(
                f"the type of {subject} must be a dtype, a jax.ShapeDtypeStruct or a pytree of "
                f"those, not {declared!r:.80}"
            )
        return cls(structure, types)

    @property
    def element_count(self) -> int:
        return sum(leaf.size for leaf in self.leaves)

    @property
    def byte_count(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in self.leaves)

    @property
    def has_floats(self) -> bool:
        return any(leaf.dtype.kind == "f" for leaf in self.leaves)

    def create_zeros(self, batch_shape: tuple[int, ...]) -> Any:
        zeros = [lax.full((*batch_shape, *leaf.shape), 0, leaf.dtype) for leaf in self.leaves]
        return jax.tree.unflatten(self.structure, zeros)

    def convert_examples(self, values: Any, subject: str) -> Any:
        """Values of this type, with the examples on their first axis. None may change."""
        arrays = []
        for leaf, part in zip(self.leaves, self.list_parts(values, subject), strict=True):
            arrays.append(array := _convert_exactly(part, leaf.dtype, subject))
            if not array.ndim or array.shape[1:] != leaf.shape or not len(array):
                expected = ", ".join(["examples", *map(str, leaf.shape)])
                raise InputError(f"{subject} has shape {list(array.shape)}, not [{expected}]")
        if len({len(array) for array in arrays}) > 1:
            raise InputError(f"the parts of {subject} have different numbers of examples")
        return jax.tree.unflatten(self.structure, arrays)

    def cast_result(self, value: Any) -> Any:
        """In a trace: an operator's result as a value of this type."""
        arrays = []
        for leaf, part in zip(self.leaves, self.list_parts(value, "its result"), strict=True):
            array = jnp.asarray(part)
            if array.shape != leaf.shape or (array.dtype.kind == "f" and leaf.dtype.kind != "f"):
                raise InputError(
                    f"it returns {array.dtype}{list(array.shape)}, but the nonterminal has "
                    f"{leaf.dtype}{list(leaf.shape)}"
                )
            arrays.append(lax.convert_element_type(array, leaf.dtype))
        return jax.tree.unflatten(self.structure, arrays)

    def list_parts(self, value: Any, subject: str) -> list[Any]:
        try:
            return self.structure.flatten_up_to(value)
        except (TypeError, ValueError):
            raise InputError(f"{subject} must have the structure {self.structure}") from None


def _convert_leaf_type(leaf: Any) -> jax.ShapeDtypeStruct:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
    dtype = np.int32 if leaf is int else np.float32 if leaf is float else leaf
    return jax.ShapeDtypeStruct((), np.dtype(dtype))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _convert_exactly(values: Any, dtype: np.dtype, subject: str) -> Any:
    """Floats are rounded to a float dtype. No other value may change."""
    if isinstance(values, jax.Array | np.ndarray) and values.dtype == dtype:
        return values
    if isinstance(values, jax.core.Tracer) or (
        isinstance(values, list | tuple) and is_traced(values)
    ):
        array = jnp.asarray(values)
        if not np.can_cast(array.dtype, dtype, "same_kind" if dtype.kind == "f" else "safe"):
            raise InputError(f"{subject} is a traced array of {array.dtype}: cast it to {dtype}")
        return array.astype(dtype)
    # NumPy turns a list with integers on both sides of 2^63 into floats.
    given = np.array(values, object if isinstance(values, list | tuple) else None)
    try:
        with np.errstate(all="ignore"):
            converted = given.astype(dtype, order="C")
            if dtype.kind == "f" and given.dtype.kind in "biufO":
                changed = np.isinf(converted) & (abs(given) < math.inf)
            else:
                changed = converted.astype(object) != given.astype(object)
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{subject} does not fit in an array of {dtype}: {error}") from None
    if changed.any():
        raise InputError(f"{subject} holds {given[changed].tolist()[0]!r:.40}, which is no {dtype}")
    return converted
