"""A grammar of 25 operators on padded lists of integers, written in plain `jax.numpy`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals.grammar import Grammar, GrammarTask, Operator

CAPACITY = 8
_INDICES = np.arange(CAPACITY, dtype=np.int32)
_MAX_ITEM = np.iinfo(np.int32).max


class PaddedList(NamedTuple):
    items: Any  # 0 from `length` on
    length: Any


def _create_list(items: Array, length: Array) -> PaddedList:
    length = jnp.clip(length, 0, CAPACITY)
    return PaddedList(jnp.where(length > _INDICES, items, 0), length)


def _fill_padding(x: PaddedList, value: int) -> Array:
    return jnp.where(x.length > _INDICES, x.items, value)


def _filter_items(x: PaddedList, is_kept: Array) -> PaddedList:
    is_kept &= x.length > _INDICES
    return _create_list(x.items[jnp.argsort(~is_kept, stable=True)], is_kept.sum())


def _drop_items(count: Array, x: PaddedList) -> PaddedList:
    count = jnp.clip(count, 0, CAPACITY)
    return _create_list(jnp.roll(x.items, -count), x.length - count)


def _concatenate_lists(x: PaddedList, y: PaddedList) -> PaddedList:
    items = jnp.where(x.length > _INDICES, x.items, jnp.roll(y.items, x.length))
    return _create_list(items, x.length + y.length)


def _zip_lists(function: Any) -> Any:
    return lambda x, y: _create_list(function(x.items, y.items), jnp.minimum(x.length, y.length))


def _transform_items(function: Any) -> Any:
    return lambda x: _create_list(function(x), x.length)


def _is_nonempty(x: PaddedList) -> Array:
    return x.length > 0


def _is_index(index: Array, x: PaddedList) -> Array:
    return (index >= 0) & (index < x.length)


def create_list_grammar() -> Grammar:
    """Functions from a list `x` and an integer `n` to a list."""
    transforms = {
        "sort": _transform_items(lambda x: jnp.sort(_fill_padding(x, _MAX_ITEM))),
        "reverse": _transform_items(lambda x: x.items[x.length - 1 - _INDICES]),
        "cumsum": _transform_items(lambda x: jnp.cumsum(x.items)),
        "cummax": _transform_items(lambda x: lax.cummax(x.items)),
        "differences": lambda x: _create_list(jnp.diff(x.items, append=0), x.length - 1),
        "filter-even": lambda x: _filter_items(x, x.items % 2 == 0),
        "filter-odd": lambda x: _filter_items(x, x.items % 2 == 1),
    }
    selections = {
        "minimum": lambda x: _fill_padding(x, _MAX_ITEM).min(),
        "maximum": lambda x: _fill_padding(x, -_MAX_ITEM).max(),
        "last": lambda x: x.items[x.length - 1],
    }
    lists = [
        *(Operator(name, function)("L") for name, function in transforms.items()),
        Operator("filter-greater", lambda n, x: _filter_items(x, x.items > n))("I", "L"),
        Operator("take", lambda n, x: _create_list(x.items, jnp.minimum(n, x.length)))("I", "L"),
        Operator("drop", _drop_items)("I", "L"),
        Operator("map-add", lambda n, x: _create_list(x.items + n, x.length))("I", "L"),
        Operator("map-multiply", lambda n, x: _create_list(x.items * n, x.length))("I", "L"),
        Operator("concatenate", _concatenate_lists)("L", "L"),
        Operator("zip-add", _zip_lists(jnp.add), commutative=True)("L", "L"),
        Operator("zip-subtract", _zip_lists(jnp.subtract))("L", "L"),
        Operator("zip-max", _zip_lists(jnp.maximum), commutative=True)("L", "L"),
    ]
    integers = [
        Operator("length", lambda x: x.length)("L"),
        Operator("sum", lambda x: x.items.sum())("L"),
        *(Operator(name, f, is_defined=_is_nonempty)("L") for name, f in selections.items()),
        Operator("access", lambda n, x: x.items[n], is_defined=_is_index)("I", "L"),
        Operator("dot", lambda x, y: x.items @ y.items, commutative=True)("L", "L"),
        Operator("+", jnp.add, commutative=True)("I", "I"),
        Operator("-", jnp.subtract)("I", "I"),
    ]
    list_type = PaddedList(jax.ShapeDtypeStruct((CAPACITY,), np.int32), np.int32)
    return Grammar({"L": (list_type, ["x", *lists]), "I": (np.int32, ["n", 0, 1, *integers])})


def generate_inputs(seed: int, example_count: int) -> dict[str, Any]:
    generator = np.random.default_rng(seed)
    lengths = generator.integers(4, CAPACITY + 1, example_count)
    items = generator.integers(-20, 21, (example_count, CAPACITY)) * (lengths[:, None] > _INDICES)
    return {"x": PaddedList(items, lengths), "n": generator.integers(1, 4, example_count)}


def create_unsolvable_task(grammar: Grammar, seed: int, example_count: int = 8) -> GrammarTask:
    """The outputs are random, so that a search runs until a limit."""
    outputs = generate_inputs(seed + 1, example_count)["x"]
    return grammar.task(generate_inputs(seed, example_count), outputs)
