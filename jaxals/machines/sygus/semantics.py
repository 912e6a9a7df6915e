"""Terms as JAX functions.

An `Int` is an int64. One that overflowed or was divided by 0 has the value `_UNDEFINED`, which
arithmetic passes on and `ite` may discard. Any other use of it makes the program undefined.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxals.errors import InputError
from jaxals.grammar import Operator, Partial
from jaxals.machines.sygus.sorts import BOOL, INT, MAX_INTEGER, Literal, Sort
from jaxals.machines.sygus.terms import Call, Term, Variable, iterate_subterms
from jaxals.operators import CORE_OPERATORS, INTEGER_OPERATORS, create_bit_vector_operators

_UNDEFINED = np.int64(-MAX_INTEGER - 1)

_Values = Mapping[Any, Any]


def get_dtype(sort: Sort) -> np.dtype:
    """Choose the dtype of a sort's values.

    Args:
        sort: Any sort.
    """
    return np.dtype(
        {BOOL: "bool", INT: "int64"}.get(sort, "uint32" if sort.width <= 32 else "uint64")
    )


def compute_constant(term: Term) -> Any:
    """Evaluate a term on the host.

    Args:
        term: A term without variables.
    """
    if isinstance(term, Literal):
        return get_dtype(term.sort).type(term.value)
    with jax.enable_x64(True):
        value, is_defined = _evaluate({}, term)
    if not is_defined:
        raise InputError("a define-fun without parameters overflows 64 bits or divides by 0")
    return np.asarray(value)[()]


@lru_cache(maxsize=1024)
def create_operator(name: str, term: Term, arity: int) -> Operator:
    """Build the operator of a production. Equal arguments give the same object.

    Args:
        name: The text of its function.
        term: Its meaning.
        arity: The number of arguments, each of which is the `Variable` with that index as its key.
    """

    def evaluate(*arguments: Array) -> tuple[Array, Any]:
        return _evaluate(dict(enumerate(arguments)), term)

    subterms = [*iterate_subterms(term)]
    is_partial = term.sort != INT and any(each.sort == INT for each in subterms)
    keys = [each.key for each in subterms if isinstance(each, Variable)]
    built_in = _find_built_in(term) if isinstance(term, Call) and term.size == 3 else None
    return Operator(
        name,
        lambda *arguments: evaluate(*arguments)[0],
        commutative=bool(built_in and built_in.commutative and {*keys} == {0, 1} and arity == 2),
        inverses=tuple(_create_inverse(term, index, keys) for index in range(arity)),
        is_defined=(lambda *arguments: evaluate(*arguments)[1]) if is_partial else None,
    )


def _find_built_in(call: Call) -> Operator | None:
    """None for the functions that change a width or take indices."""
    if call.name in CORE_OPERATORS:
        return CORE_OPERATORS[call.name]
    if width := call.arguments[0].sort.width:
        return create_bit_vector_operators(width).get(call.name)
    return INTEGER_OPERATORS["neg" if (call.name, len(call.arguments)) == ("-", 1) else call.name]


def _evaluate(values: _Values, term: Term) -> tuple[Any, Any]:
    """The value, and whether it is defined."""
    if not isinstance(term, Call):
        is_literal = isinstance(term, Literal)
        value = jnp.asarray(compute_constant(term) if is_literal else values[term.key])  # type: ignore
        return value, value != _UNDEFINED if term.sort == INT else True
    arguments, flags = zip(*map(partial(_evaluate, values), term.arguments), strict=True)
    operator = _find_built_in(term)
    value = operator.function(*arguments) if operator else _rearrange_bits(term, *arguments)
    if term.name == "ite" and any(flag is not True for flag in flags):
        flags = flags[0], jnp.where(arguments[0], *flags[1:])
    is_defined = reduce(lambda left, right: left & right, flags)
    if term.sort != INT:
        return value, is_defined
    if operator and operator.is_defined:
        is_defined &= operator.is_defined(*arguments)
    is_defined &= _is_in_range(term.name, arguments, value)
    return jnp.where(is_defined, value, _UNDEFINED), is_defined


def _is_in_range(name: str, arguments: Sequence[Array], value: Array) -> Any:
    """Whether an `Int` function did not wrap. The range is symmetric, so `-` and `abs` never do."""
    match name, arguments:
        case "+", (left, right):
            has_wrapped = (left ^ value) & (right ^ value) < 0
        case "-", (left, right):
            has_wrapped = (left ^ right) & (left ^ value) < 0
        case "*", (left, right):
            # Wrapping changes a product by at least 2^64, far more than float32's rounding does.
            estimate = left.astype(jnp.float32) * right.astype(jnp.float32)
            has_wrapped = abs(estimate - value.astype(jnp.float32)) > 2.0**62
        case _:
            return True
    return ~has_wrapped & (value != _UNDEFINED)


def _rearrange_bits(call: Call, *arguments: Array) -> Array:
    width, dtype = call.arguments[0].sort.width, get_dtype(call.sort)
    wide = np.promote_types(dtype, arguments[0].dtype).type
    value, result_mask = arguments[0].astype(wide), wide(2**call.sort.width - 1)
    match call.name, call.indices:
        case "bvcomp", _:
            value = arguments[0] == arguments[1]
        case "concat", _:
            value = value << call.arguments[1].sort.width | arguments[1].astype(wide)
        case "extract", (_, low):
            value >>= low
        case "sign_extend", _:
            sign_bit = wide(2 ** (width - 1))
            value = (value ^ sign_bit) - sign_bit
        case "repeat", (count,):
            value *= wide(sum(1 << index * width for index in range(count)))
        case "rotate_left" | "rotate_right", (count,):
            count = (count if call.name == "rotate_left" else -count) % width
            value = value << count | value >> width - count
    return (value.astype(wide) & result_mask).astype(dtype)


def _create_inverse(term: Term, key: int, keys: Sequence[str | int]) -> Any:
    """The inverses on the path from the root to an argument, composed; None if one is missing."""
    if keys.count(key) != 1:
        return None
    path: list[tuple[Any, tuple[Term, ...]]] = []
    while isinstance(term, Call):
        operator = _find_built_in(term)
        index = next(i for i, argument in enumerate(term.arguments) if _has_key(argument, key))
        inverses = operator.inverses if operator else ()
        inverse_index = 0 if operator and operator.commutative else index
        if inverse_index >= len(inverses) or inverses[inverse_index] is None:
            return None
        path.append((inverses[inverse_index], term.arguments[:index] + term.arguments[index + 1 :]))
        term = term.arguments[index]

    def invert(output: Array, *others: Array) -> Array | Partial:
        values = {index + (index >= key): other for index, other in enumerate(others)}
        conditions = []
        for inverse, siblings in path:
            output = inverse(output, *(_evaluate(values, sibling)[0] for sibling in siblings))
            if isinstance(output, Partial):
                output, exists = output
                conditions.append(exists)
        return Partial(output, reduce(jnp.logical_and, conditions)) if conditions else output

    return invert


def _has_key(term: Term, key: int) -> bool:
    return any(isinstance(each, Variable) and each.key == key for each in iterate_subterms(term))
