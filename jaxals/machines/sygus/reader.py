"""The commands of a SyGuS-IF file, version 1 or 2."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from jaxals.errors import InputError
from jaxals.grammar.productions import MAX_ARITY
from jaxals.machines.sygus.constraints import ExampleReader, define_unknown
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

_METADATA_COMMANDS = "set-info", "set-option", "set-options", "set-feature"
_COMMANDS = "set-logic", "define-sort", "define-fun", "declare-var", "synth-fun", "constraint"
# After `check-synth`, these would pose another problem. Other commands cannot change its answer.
_PROBLEM_COMMANDS = (
    "assume", "chc-constraint", "constraint", "inv-constraint", "synth-fun", "synth-inv"
)  # fmt: skip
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
    reader, has_ended = _CommandReader(len(text)), False
    for command in parse_nodes(text):
        if command.head == "exit":
            break
        if has_ended and command.head in _PROBLEM_COMMANDS:
            raise command.create_error("comes after check-synth, and so is not part of the problem")
        if command.head == "check-synth":
            has_ended = bool(_unpack_items(command, "(check-synth)"))
        elif not (has_ended and command.head) and command.head not in _METADATA_COMMANDS:
            reader.read_command(command)
    if reader.specification is None:
        raise InputError("there is no synth-fun")
    if not reader.specification.examples:
        raise InputError("there is no constraint on the function")
    return reader.specification


def _unpack_items(node: Node, form: str) -> tuple[Node, ...]:
    """The items of a list that has as many as the words of `form`."""
    if len(node.items) != len(form.split()):
        raise node.create_error(f"is not of the form {form}")
    return node.items


def _declare_symbol(node: Node, *namespaces: Container[str]) -> str:
    is_symbol = node.atom and node.atom.isprintable()
    if not is_symbol or node.atom[0] in '"#:0123456789' or parse_literal(node) is not None:
        raise node.create_error("is not a symbol")
    if any(node.atom in names for names in (*namespaces, ("let", "_"))):
        raise node.create_error("is already declared")
    return node.atom


class _CommandReader:
    """Executes the commands that declare a problem."""

    def __init__(self, character_count: int) -> None:
        self.builder, self.sorts = TermBuilder(), dict[str, Node]()
        self.constraints = ExampleReader(self.builder.definitions, character_count)
        self.specification: Specification | None = None

    def read_command(self, command: Node) -> None:
        match command.head, self.specification:
            case "set-logic", _:
                _unpack_items(command, "(set-logic NAME)")
            case "define-sort", _:
                self._define_sort(command)
            case "define-fun", _:
                self._define_function(command)
            case "declare-var", _:
                self._declare_variable(command)
            case "synth-fun", None:
                self.specification = self._parse_synthesis_function(command)
            case "synth-fun", _:
                raise command.create_error("is a second synth-fun; only one is supported")
            case "constraint", None:
                raise command.create_error("comes before the synth-fun")
            case "constraint", _:
                self.constraints.add_constraint(_unpack_items(command, "(constraint TERM)")[1])
            case _:
                names = ", ".join([*_COMMANDS, "check-synth"])
                name = command.items[0] if command.items else command
                raise name.create_error(f"is not supported; a problem consists of {names}")

    def parse_sort(self, node: Node) -> Sort:
        return parse_sort(self.sorts.get(node.atom, node))

    def _declare_global(self, name: Node) -> str:
        variables = self.constraints.variables
        return _declare_symbol(name, BUILT_IN_NAMES, self.builder.definitions, variables)

    def _define_sort(self, command: Node) -> None:
        form = "(define-sort NAME () SORT)" if len(command.items) > 3 else "(define-sort NAME SORT)"
        _, name, *parameters, sort = _unpack_items(command, form)  # Version 1 has no parameters.
        if parameters and str(parameters[0]) != "()":
            raise command.create_error("has parameters, which are not supported")
        symbol = _declare_symbol(name, ("Bool", "Int"), self.sorts)
        self.sorts[symbol] = self.sorts.get(sort.atom, sort)

    def _declare_variable(self, command: Node) -> None:
        _, name, sort = _unpack_items(command, "(declare-var NAME SORT)")
        symbol = self._declare_global(name)
        with suppress(InputError):  # Any sort will do for a variable that no constraint uses.
            self.constraints.variables[symbol] = Variable(self.parse_sort(sort), symbol)

    def _parse_sorted_symbols(
        self, nodes: Sequence[Node], form: str, max_count: int, declared: Container[str] = ()
    ) -> dict[str, Sort]:
        if len(nodes) > max_count:
            raise nodes[max_count].create_error(f"is past the limit of {max_count} in one list")
        sorts: dict[str, Sort] = {}
        for node in nodes:
            name, sort, *_ = _unpack_items(node, form)
            sorts[_declare_symbol(name, declared, sorts)] = self.parse_sort(sort)
        return sorts

    def _parse_parameters(self, node: Node) -> dict[str, Sort]:
        if node.atom:
            raise node.create_error("is not a list of parameters")
        return self._parse_sorted_symbols(node.items, "(NAME SORT)", MAX_PARAMETERS)

    def _define_function(self, command: Node) -> None:
        _, name, parameter_list, sort, body = _unpack_items(
            command, "(define-fun NAME PARAMETERS SORT TERM)"
        )
        symbol, parameters = self._declare_global(name), self._parse_parameters(parameter_list)
        scope = {key: Variable(parameter_sort, key) for key, parameter_sort in parameters.items()}
        term = self.builder.build_term(body, scope)
        require_sort(body, term, self.parse_sort(sort))
        self.builder.definitions[symbol] = Definition(tuple(scope.values()), term)

    def _parse_synthesis_function(self, command: Node) -> Specification:
        if len(command.items) == 4:
            raise command.create_error("has no grammar")
        is_version_1 = len(command.items) == 5
        rest = "GRAMMAR" if is_version_1 else "NONTERMINALS GRAMMAR"
        form = f"(synth-fun NAME PARAMETERS SORT {rest})"
        _, name, parameter_list, sort, *_, grammar = _unpack_items(command, form)
        self._declare_global(name)
        parameters = self._parse_parameters(parameter_list)
        if not grammar.items:
            raise grammar.create_error("is not a grammar")
        nonterminals = self._parse_sorted_symbols(
            grammar.items, "(NONTERMINAL SORT PRODUCTIONS)", MAX_NONTERMINALS, parameters
        )
        if is_version_1 and "Start" in nonterminals:
            nonterminals = {"Start": nonterminals["Start"]} | nonterminals
        if not is_version_1:
            listed = command.items[4]
            declared = self._parse_sorted_symbols(
                listed.items, "(NONTERMINAL SORT)", MAX_NONTERMINALS
            )
            if [*declared.items()] != [*nonterminals.items()]:
                raise listed.create_error("differs from the nonterminals that the grammar defines")
        examples = self.constraints.examples
        specification = Specification(name.atom, parameters, nonterminals, {}, examples)
        if specification.sort != self.parse_sort(sort):
            raise sort.create_error(f"is not the sort of the start symbol, {specification.sort}")
        _GrammarReader(specification, self).read_rules(grammar)
        self.builder.definitions[name.atom] = define_unknown(parameters, specification.sort)
        return specification


class _GrammarReader:
    """Fills in the productions of a specification."""

    def __init__(self, specification: Specification, commands: _CommandReader) -> None:
        self.nonterminals, self.productions = specification.nonterminals, specification.productions
        self.scope = {name: Variable(sort, name) for name, sort in specification.parameters.items()}
        self.builder, self.declared = commands.builder, set(self.nonterminals)
        self.parse_sort = commands.parse_sort

    def read_rules(self, grammar: Node) -> None:
        error = grammar.create_error(f"exceeds the limit of {MAX_PRODUCTIONS:,} productions")
        alternatives: dict[str, list[Production | str]] = {}
        for rule in grammar.items:
            max_count = MAX_PRODUCTIONS + MAX_PARAMETERS + MAX_NONTERMINALS
            alternatives[rule.head] = [*islice(self._read_alternatives(rule), max_count + 1)]
            if len(alternatives[rule.head]) > max_count:
                raise error
        for rule in grammar.items:
            self.productions[rule.head] = _inline_chains(rule, alternatives)
            if sum(map(len, self.productions.values())) > MAX_PRODUCTIONS:
                raise error

    def _read_alternatives(self, rule: Node) -> Iterator[Production | str]:
        sort = self.nonterminals[rule.head]
        for listed in {str(item): item for item in rule.items[2].items}.values():
            nodes = [listed]
            if listed.head in _VARIABLE_CLASSES:
                given = self.parse_sort(_unpack_items(listed, "(Variable SORT)")[1])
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
