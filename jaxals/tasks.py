"""Tasks as trees of arrays that JAX can hold without changing a value."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxals import xla
from jaxals.errors import InputError
from jaxals.machine import Task

_PYTHON_TYPES: dict[type, Any] = {bool: np.bool_, int: np.int32, float: np.float32}


def convert_task(task: Task) -> Task:
    """The task with every leaf as an array of the type that JAX would give it."""
    return jax.tree.map(convert_array, task)


def convert_tasks(tasks: Sequence[Task], name: str = "tasks") -> list[Task]:
    """`convert_task` for each of a non-empty list of tasks."""
    require_tasks(tasks, name)
    return [convert_task(task) for task in tasks]


def require_tasks(tasks: object, name: str = "tasks") -> None:
    if not isinstance(tasks, Sequence) or hasattr(tasks, "_fields") or not tasks:
        raise InputError(f"{name} must be a list of at least one task")


def convert_array(leaf: Any, subject: str = "the task") -> Any:
    """An array or a number with the type that JAX would give it, if that keeps its values."""
    if isinstance(leaf, jax.Array):
        # An array that was made while x64 was on would be narrowed like any other.
        is_wide = getattr(leaf.dtype, "kind", "") in ("i", "u", "f") and leaf.dtype.itemsize > 4
        if not is_wide or xla.is_x64_enabled() or isinstance(leaf, jax.core.Tracer):
            return leaf
        leaf = np.asarray(leaf)
    dtype = _choose_dtype(leaf, subject)
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype == dtype:
        return leaf
    values = np.asarray(leaf)
    if values.dtype == object:
        raise InputError(f"{subject} holds an integer that does not fit in 64 bits")
    with np.errstate(over="ignore", under="ignore"):
        narrowed = values.astype(dtype)
    # A fraction is rounded, as everywhere in JAX, but not to 0. An integer must keep its value.
    changed = narrowed != values
    if values.dtype.kind in "fc":
        is_whole = (values == np.round(values)) & (abs(values) <= 2**53)
        changed &= is_whole | np.isinf(narrowed) | (narrowed == 0)
    if changed.any():
        raise InputError(
            f"{subject} holds {values[changed].flat[0]}, which does not fit in {narrowed.dtype}: "
            "use a 64-bit array and turn on jax_enable_x64"
        )
    return narrowed


def _choose_dtype(leaf: Any, subject: str) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        if leaf.dtype.kind not in "biufc" and not jax.dtypes.issubdtype(leaf.dtype, np.number):
            raise InputError(f"{subject} must hold numbers, not an array of {leaf.dtype}")
        dtype = leaf.dtype if leaf.dtype.isnative else leaf.dtype.newbyteorder()
        return dtype if dtype.itemsize <= 4 else jax.dtypes.canonicalize_dtype(dtype)
    for kind, dtype in _PYTHON_TYPES.items():
        if isinstance(leaf, kind):
            return dtype
    raise InputError(
        f"{subject} must hold only arrays and numbers, not this {type(leaf).__name__}"
        + "; pass its .task()" * hasattr(leaf, "task")
    )
