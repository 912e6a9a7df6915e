"""`jaxals census`."""

import jaxals
from jaxals.cli import options
from jaxals.cli.invocation import LongInvocation
from jaxals.cli.problem import Problem
from jaxals.cli.report import get_schedule_fields, get_timing_fields, print_report

_REPORTED_ATTRIBUTES = "complete", "programs", "solutions", "longest", "runs", "instructions"


def count_solutions(
    problem: Problem,
    invocation: LongInvocation,
    max_steps: options.MaxSteps,
    keep: options.Keep = 0,
) -> bool:
    """Count all the programs that solve the task."""
    task = problem.get_single_case().task
    census = invocation.run_with_progress(
        jaxals.census, problem.machine, task, max_steps=max_steps, keep=keep
    )
    print_census(census, invocation.as_json)
    return census.complete


def print_census(census: jaxals.Census, as_json: bool) -> None:
    fields = {name: getattr(census, name) for name in _REPORTED_ATTRIBUTES}
    fields |= get_schedule_fields(census)
    fields["kept"] = [
        {"program": solution.text, "steps": solution.steps, "programs": solution.programs}
        for solution in census.kept
    ]
    listing = "\n".join(solution.text for solution in census.kept)
    print_report(fields | get_timing_fields(census), as_json, listing)
