"""A SyGuS-IF file as a grammar and a task."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxals import storage
from jaxals.grammar import Constant, Grammar, GrammarTask
from jaxals.machines.sygus.exact import SygusGrammar
from jaxals.machines.sygus.reader import Production, Specification, parse_specification
from jaxals.machines.sygus.semantics import compute_constant, create_operator, get_dtype
from jaxals.machines.sygus.syntax import MAX_CHARACTERS
from jaxals.machines.sygus.terms import Variable, iterate_subterms

DEFAULT_MAX_LENGTH = 256


@dataclass(frozen=True)
class Sygus:
    """A SyGuS problem whose constraints are examples. Search it as `machine` and `task()`.

    Attributes:
        specification: The parsed file.
        max_length: The most nodes in a program.
    """

    specification: Specification
    max_length: int = DEFAULT_MAX_LENGTH

    @classmethod
    def read(cls, path: str | PathLike[str], max_length: int = DEFAULT_MAX_LENGTH) -> "Sygus":
        """Read a SyGuS-IF file of version 1 or 2.

        Args:
            path: The file.
            max_length: The most nodes in a program.
        """
        text = storage.read_text(path, MAX_CHARACTERS)
        with storage.prefix_errors(path):
            return cls.parse(text, max_length)

    @classmethod
    def parse(cls, text: str, max_length: int = DEFAULT_MAX_LENGTH) -> "Sygus":
        """Parse the text of a SyGuS-IF file.

        Args:
            text: The text.
            max_length: The most nodes in a program.
        """
        return cls(parse_specification(text), max_length)

    @cached_property
    def machine(self) -> Grammar:
        """The file's grammar. The text of a program is an SMT-LIB term."""
        productions = self.specification.productions
        rules = {
            name: (get_dtype(sort), [*map(_convert_production, productions[name])])
            for name, sort in self.specification.nonterminals.items()
        }
        terms = (each.term for listed in productions.values() for each in listed)
        sorts = {each.sort for term in terms for each in iterate_subterms(term)}
        # A grammar has 64-bit arithmetic only if a nonterminal has, and a define-fun may need it.
        if max(get_dtype(sort).itemsize for sort in sorts) > max(
            4, *(t.itemsize for t, _ in rules.values())
        ):
            rules["(64 bits)"] = np.dtype(np.uint64), [0]
        return SygusGrammar(rules, max_length=self.max_length, name="sygus")

    def task(self) -> GrammarTask:
        """The file's constraints."""
        specification = self.specification
        inputs = {
            name: np.array([row[index] for row in specification.examples], get_dtype(sort))
            for index, (name, sort) in enumerate(specification.parameters.items())
        }
        outputs = np.array([*specification.examples.values()], get_dtype(specification.sort))
        return self.machine.task(inputs, outputs)

    def format_definition(self, program: NDArray[np.int32]) -> str:
        """The `define-fun` command that a SyGuS solver prints for a solution.

        Args:
            program: A complete program.
        """
        specification = self.specification
        parameters = " ".join(f"({name} {sort})" for name, sort in specification.parameters.items())
        body = self.machine.format(program)
        return f"(define-fun {specification.name} ({parameters}) {specification.sort} {body})"


def _convert_production(production: Production) -> Any:
    text, arguments, term = production
    if arguments:
        return create_operator(text, term, len(arguments))(*arguments)
    return text if isinstance(term, Variable) else Constant(text, compute_constant(term))
