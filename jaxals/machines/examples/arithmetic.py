"""The operators of the `examples` machine, on int32."""

import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals.machines.examples.language import WORD_BITS
from jaxals.operators import BIT_VECTOR_OPERATORS, CORE_OPERATORS


def _get_function(name: str) -> Callable[[Array, Array], Array]:
    return {**CORE_OPERATORS, **BIT_VECTOR_OPERATORS}[name].function


def _mask_shift_count(name: str) -> Callable[[Array, Array], Array]:
    return lambda value, count: _get_function(name)(value, count & WORD_BITS - 1)


_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "+": _get_function("bvadd"),
    "-": _get_function("bvsub"),
    "*": _get_function("bvmul"),
    "&": _get_function("bvand"),
    "|": _get_function("bvor"),
    "^": _get_function("bvxor"),
    "min": jnp.minimum,
    "max": jnp.maximum,
    "<": _get_function("bvslt"),
    "<=": _get_function("bvsle"),
    "==": _get_function("="),
    "!=": _get_function("distinct"),
    "<u": _get_function("bvult"),
    "<=u": _get_function("bvule"),
    "<<": _mask_shift_count("bvshl"),
    ">>": _mask_shift_count("bvashr"),
    ">>>": _mask_shift_count("bvlshr"),
    "set": lambda _, right: right,
    "repeat": lambda _, start: start,
}
OPERATOR_NAMES = [*_OPERATIONS, "//", "%"]


def apply_operator(operator: Array, left: Array, right: Array) -> Array:
    """Compute one instruction's value.

    Args:
        operator: An index into `OPERATOR_NAMES`.
        left: The left operand.
        right: The right operand.
    """
    value = left
    for index, operation in enumerate(_OPERATIONS.values()):
        value = jnp.where(operator == index, operation(left, right).astype(jnp.int32), value)
    # Every result passes through the division, most with a divisor of 1. XLA never repeats a
    # division, so it computes all of the above once instead of once per word of the state.
    divides, modulo = operator >= OPERATOR_NAMES.index("//"), operator == OPERATOR_NAMES.index("%")
    quotient = lax.div(value, jnp.where(divides & (right != 0), right, 1))
    rest = left - quotient * right
    rounds_down = (rest != 0) & (rest ^ right < 0)
    floor = jnp.where(right == 0, 0, quotient - rounds_down.astype(jnp.int32))
    return jnp.where(divides, jnp.where(modulo, left - floor * right, floor), quotient)


def apply_operators(operator: Array, left: Array, right: Array) -> Array:
    """`apply_operator` for a CPU's vector instructions, which cannot divide integers.

    Args:
        operator: A vector of indices into `OPERATOR_NAMES`.
        left: The left operands.
        right: The right operands.
    """
    # A double holds the quotient closely enough to round it. Only -2^31 // -1 is out of range.
    with jax.enable_x64(True):
        floor = lax.floor(left.astype(np.float64) / right.astype(np.float64)).astype(np.int32)
    floor = jnp.where(right == 0, 0, jnp.where(right == -1, -left, floor))
    values = [operation(left, right).astype(np.int32) for operation in _OPERATIONS.values()]
    return select_choice(operator, [*values, floor, left - floor * right])


def select_choice(index: Array, choices: Sequence[ArrayLike]) -> Array:
    """`choices[index]`, as a tree of selections on the bits of `index`, which needs no gather.

    Args:
        index: One or more int32 values.
        choices: Arrays that broadcast with it.
    """
    for bit in range((len(choices) - 1).bit_length()):
        is_set = index << 31 - bit < 0
        pairs = itertools.batched(choices, 2)
        choices = [jnp.where(is_set, pair[1], pair[0]) if pair[1:] else pair[0] for pair in pairs]
    return jnp.asarray(choices[0])
