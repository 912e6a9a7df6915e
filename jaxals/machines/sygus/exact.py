"""Decides on the host what the device leaves undecided, with unbounded integers.

A solution must hold whatever `div` and `mod` by 0 return. One choice of those results for which
a term is wrong refutes it. It is proved only if its value depends on none of them.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import jax
import numpy as np

from jaxals.grammar import Grammar, GrammarTask
from jaxals.grammar.declarations import OVERFLOW, UNSPECIFIED, describe_flags
from jaxals.machine import Undecided
from jaxals.machines.sygus.semantics import TermOperator, compute_value, get_dtype
from jaxals.machines.sygus.sorts import Literal
from jaxals.machines.sygus.terms import Call, Term, Variable

_MAX_BITS = 2**16
_QUOTIENTS = 0, 1, -1, 2**70, -(2**70)  # and remainders, that are tried for a divisor of 0
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "not": operator.not_,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "=>": lambda left, right: not left or right,
    "=": operator.eq,
    "distinct": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": lambda left, right=None: -left if right is None else left - right,
    "*": operator.mul,
    "abs": abs,
    "div": lambda left, right: (left - left % abs(right)) // right,
    "mod": lambda left, right: left % abs(right),
}

Value = int | None  # None is unknown.


class SygusGrammar(Grammar):
    """A grammar whose operators are all a `TermOperator`."""

    _can_decide = True

    def _judge_tree(self, tokens: Sequence[int], task: GrammarTask) -> bool | Undecided:
        verdict: bool | Undecided = True
        table = self.table
        # Only an `Int` has 64 bits and a sign.
        is_signed = [value_type.leaves[0].dtype == np.int64 for value_type in table.types]
        outputs = np.ascontiguousarray(task.outputs).view(table.word_format.dtype)[:, 0]
        for row, output in zip(self.list_leaf_values(task.inputs)[:, :, 0], outputs, strict=True):
            leaves, expected = row.tolist(), _convert_word(int(output), is_signed[0])
            nodes = [
                p.operator or _convert_word(leaves[p.source], is_signed[p.nonterminal])
                for p in (self.productions[token] for token in reversed(tokens))
            ]
            interpreter = _Interpreter({})
            if (value := interpreter.evaluate_nodes(nodes)) is None:
                verdict = Undecided(describe_flags(interpreter.flags))
                choices = product(_QUOTIENTS, repeat=2) if interpreter.flags & UNSPECIFIED else ()
                for quotient, remainder in choices:
                    chosen = _Interpreter({"div": quotient, "mod": remainder})
                    if chosen.evaluate_nodes(nodes) not in (None, expected):
                        return False
            elif value != expected:
                return False
        return verdict


def evaluate_constant(term: Term) -> Value:
    """The value of a term without variables; None if it is unspecified or has too many bits."""
    return _Interpreter({}).evaluate_term(term, ())


def _convert_word(word: int, is_signed: bool) -> int:
    return word - 2**64 if is_signed and word >= 2**63 else word


class _Interpreter:
    def __init__(self, results_for_zero: Mapping[str, int]) -> None:
        self._results_for_zero = results_for_zero
        self.flags = 0  # why values were unknown

    def evaluate_nodes(self, nodes: Sequence[Any]) -> Value:
        """`nodes` are the operators and the values of the leaves, in reverse prefix order."""
        stack: list[Value] = []
        for node in nodes:
            if isinstance(node, TermOperator):
                node = self.evaluate_term(node.term, [stack.pop() for _ in range(node.arity)])
            stack.append(node)
        return stack[0]

    def evaluate_term(self, term: Term, variables: Sequence[Value]) -> Value:
        if isinstance(term, Literal):
            return term.value
        if isinstance(term, Variable):
            return variables[int(term.key)]
        arguments = [self.evaluate_term(argument, variables) for argument in term.arguments]
        value = self._apply_function(term, arguments)
        if value is not None and value.bit_length() > _MAX_BITS:
            self.flags |= OVERFLOW
            return None
        return value

    def _apply_function(self, call: Call, arguments: list[Any]) -> Value:
        match call.name, arguments:
            case "ite", (None, left, right):
                return left if left == right else None
            case "ite", (condition, left, right):
                return left if condition else right
            case ("and" | "*", (0, _) | (_, 0)):
                return 0
            case ("or", (1, _) | (_, 1)) | ("=>", (0, _) | (_, 1)):
                return 1
            case "div" | "mod", (_, 0):
                self.flags |= UNSPECIFIED
                return self._results_for_zero.get(call.name)
        if None in arguments:
            return None
        if call.name in _FUNCTIONS:
            return int(_FUNCTIONS[call.name](*arguments))
        dtypes = [get_dtype(argument.sort) for argument in call.arguments]
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            return int(compute_value(call, list(map(jax.numpy.asarray, arguments, dtypes))))
