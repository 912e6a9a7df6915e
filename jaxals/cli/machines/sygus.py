"""SyGuS files on the command line."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from jaxals import InputError, Status, Undecided
from jaxals.cli.options import MaxLength
from jaxals.cli.problem import Case, Execution, MachineCommand, Problem, Program
from jaxals.cli.report import Fields
from jaxals.grammar.machine import GrammarState
from jaxals.machines.sygus.io import DEFAULT_MAX_LENGTH, Sygus


@dataclass
class SygusCase(Case):
    sygus: Sygus

    def get_report_fields(self, program: Program) -> Fields:
        return {
            "definition": self.sygus.format_definition(program),
            "examples": len(self.sygus.specification.examples),
        }

    def execute_program(self, program: Program) -> Execution:
        """The host decides a term that overflows or divides by 0 on the device."""
        execution = super().execute_program(program)
        if execution.status != Status.FAILED or self.machine.relax_task(self.task) is self.task:
            return execution
        if isinstance(verdict := self.machine.confirm(program, self.task), Undecided):
            return execution._replace(message=f"The term could not be decided: {verdict.reason}.")
        return execution._replace(status=Status.SOLVED, reward=1.0) if verdict else execution

    def describe_state(self, state: GrammarState) -> str:
        return f"subtrees still to read: {state.depth}"


def load_problem(
    sources: list[str],
    first: Annotated[
        bool, Option("--first", help="For solve: stop at the first solution, whatever its Kt.")
    ] = False,
    max_length: MaxLength = DEFAULT_MAX_LENGTH,
) -> Problem:
    """A function from a SyGuS-IF file whose constraints are examples."""
    files = [Sygus.read(file, max_length) for file in sources]
    machine, cases = files[0].machine, list[Case]()
    for source, file in zip(sources, files, strict=True):
        if not file.specification.has_same_grammar(files[0].specification):
            raise InputError(f"{source} and {sources[0]} have different grammars")
        cases.append(SygusCase(source, machine, file.task(), file))
    return Problem(machine, cases, search_options={"first": True} if first else {})


COMMAND = MachineCommand("FILE", load_problem)
