"""The `turing` machine on the command line."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer
from typer import Option

from jaxals import Derivation
from jaxals.cli import options
from jaxals.cli.commands.census import print_census
from jaxals.cli.invocation import LongInvocation
from jaxals.cli.problem import Case, Execution, MachineCommand, Problem, Program
from jaxals.cli.report import Fields
from jaxals.errors import require_between
from jaxals.machine import MAX_STEPS
from jaxals.machines import TuringRun, halting_census, run_turing, save_distribution
from jaxals.machines.turing.machine import (
    MAX_STATES,
    MAX_TAPE,
    TuringMachine,
    TuringState,
    parse_bits,
    split_transitions,
)
from jaxals.priors.interface import AnyPrior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STATES_HELP = "The number of states, excluding the halt state."
_DEFAULT_STATES, _DEFAULT_HALT_WITHIN = 4, 1024
_MAX_CELLS = 2 * MAX_STATES
_ANY = "any"
_MAX_PRINTED_STEPS = 40
_MAX_PLOTTED_STEPS = 1000


@dataclass
class TuringCase(Case):
    machine: TuringMachine
    has_figure = draws_trace = True

    def prepare_program(self, program: Program) -> Program:
        return self.machine.fill_open_cells(program)

    def get_report_fields(self, program: Program) -> Fields:
        return {"output": self.machine.output(self.task, program, self.max_steps)}

    def render_text(self, program: Program) -> str:
        history = self.machine.history(
            self.task, program, min(self.max_steps, _MAX_PRINTED_STEPS + 1)
        )
        lines = []
        for step, (tape, head, state) in enumerate(zip(*history, strict=True)):
            squares = ["01."[symbol] for symbol in tape]
            lines.append(f"{step:3}  {self._format_tape(squares, head, state)}")
        lines[_MAX_PRINTED_STEPS + 1 :] = ["..."] * (len(lines) > _MAX_PRINTED_STEPS + 1)
        return "\n".join(lines)

    def create_figure(self, program: Program) -> "Figure":
        from jaxals import plots

        step_count = min(self.max_steps, _MAX_PLOTTED_STEPS)
        return plots.space_time(self.machine.history(self.task, program, step_count))

    def describe_state(self, state: TuringState) -> str:
        return self._format_tape(list(state.visited()), int(state.head), int(state.cell) >> 1)

    def _format_tape(self, squares: list[str], head: int, state: int) -> str:
        letter = self.machine.letters[state]
        columns = [f" {square} " for square in squares]
        if state < self.machine.states:
            columns[head] = f"[{squares[head]}]"
        return f"{letter} {''.join(columns)}".rstrip()


@dataclass
class LongRunCase(TuringCase):
    """`run turing any`. Its task serves only the pictures and the trace of the first steps."""

    halt_within: int
    _run: TuringRun = field(init=False)

    def execute_program(self, program: Program) -> Execution:
        self._run = run = run_turing(self.machine, program, min(self.max_steps, self.halt_within))
        return Execution(run.status, run.steps, float(run.output is not None), run.instructions)

    def compute_code_length(self, program: Program, prior: AnyPrior) -> float:
        cells = np.array(self._run.cells_read, np.int32)
        return prior.compute_code_length(Derivation(cells, 0 * cells, 0 * cells, program[cells]))

    def get_report_fields(self, program: Program) -> Fields:
        return {"output": self._run.output}


def load_problem(
    sources: list[str],
    context: typer.Context,
    states: Annotated[
        int | None,
        Option(help=_STATES_HELP, show_default=f"{_DEFAULT_STATES}, or what the given program has"),
    ] = None,
    max_length: Annotated[
        int, Option(help="The maximum number of cells: two per state.")
    ] = _MAX_CELLS,
    halt_within: Annotated[
        int | None,
        Option(
            help=f"The step cap for the STRING '{_ANY}'.",
            show_default=f"{_DEFAULT_HALT_WITHIN}; --max-steps for run",
        ),
    ] = None,
) -> Problem:
    """Turing machines that halt with STRING on the visited tape; 'any' accepts every output."""
    text = context.params.get("program")
    if states is None:
        states = max(_DEFAULT_STATES, len(split_transitions(text)) // 2 if text else 0)
    if halt_within is None:
        halt_within = MAX_STEPS if text else _DEFAULT_HALT_WITHIN
    require_between("--max-length", max_length, 2, _MAX_CELLS)
    require_between("the number of states", states, 1, MAX_STATES)
    require_between("--halt-within", halt_within, 1, MAX_STEPS if text else MAX_TAPE)
    names = [_ANY if string.lower() == _ANY else parse_bits(string) for string in sources]
    step_cap = min(halt_within, MAX_TAPE)
    tape = max(step_cap if name == _ANY else len(name) for name in names)
    machine = TuringMachine(min(states, max_length // 2), tape)
    if text and names == [_ANY]:
        return Problem(
            machine, [LongRunCase(_ANY, machine, machine.halting(step_cap), halt_within)]
        )
    tasks = [machine.halting(step_cap) if name == _ANY else machine.task(name) for name in names]
    cases: list[Case] = [
        TuringCase(name, machine, task) for name, task in zip(names, tasks, strict=True)
    ]
    return Problem(machine, cases)


def run_census(
    invocation: LongInvocation,
    states: Annotated[int, Option(help=_STATES_HELP)],
    max_steps: options.MaxSteps,
    distribution: Annotated[
        Path | None, Option(help="Write how often each output occurs to this CSV file.")
    ] = None,
    keep: options.Keep = 0,
) -> bool:
    """Count the Turing machines that halt on a blank tape."""
    outputs = distribution is not None
    census = invocation.run_with_progress(
        halting_census, states, max_steps, outputs=outputs, keep=keep
    )
    if census.complete:
        invocation.write_file(distribution, "distribution", partial(save_distribution, census))
    print_census(census, invocation.as_json)
    return census.complete


COMMAND = MachineCommand("STRING", load_problem, run_census)
