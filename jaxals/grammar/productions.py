"""Checks the declared productions, and numbers them as tokens."""

import math
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxals.errors import InputError
from jaxals.grammar.declarations import Application, Constant, Operator
from jaxals.grammar.functions import TypedFunction, WordFunction
from jaxals.grammar.matching import OutputMatcher
from jaxals.grammar.values import ValueType
from jaxals.grammar.words import WordFormat

MAX_ARITY = 8
_HOLE = re.compile(r"\{\d+\}")


class Production(NamedTuple):
    """One token. Nonterminals are indices."""

    nonterminal: int
    arguments: tuple[int, ...]
    literals: tuple[str, ...]  # its text before, between and after the arguments
    operator: Operator | None  # None for a leaf
    source: int  # an index into the functions, or for a leaf into the inputs and then the constants

    @property
    def template(self) -> str:
        """Its text, with `{0}`, `{1}`, ... for the arguments."""
        return fill_template(self, [f"{{{index}}}" for index in range(len(self.arguments))])

    @property
    def is_symmetric(self) -> bool:
        """Whether its two arguments can be swapped."""
        is_commutative = self.operator is not None and self.operator.commutative
        return is_commutative and len(self.arguments) == 2 and len(set(self.arguments)) == 1


class ProductionTable:
    """The nonterminals, inputs, constants and traced operators of a grammar."""

    def __init__(self, rules: Mapping[str, tuple[Any, Sequence[Any]]]) -> None:
        if not isinstance(rules, Mapping) or not rules:
            raise InputError("rules must map at least one nonterminal to (type, productions)")
        for name, rule in rules.items():
            if not (
                isinstance(rule, tuple) and len(rule) == 2 and isinstance(rule[1], list | tuple)
            ):
                raise InputError(f"nonterminal {name!r} must map to (type, [productions])")
        self._rules = {name: (rule[0], list(rule[1])) for name, rule in rules.items()}
        self.nonterminals = list(rules)
        self.types = [ValueType.create(rule[0], repr(name)) for name, rule in rules.items()]
        declared = [(n, each) for n, rule in enumerate(rules.values()) for each in rule[1]]
        operators = [each.operator for _, each in declared if isinstance(each, Application)]
        self.word_format = WordFormat.create(self.types, operators)
        self.matcher = OutputMatcher.create(self.word_format, self.types[0])
        self.input_types: dict[str, ValueType] = {}
        for nonterminal, name in declared:
            value_type = self.types[nonterminal]
            if (
                isinstance(name, str)
                and self.input_types.setdefault(name, value_type) != value_type
            ):
                raise InputError(f"input {name!r} is in nonterminals of different types")
        self.constants = np.zeros((0, self.word_format.value_width), self.word_format.dtype)
        self.functions: list[TypedFunction] = []
        self.productions = [self._create_production(*pair) for pair in declared]
        self.names = list(map(self._format_production, self.productions))
        if len(set(self.names)) < len(self.names):
            repeated = max(self.names, key=self.names.count)
            raise InputError(f"the production {repeated} occurs more than once")
        self.min_sizes = self.find_min_totals([1] * len(self.productions))
        for name, size in zip(self.nonterminals, self.min_sizes, strict=True):
            if size == math.inf:
                raise InputError(f"nonterminal {name!r} derives no finite tree")

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process traces the operators again. `pickle` alone would refuse a lambda."""
        import cloudpickle  # type: ignore[import-untyped]  # Nothing else needs it.

        return _load_table, (cloudpickle.dumps(self._rules),)

    @property
    def max_arity(self) -> int:
        return max(len(each.arguments) for each in self.productions)

    def find_min_totals(self, weights: Sequence[int]) -> list[Any]:
        """The least sum of the tokens' weights in a tree of each nonterminal, or infinity."""
        totals, has_changed = [math.inf] * len(self.nonterminals), True
        while has_changed:
            has_changed = False
            for production, weight in zip(self.productions, weights, strict=True):
                total = weight + sum(totals[each] for each in production.arguments)
                if total < totals[production.nonterminal]:
                    totals[production.nonterminal], has_changed = total, True
        return totals

    def find_max_size(self) -> float:
        """The most nodes in a tree of the start symbol, or infinity."""
        sizes = [math.inf] * len(self.nonterminals)
        for _ in self.nonterminals:
            previous, sizes = sizes, [0] * len(sizes)
            for production in self.productions:
                size = 1.0 + sum(previous[argument] for argument in production.arguments)
                sizes[production.nonterminal] = max(sizes[production.nonterminal], size)
        return sizes[0]

    def count_trees(self, max_size: int) -> NDArray[Any]:
        """[nonterminal, size]: the number of trees, as Python integers."""
        counts = np.zeros((len(self.nonterminals), max_size + 1), object)
        # [argument, size]: the forests of a production's arguments before that one
        forests = [np.zeros((len(p.arguments) + 1, max_size), object) for p in self.productions]
        for size in range(max_size):
            for production, forest in zip(self.productions, forests, strict=True):
                forest[0, 0] = 1
                for index, argument in enumerate(production.arguments):
                    forest[index + 1, size] = forest[index, : size + 1] @ counts[argument, size::-1]
                counts[production.nonterminal, size + 1] += forest[-1, size]
        return counts

    def trace_inverses(self, production: Production) -> Iterator[tuple[int, WordFunction]]:
        """Each argument index that has an inverse, with that inverse."""
        inverses = production.operator.inverses if production.operator else ()
        for index, inverse in enumerate(inverses[: 1 if production.is_symmetric else None]):
            if inverse is not None:
                types = [self.types[each] for each in production.arguments]
                result_type = types.pop(index)
                types.insert(0, self.types[production.nonterminal])
                subject = f"inverses[{index}] of {self._format_production(production)}"
                signature = types, result_type, subject
                yield index, WordFunction.from_inverse(self.word_format, inverse, *signature)

    def _format_production(self, production: Production) -> str:
        names = [self.nonterminals[each] for each in production.arguments]
        text = fill_template(production, names)
        return f"{self.nonterminals[production.nonterminal]} -> {text}"

    def _create_production(self, nonterminal: int, declared: Any) -> Production:
        if isinstance(declared, str):
            source = [*self.input_types].index(declared)
            return Production(nonterminal, (), (declared,), None, source)
        if isinstance(declared, Application):
            return self._create_application(nonterminal, *declared)
        if isinstance(declared, int | float | np.generic):
            declared = Constant(str(declared).lower(), declared)
        if not isinstance(declared, Constant):
            raise InputError(
                f"a production of {self.nonterminals[nonterminal]!r} must be an input's name, a "
                f"number, a Constant or an Operator called with nonterminals, not {declared!r:.60}"
            )
        self.constants = np.vstack([self.constants, self._encode_constant(nonterminal, declared)])
        source = len(self.input_types) + len(self.constants) - 1
        return Production(nonterminal, (), (declared.text,), None, source)

    def _encode_constant(self, nonterminal: int, constant: Constant) -> NDArray[Any]:
        value_type, subject = self.types[nonterminal], f"constant {constant.text}"
        parts = [np.asarray(part)[None] for part in value_type.list_parts(constant.value, subject)]
        example = jax.tree.unflatten(value_type.structure, parts)
        return self.word_format.encode_examples(value_type, example, subject)

    def _create_application(
        self, nonterminal: int, operator: Operator, names: Sequence[str]
    ) -> Production:
        subject = f"operator {operator.name!r}"
        if not max(1, len(operator.inverses)) <= len(names) <= MAX_ARITY:
            raise InputError(
                f"{subject} has {len(names)} arguments and {len(operator.inverses)} inverses: it "
                f"needs 1 to {MAX_ARITY} arguments, and at most one inverse for each"
            )
        for name in names:
            if name not in self.nonterminals:
                raise InputError(f"{subject} takes {name!r}, which is none of {self.nonterminals}")
        literals = [f"({operator.name} ", *" " * (len(names) - 1), ")"]
        if operator.template:
            holes = [f"{{{index}}}" for index in range(len(names))]
            if _HOLE.findall(operator.template) != holes:
                raise InputError(f"the template of {subject} must hold {' '.join(holes)}, in order")
            literals = _HOLE.split(operator.template)
        arguments = tuple(map(self.nonterminals.index, names))
        types = tuple(self.types[each] for each in arguments), self.types[nonterminal]
        function = TypedFunction(self.word_format, operator, *types, subject)
        keys = [other.key for other in self.functions] + [function.key]
        if (source := keys.index(function.key)) == len(self.functions):
            self.functions.append(function)
        return Production(nonterminal, arguments, tuple(literals), operator, source)


def _load_table(rules: bytes) -> ProductionTable:
    return ProductionTable(pickle.loads(rules))


def fill_template(production: Production, arguments: Sequence[str]) -> str:
    """The text of a production, given that of each argument."""
    pairs = zip(production.literals, [*arguments, ""], strict=True)
    return "".join(literal + argument for literal, argument in pairs)
