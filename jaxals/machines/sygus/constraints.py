"""Constraints that amount to examples: values of the function on constant arguments."""

from jaxals.machines.sygus.exact import evaluate_constant
from jaxals.machines.sygus.sorts import BOOL, INT, MAX_INTEGER, Literal, Sort
from jaxals.machines.sygus.syntax import Node
from jaxals.machines.sygus.terms import (
    MAX_FILE_NODES,
    Call,
    Definition,
    Term,
    TermBuilder,
    Variable,
    require_sort,
)

_UNKNOWN = "synth-fun"  # the name in a `Call` of the function to synthesize


def define_unknown(parameters: dict[str, Sort], sort: Sort) -> Definition:
    """Build a definition of the function to synthesize, which expands to an opaque call.

    Args:
        parameters: The sort of each parameter.
        sort: The sort of the result.
    """
    variables = tuple(Variable(parameter_sort, name) for name, parameter_sort in parameters.items())
    return Definition(variables, Call(sort, _UNKNOWN, variables))


class ExampleReader:
    """Collects the examples of a file's constraints.

    Args:
        definitions: The file's functions so far, which may grow.
        character_count: The size of the file. It bounds the expanded size of the constraints.
    """

    def __init__(self, definitions: dict[str, Definition], character_count: int) -> None:
        self.examples: dict[tuple[int, ...], int] = {}
        self.variables: dict[str, Term] = {}  # from `declare-var`
        self._definitions, self._lines = definitions, dict[tuple[int, ...], int]()
        self._max_node_count, self._node_count = character_count + MAX_FILE_NODES, 0

    def add_constraint(self, formula: Node) -> None:
        """Add the examples that are equivalent to a formula.

        Args:
            formula: The argument of a `constraint` command.
        """
        if formula.head == "and" and len(formula.items) > 1:  # It may exceed the size of a term.
            for conjunct in formula.items[1:]:
                self.add_constraint(conjunct)
            return
        builder = TermBuilder()
        builder.definitions = self._definitions
        term = builder.build_term(formula, self.variables)
        require_sort(formula, term, BOOL)
        self._node_count += max(builder.node_count, term.size)
        if self._node_count > self._max_node_count:
            raise formula.create_error(
                f"takes the expanded constraints past the limit of {self._max_node_count:,} nodes"
            )
        folded = _fold_constants(formula, term)
        self._require_value(formula, folded or _evaluate_term(formula, term), 1)

    def _require_value(self, formula: Node, term: Term, value: int) -> None:
        """Add the examples under which a folded term has this value. A `Bool` is 0 or 1."""
        if not isinstance(term, Call):
            if term != Literal(term.sort, value):
                raise formula.create_error("is false, whatever the function is")
            return
        inputs = tuple(item.value for item in term.arguments if isinstance(item, Literal))
        if term.name == _UNKNOWN and len(inputs) == len(term.arguments):
            typed = zip((*term.arguments, term), (*inputs, value), strict=True)
            if any(item.sort == INT and abs(number) > MAX_INTEGER for item, number in typed):
                raise formula.create_error(f"has a value past the limit of {MAX_INTEGER}")
            line = self._lines.setdefault(inputs, formula.line)
            if self.examples.setdefault(inputs, value) != value:
                raise formula.create_error(f"contradicts the constraint on line {line}")
            return
        if (requirements := _split_requirement(term, value)) is None:
            raise formula.create_error(
                "is not an example, which fixes the function's value on constant arguments"
            )
        for argument, argument_value in requirements:
            self._require_value(formula, argument, argument_value)


def _split_requirement(call: Call, value: int) -> list[tuple[Term, int]] | None:
    """Values of arguments that together are equivalent to this value of the call, if any are."""
    name, arguments = call.name, call.arguments
    match name, arguments:
        case "not", (operand,):
            return [(operand, 1 - value)]
        case "=>", (Literal(value=constant), conclusion):
            disjunction = Call(BOOL, "or", (Literal(BOOL, 1 - constant), conclusion))
            return _split_requirement(disjunction, value)
        case "=>", (premise, conclusion):
            disjunction = Call(BOOL, "or", (Call(BOOL, "not", (premise,)), conclusion))
            return _split_requirement(disjunction, value)
        case "ite", (Literal(value=condition), if_true, if_false):
            return [(if_true if condition else if_false, value)]
        case "and" | "or", _ if value == (name == "and"):
            return [(operand, value) for operand in arguments]
        case "and" | "or", (Literal(value=constant), other) | (other, Literal(value=constant)):
            return [] if constant == value else [(other, value)]
        case (
            "=" | "distinct" | "xor",
            (Literal(value=constant), other) | (other, Literal(value=constant)),
        ):
            if value == (name == "="):
                return [(other, constant)]
            return [(other, 1 - constant)] if other.sort == BOOL else None
    return None


def _fold_constants(formula: Node, term: Term) -> Term | None:
    """The term with each largest constant subterm as a literal; None if all of it is constant."""
    if isinstance(term, Variable):
        raise formula.create_error(
            f"uses the variable {term.key}: only constraints on constant arguments are supported"
        )
    if isinstance(term, Literal):
        return None
    folded = [_fold_constants(formula, argument) for argument in term.arguments]
    if term.name != _UNKNOWN and not any(folded):
        return None
    pairs = zip(folded, term.arguments, strict=True)
    arguments = tuple(new or _evaluate_term(formula, old) for new, old in pairs)
    return Call(term.sort, term.name, arguments, term.indices)


def _evaluate_term(formula: Node, term: Term) -> Literal:
    if isinstance(term, Literal):
        return term
    if (value := evaluate_constant(term)) is None:
        raise formula.create_error("has a constant that divides by 0, or is too large to compute")
    return Literal(term.sort, value)
