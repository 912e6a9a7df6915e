"""Terms as JAX functions.

An `Int` is an int64. A result past its range has the flag `OVERFLOW`, and that of a division by 0
the flag `UNSPECIFIED`. `exact.py` decides the terms whose values have flags.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxals.errors import InputError
from jaxals.grammar import Operator, Partial
from jaxals.grammar.declarations import OVERFLOW, UNSPECIFIED, raise_flag
from jaxals.machines.sygus.sorts import BOOL, INT, MAX_INTEGER, Literal, Sort
from jaxals.machines.sygus.terms import Call, Term, Variable, iterate_subterms
from jaxals.operators import CORE_OPERATORS, INTEGER_OPERATORS, create_bit_vector_operators

# What the device takes for a division by 0. A term that is wrong with these is refuted at once,
# so they are numbers that few examples hold.
_RESULTS_FOR_ZERO = {"div": 7919, "mod": -6007}

_Values = Mapping[Any, Any]


@dataclass(frozen=True, kw_only=True)
class TermOperator(Operator):
    """The operator of a production. Argument i is the `Variable` with the key i in `term`."""

    term: Term
    arity: int
    _reserves_min_integer = True

    @property
    def _flag_mask(self) -> int:
        calls = [term for term in iterate_subterms(self.term) if isinstance(term, Call)]
        return OVERFLOW * any(map(_may_overflow, calls)) | UNSPECIFIED * any(
            map(_may_divide_by_zero, calls)
        )

    def _apply(self, arguments: Sequence[Any], flags: Sequence[Any]) -> tuple[Any, Any]:
        return _evaluate(dict(enumerate(arguments)), dict(enumerate(flags)), self.term)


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
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        value, flags = _evaluate({}, {}, term)
    if flags:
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
    keys = [subterm.key for subterm in iterate_subterms(term) if isinstance(subterm, Variable)]
    built_in = _find_built_in(term) if isinstance(term, Call) and term.size == 3 else None
    return TermOperator(
        name,
        lambda *arguments: _evaluate(dict(enumerate(arguments)), None, term)[0],
        commutative=bool(built_in and built_in.commutative and {*keys} == {0, 1} and arity == 2),
        inverses=tuple(_create_inverse(term, index, keys) for index in range(arity)),
        term=term,
        arity=arity,
    )


def _find_built_in(call: Call) -> Operator | None:
    """None for the functions that change a width or take indices."""
    if call.name in CORE_OPERATORS:
        return CORE_OPERATORS[call.name]
    if width := call.arguments[0].sort.width:
        return create_bit_vector_operators(width).get(call.name)
    return INTEGER_OPERATORS["neg" if (call.name, len(call.arguments)) == ("-", 1) else call.name]


def _may_overflow(call: Call) -> bool:
    """The range is symmetric, so only these functions can leave it."""
    return call.name in ("+", "-", "*") and len(call.arguments) == 2


def _may_divide_by_zero(call: Call) -> bool:
    divisor = call.arguments[-1]
    return call.name in _RESULTS_FOR_ZERO and not (isinstance(divisor, Literal) and divisor.value)


def compute_value(call: Call, arguments: Sequence[Array]) -> Array:
    """Apply the function at the root of a term.

    Args:
        call: The term.
        arguments: The values of its arguments.
    """
    operator = _find_built_in(call)
    value = operator.function(*arguments) if operator else _rearrange_bits(call, *arguments)
    if _may_divide_by_zero(call):
        return jnp.where(arguments[1] == 0, _RESULTS_FOR_ZERO[call.name], value)
    return value


def _evaluate(values: _Values, flags: _Values | None, term: Term) -> tuple[Any, Any]:
    """The value and its flags, given those of the variables. Without `flags`, only the value."""
    if isinstance(term, Literal):
        return jnp.asarray(compute_constant(term)), np.uint8(0)
    if isinstance(term, Variable):
        return jnp.asarray(values[term.key]), flags and flags[term.key]
    pairs = map(partial(_evaluate, values, flags), term.arguments)
    arguments, argument_flags = zip(*pairs, strict=True)
    value = compute_value(term, arguments)
    if flags is None:
        return value, None
    operator = Operator(term.name, lambda *_: value)
    if term.name in CORE_OPERATORS:
        operator = replace(operator, is_determined=CORE_OPERATORS[term.name].is_determined)
    if _may_overflow(term):
        is_in_range = _is_in_range(term.name, arguments, value)
        operator = replace(operator, is_representable=lambda *_: is_in_range)
    _, result_flags = operator._apply(arguments, argument_flags)
    if _may_divide_by_zero(term):
        result_flags |= raise_flag(UNSPECIFIED, unless=arguments[1] != 0)
    return value, result_flags


def _is_in_range(name: str, arguments: Sequence[Array], value: Array) -> Any:
    match name, arguments:
        case "+", (left, right):
            has_wrapped = (left ^ value) & (right ^ value) < 0
        case "-", (left, right):
            has_wrapped = (left ^ right) & (left ^ value) < 0
        case _, (left, right):
            # Wrapping changes a product by at least 2^64, far more than float32's rounding does.
            estimate = left.astype(jnp.float32) * right.astype(jnp.float32)
            has_wrapped = abs(estimate - value.astype(jnp.float32)) > 2.0**62
    return ~has_wrapped & (value != np.int64(-MAX_INTEGER - 1))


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
            output = inverse(output, *(_evaluate(values, None, sibling)[0] for sibling in siblings))
            if isinstance(output, Partial):
                output, exists = output
                conditions.append(exists)
        return Partial(output, reduce(jnp.logical_and, conditions)) if conditions else output

    return invert


def _has_key(term: Term, key: int) -> bool:
    return any(isinstance(each, Variable) and each.key == key for each in iterate_subterms(term))
