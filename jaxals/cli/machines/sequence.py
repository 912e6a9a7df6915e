"""The `sequence` machine on the command line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from typer import Option

from jaxals import InputError, Status, storage
from jaxals.cli.options import MaxLength
from jaxals.cli.problem import Case, Execution, MachineCommand, Problem, Program
from jaxals.cli.report import Fields
from jaxals.errors import require_between
from jaxals.machines.sequence.bytecode import VALUE_BITS
from jaxals.machines.sequence.compiler import MAX_LENGTH
from jaxals.machines.sequence.exact import MAX_TERM_WORK, iterate_terms
from jaxals.machines.sequence.files import MAX_TERM_COUNT, is_printable, read_text
from jaxals.machines.sequence.io import IntegerSequence, is_table
from jaxals.machines.sequence.machine import SequenceMachine, SequenceState
from jaxals.machines.sequence.prior import load_sequence_prior
from jaxals.machines.sequence.table import MAX_TABLE_BYTES, SequenceTable

_MAX_CASES_PER_TABLE = 100
_MAX_PRINTED_DIGITS = 60


@dataclass
class SequenceCase(Case):
    machine: SequenceMachine
    sequence: IntegerSequence  # with the held-out terms
    training: IntegerSequence
    next_count: int

    def execute_program(self, program: Program) -> Execution:
        """Exact arithmetic decides the status: the device only filters."""
        execution = super().execute_program(program)
        if execution.status in (Status.OUT_OF_STEPS, Status.LOOPS):
            return execution
        if message := self._describe_mismatch(program, self.training):
            return execution._replace(status=Status.FAILED, reward=0.0, message=message)
        if execution.status != Status.SOLVED:
            message = (
                "The program gives every term, but has no Kt: it reaches "
                f"2^{VALUE_BITS} in the first terms, or is nested too deeply for the device."
            )
            return execution._replace(status=Status.SOLVED, steps=None, reward=1.0, message=message)
        return execution

    def describe_refutation(self, program: Program) -> str | None:
        if self.training == self.sequence:
            return None
        return self._describe_mismatch(program, self.sequence, len(self.training.terms))

    def get_report_fields(self, program: Program) -> Fields:
        sequence, max_work = self.sequence, self.machine.max_term_work
        inputs = f"x = 0 is index {sequence.start}"
        if sequence.step < 0:
            inputs += f", and x = 1 is index {sequence.start - 1}"
        return {
            "python": sequence.generate_python(program),
            "inputs": inputs if sequence.start or sequence.step < 0 else None,
            "next_terms": tuple(sequence.predict_next_terms(program, self.next_count, max_work)),
            "terms": len(self.training.terms),
            "held_out": len(sequence.terms) - len(self.training.terms),
        }

    def get_code_length_fields(self, code_length: float) -> Fields:
        term_count, term_bits = len(self.training.terms), self.training.count_literal_bits()
        support = f"{term_count:,} terms of {term_bits:,.1f} bits in all"
        support += f", against a code length of {code_length:.1f} bits"
        if term_bits < code_length:
            support += ": too few to rule out a coincidence"
        return {"code_length": code_length, "term_bits": term_bits, "support": support}

    def describe_state(self, state: SequenceState) -> str:
        if state.builder.open_count:
            return f"{state.builder.open_count} open arguments"
        term_count, (low, high) = self.machine.get_output(state)
        term = (int(high) ^ 2**31) - 2**31 << 32 | int(low)
        return f"f({term_count - 1}) = {term}" if term_count else "computing f(0)"

    def _describe_mismatch(
        self, program: Program, sequence: IntegerSequence, start: int = 0
    ) -> str | None:
        indices = range(start, len(sequence.terms))
        terms = iterate_terms(program, indices, self.machine.max_term_work)
        for index in indices:
            actual, expected = next(terms, None), sequence.terms[index]
            if actual != expected:
                value = "undefined or exceeds --max-term-work"
                if actual is not None:
                    value = _format_term(actual) if is_printable(actual) else "too large to print"
                return (
                    f"The program is right on the first {index:,} of {len(sequence.terms):,} "
                    f"terms: f({index}) should be {_format_term(expected)}, but is {value}."
                )
        return None


def load_problem(
    sources: list[str],
    name: Annotated[
        list[str] | None, Option(help="Take this sequence, such as A000142, from a table.")
    ] = None,
    hold_out: Annotated[int, Option(help="Use this many final terms only as a test.")] = 0,
    next_count: Annotated[int, Option("--next", help="Print this many further terms.")] = 5,
    max_length: MaxLength = MAX_LENGTH,
    max_term_work: Annotated[
        int, Option(help="The most nodes that the exact check evaluates for one term.")
    ] = MAX_TERM_WORK,
) -> Problem:
    """A program that generates an integer sequence, exactly on terms of any size."""
    require_between("--next", next_count, 0, MAX_TERM_COUNT)
    machine, cases = SequenceMachine(max_length, max_term_work), list[Case]()
    for file in sources:
        text = read_text(file, MAX_TABLE_BYTES)
        with storage.prefix_errors(file):
            for label, sequence in _iterate_sequences(text, name or []):
                terms = sequence.terms
                require_between("--hold-out", hold_out, 0, len(terms) - 1)
                training = replace(sequence, terms=terms[: len(terms) - hold_out])
                task = training.task()
                cases.append(
                    SequenceCase(label or file, machine, task, sequence, training, next_count)
                )
    default_prior = partial(load_sequence_prior, machine)
    return Problem(machine, cases, default_prior=default_prior, task_option="--name")


def _iterate_sequences(text: str, names: list[str]) -> Iterator[tuple[str, IntegerSequence]]:
    if not (names or is_table(text)):
        yield "", IntegerSequence.parse(text)
        return
    table = SequenceTable.parse(text)
    if not names and len(table) > _MAX_CASES_PER_TABLE:
        raise InputError(f"there are {len(table):,} sequences: choose with --name, or use mine")
    for index in map(table.find_index, names) if names else range(len(table)):
        yield table.names[index], IntegerSequence(tuple(table.get_terms(index)))


def _format_term(term: int) -> str:
    text = str(term)
    if len(text) <= _MAX_PRINTED_DIGITS:
        return text
    return f"{text[: _MAX_PRINTED_DIGITS // 2]}...{text[-_MAX_PRINTED_DIGITS // 2 :]}"


COMMAND = MachineCommand("FILE", load_problem)
