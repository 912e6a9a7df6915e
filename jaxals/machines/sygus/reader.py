"""The commands of a SyGuS-IF file, version 1 or 2."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxals.errors import InputError
from jaxals.grammar.productions import MAX_ARITY
from jaxals.machines.sygus.sorts import Sort, parse_literal, parse_sort
from jaxals.machines.sygus.syntax import Node, parse_nodes
from jaxals.machines.sygus.terms import (
    BUILT_IN_NAMES,
    Definition,
    Term,
    TermBuilder,
    Variable,
    require_sort,
)

MAX_PARAMETERS, MAX_NONTERMINALS, MAX_PRODUCTIONS = 64, 128, 1024

_COMMANDS = ("set-logic", "define-fun", "synth-fun", "constraint", "check-synth")
_VARIABLE_CLASSES = ("Variable", "InputVariable")  # The second is from version 1.


class Production(NamedTuple):
    """One node of a program.

    Attributes:
        text: The text of a leaf, or of the function that is applied to `arguments`.
        arguments: The nonterminal of each argument.
        term: Its meaning, in which `Variable.key` i stands for argument i.
    """

    text: str
    arguments: tuple[str, ...]
    term: Term


class Specification(NamedTuple):
    """The contents of a file.

    Attributes:
        name: The name of the function to synthesize.
        parameters: The sort of each parameter.
        nonterminals: The sort of each nonterminal. The start symbol is the first. A subterm of
            a production is a nonterminal too, with its text as its name and one production.
        productions: The alternatives of each nonterminal.
        examples: The output for each distinct tuple of inputs.
    """

    name: str
    parameters: dict[str, Sort]
    nonterminals: dict[str, Sort]
    productions: dict[str, list[Production]]
    examples: dict[tuple[int, ...], int]

    @property
    def sort(self) -> Sort:
        """The sort of the function's result."""
        return next(iter(self.nonterminals.values()))

    def has_same_grammar(self, other: "Specification") -> bool:
        """Whether every program has the same text and meaning in both.

        Args:
            other: Another file's contents.
        """
        return [*self.nonterminals.items()] == [*other.nonterminals.items()] and (
            self.productions == other.productions
        )


def parse_specification(text: str) -> Specification:
    """Parse a file.

    Args:
        text: Its text.
    """
    builder, specification, has_ended = TermBuilder(), None, False
    example_lines: dict[tuple[int, ...], int] = {}
    for command in parse_nodes(text):
        if command.head not in _COMMANDS:
            name = command.items[0] if command.items else command
            raise name.create_error(f"is not supported; the commands are {', '.join(_COMMANDS)}")
        if has_ended:
            raise command.create_error("comes after check-synth")
        match command.head, specification:
            case "define-fun", _:
                _define_function(command, builder, specification)
            case "synth-fun", None:
                specification = _parse_synthesis_function(command, builder)
            case "synth-fun", _:
                raise command.create_error("is a second synth-fun; only one is supported")
            case "constraint", None:
                raise command.create_error("comes before the synth-fun")
            case "constraint", Specification(examples=examples):
                inputs, output = _parse_constraint(command, specification)
                line = example_lines.setdefault(inputs, command.line)
                if examples.setdefault(inputs, output) != output:
                    raise command.create_error(f"contradicts the constraint on line {line}")
            case _:  # set-logic or check-synth
                has_ended = command.head == "check-synth"
                _unpack_items(command, "(check-synth)" if has_ended else "(set-logic NAME)")
    if specification is None:
        raise InputError("there is no synth-fun")
    if not specification.examples:
        raise InputError("there is no constraint")
    return specification


def _unpack_items(node: Node, form: str) -> tuple[Node, ...]:
    """The items of a list that has as many as the words of `form`."""
    if len(node.items) != len(form.split()):
        raise node.create_error(f"is not of the form {form}")
    return node.items


def _declare_symbol(node: Node, declared: Sequence[str]) -> str:
    is_symbol = node.atom and node.atom.isprintable()
    if not is_symbol or node.atom[0] in '"#:0123456789' or parse_literal(node) is not None:
        raise node.create_error("is not a symbol")
    if node.atom in declared or node.atom in ("let", "_"):
        raise node.create_error("is already declared")
    return node.atom


def _parse_sorted_symbols(
    nodes: Sequence[Node], form: str, max_count: int, declared: Sequence[str] = ()
) -> dict[str, Sort]:
    if len(nodes) > max_count:
        raise nodes[max_count].create_error(f"is past the limit of {max_count} in one list")
    sorts: dict[str, Sort] = {}
    for node in nodes:
        name, sort, *_ = _unpack_items(node, form)
        sorts[_declare_symbol(name, [*declared, *sorts])] = parse_sort(sort)
    return sorts


def _parse_parameters(node: Node) -> dict[str, Sort]:
    if node.atom:
        raise node.create_error("is not a list of parameters")
    return _parse_sorted_symbols(node.items, "(NAME SORT)", MAX_PARAMETERS)


def _define_function(
    command: Node, builder: TermBuilder, specification: Specification | None
) -> None:
    _, name, parameters, sort, body = _unpack_items(
        command, "(define-fun NAME PARAMETERS SORT TERM)"
    )
    declared = [*BUILT_IN_NAMES, *builder.definitions]
    symbol = _declare_symbol(name, [*declared, specification.name] if specification else declared)
    scope = {key: Variable(each, key) for key, each in _parse_parameters(parameters).items()}
    term = builder.build_term(body, scope)
    require_sort(body, term, parse_sort(sort))
    builder.definitions[symbol] = Definition(tuple(scope.values()), term)


def _parse_synthesis_function(command: Node, builder: TermBuilder) -> Specification:
    if len(command.items) == 4:
        raise command.create_error("has no grammar")
    is_version_1 = len(command.items) == 5
    form = f"(synth-fun NAME PARAMETERS SORT {'' if is_version_1 else 'NONTERMINALS '}GRAMMAR)"
    _, name, parameter_list, sort, *_, grammar = _unpack_items(command, form)
    _declare_symbol(name, [*BUILT_IN_NAMES, *builder.definitions])
    parameters = _parse_parameters(parameter_list)
    if not grammar.items:
        raise grammar.create_error("is not a grammar")
    nonterminals = _parse_sorted_symbols(
        grammar.items, "(NONTERMINAL SORT PRODUCTIONS)", MAX_NONTERMINALS, [*parameters]
    )
    if is_version_1 and "Start" in nonterminals:
        nonterminals = {"Start": nonterminals["Start"]} | nonterminals
    if not is_version_1:
        listed = command.items[4]
        declared = _parse_sorted_symbols(listed.items, "(NONTERMINAL SORT)", MAX_NONTERMINALS)
        if [*declared.items()] != [*nonterminals.items()]:
            raise listed.create_error("differs from the nonterminals that the grammar defines")
    specification = Specification(name.atom, parameters, nonterminals, {}, {})
    if specification.sort != parse_sort(sort):
        raise sort.create_error(f"is not the sort of the start symbol, {specification.sort}")
    _GrammarReader(specification, builder).read_rules(grammar)
    return specification


class _GrammarReader:
    """Fills in the productions of a specification."""

    def __init__(self, specification: Specification, builder: TermBuilder) -> None:
        self.nonterminals, self.productions = specification.nonterminals, specification.productions
        self.scope = {name: Variable(sort, name) for name, sort in specification.parameters.items()}
        self.builder, self.declared = builder, set(self.nonterminals)

    def read_rules(self, grammar: Node) -> None:
        alternatives = {rule.head: [*self._read_alternatives(rule)] for rule in grammar.items}
        for rule in grammar.items:
            self.productions[rule.head] = _inline_chains(rule, alternatives)
        if sum(map(len, self.productions.values())) > MAX_PRODUCTIONS:
            raise grammar.create_error(f"exceeds the limit of {MAX_PRODUCTIONS:,} productions")

    def _read_alternatives(self, rule: Node) -> Iterator[Production | str]:
        sort = self.nonterminals[rule.head]
        for listed in rule.items[2].items:
            nodes = [listed]
            if listed.head in _VARIABLE_CLASSES:
                given = parse_sort(_unpack_items(listed, "(Variable SORT)")[1])
                nodes = [Node(listed.line, key) for key, v in self.scope.items() if v.sort == given]
            for node in nodes:
                if node.atom in self.declared:
                    require_sort(node, Variable(self.nonterminals[node.atom], 0), sort)
                    yield node.atom
                else:
                    production = self._read_production(node)
                    require_sort(node, production.term, sort)
                    yield production

    def _read_production(self, node: Node) -> Production:
        if node.head in ("let", "Constant", "LocalVariable", *_VARIABLE_CLASSES):
            raise node.create_error("is not supported in a production")
        if node.atom or parse_literal(node) is not None:
            term = self.builder.build_term(node, self.scope)
            # SMT-LIB has no -1, which version 1 allows.
            is_negative = node.atom.startswith("-") and parse_literal(node) is not None
            return Production(str(term if is_negative else node), (), term)
        arguments: list[str] = []

        def iterate_variables() -> Iterator[Variable]:
            for index, item in enumerate(node.items[1:]):
                arguments.append(self._get_nonterminal(item))
                yield Variable(self.nonterminals[arguments[-1]], index)

        term = self.builder.build_call(node, iterate_variables())
        if len(arguments) > MAX_ARITY:
            raise node.create_error(f"has more than {MAX_ARITY} arguments")
        return Production(str(node.items[0]), tuple(arguments), term)

    def _get_nonterminal(self, node: Node) -> str:
        if node.atom in self.declared:
            return node.atom
        production = self._read_production(node)
        name = str(node) if production.arguments else production.text
        self.nonterminals[name], self.productions[name] = production.term.sort, [production]
        if len(self.nonterminals) > MAX_NONTERMINALS:
            raise node.create_error(
                f"exceeds the limit of {MAX_NONTERMINALS} nonterminals and distinct subterms"
            )
        return name


def _inline_chains(rule: Node, alternatives: dict[str, list[Production | str]]) -> list[Production]:
    """The distinct productions, with each bare nonterminal replaced by its own productions."""
    visited = set[str]()

    def expand(nonterminal: str) -> Iterator[Production]:
        visited.add(nonterminal)
        for production in alternatives[nonterminal]:
            if isinstance(production, Production):
                yield production
            elif production not in visited:
                yield from expand(production)

    productions = dict.fromkeys(expand(rule.head))
    if not productions:
        raise rule.create_error("has no production")
    return [*productions]


def _parse_constraint(command: Node, specification: Specification) -> tuple[tuple[int, ...], int]:
    _, equation = _unpack_items(command, "(constraint TERM)")
    name, sides = specification.name, equation.items[1:]
    is_call = [name in (side.head, side.atom) for side in sides]
    if equation.head != "=" or sorted(is_call) != [False, True]:
        raise command.create_error(f"does not equate a call of {name} on literals with a literal")
    call, output = sides if is_call[0] else sides[::-1]
    sorts = [*specification.parameters.values()]
    if len(call.items[1:]) != len(sorts):
        raise call.create_error(f"has {len(call.items[1:])} arguments; {name} takes {len(sorts)}")
    return tuple(map(_parse_value, call.items[1:], sorts)), _parse_value(output, specification.sort)


def _parse_value(node: Node, sort: Sort) -> int:
    literal = parse_literal(node)
    if literal is None:
        raise node.create_error("is not a literal, which a constraint needs here")
    require_sort(node, literal, sort)
    return literal.value
