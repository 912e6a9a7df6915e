"""`jaxals run`."""

import itertools
import math
from typing import Annotated

from typer import Option

import jaxals
from jaxals import Status
from jaxals.cli import options
from jaxals.cli.invocation import Invocation
from jaxals.cli.problem import Case, Problem, Program
from jaxals.cli.report import Fields, get_timing_fields, print_text
from jaxals.engine.timing import Stopwatch
from jaxals.errors import require_between
from jaxals.machine import MAX_STEPS

_MAX_TRACE_ROWS = 10_000


def run_program(
    problem: Problem,
    invocation: Invocation,
    program: Annotated[str, Option(help="The program's text.")],
    max_steps: options.MaxSteps = options.RUN_MAX_STEPS,
    prior: options.PriorFile = None,
    trace: Annotated[bool, Option("--trace", help="Print the run step by step.")] = False,
    plot: options.Plot = None,
) -> bool:
    """Run one program."""
    require_between("max_steps", max_steps, 1, MAX_STEPS)
    machine, case, stopwatch = problem.machine, problem.get_single_case(plot), Stopwatch()
    parsed, loaded_prior = machine.parse(program), problem.load_prior(prior)
    tokens = case.prepare_program(parsed)
    execution = case.execute_program(tokens)
    solved = execution.status == Status.SOLVED
    refutation = case.describe_refutation(tokens) if solved else None
    fields: Fields = {
        "status": "refuted" if refutation else execution.status.name.lower().replace("_", " "),
        "program": machine.format(parsed),
        "steps": execution.steps,
        "reward": execution.reward,
    }
    if message := refutation or execution.message:
        fields["message"] = message
    if solved and execution.steps:
        bits = case.compute_code_length(tokens, loaded_prior)
        fields |= {"kt": bits + math.log2(execution.steps), "probability": 2**-bits}
        fields |= case.get_code_length_fields(bits)
    if trace:
        row_count = min(execution.instruction_count, _MAX_TRACE_ROWS)
        fields["trace"] = _collect_trace(case, tokens, row_count)
        fields["instructions_not_shown"] = (
            execution.instruction_count - len(fields["trace"]) or None
        )
        if not invocation.as_json:
            for row in fields["trace"]:
                print_text("{steps:7,}  {cell:>4}  {instruction:24}{state}".format_map(row))
    invocation.report_program(case, tokens, fields | get_timing_fields(stopwatch), plot)
    return solved and not refutation


def _collect_trace(case: Case, program: Program, row_count: int) -> list[Fields]:
    language = case.machine.language
    steps = jaxals.trace(case.machine, case.task, program, case.max_steps)
    return [
        {
            "steps": step.steps,
            "cell": language.cell_labels[step.cell],
            "instruction": language.names[step.token],
            "state": case.describe_state(step.state),
        }
        for step in itertools.islice(steps, row_count)
    ]
