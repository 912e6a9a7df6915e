"""`jaxals solve`."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import jaxals
from jaxals import Result
from jaxals.cli import options
from jaxals.cli.invocation import LongInvocation
from jaxals.cli.problem import Case, Problem
from jaxals.cli.report import Fields, print_text
from jaxals.machine import MAX_STEPS
from jaxals.solvers.search import DEFAULT_MAX_MEMORY


def solve_task(
    problem: Problem,
    invocation: LongInvocation,
    top: Annotated[int | None, Option(help="List this many solutions, least Kt first.")] = None,
    max_phase: options.MaxPhase = None,
    max_steps: options.MaxSteps = MAX_STEPS,
    max_memory: Annotated[
        int, Option(help="The most bytes that bottom-up search of a grammar stores on each device.")
    ] = DEFAULT_MAX_MEMORY,
    prior: options.PriorFile = None,
    save: Annotated[Path | None, Option(help="Write the result to this JSON file.")] = None,
    plot: options.Plot = None,
) -> bool:
    """Find the program of least Kt."""
    case = problem.get_single_case(plot)
    loaded_prior = problem.load_prior(prior)
    with ThreadPoolExecutor(max_workers=1) as background:
        # A compilation keeps only one core busy, so the drawing's can run beside the search's.
        if case.draws_trace and not invocation.as_json:
            background.submit(list, jaxals.trace(case.machine, case.task, np.zeros(0, np.int32)))
        result = invocation.run_with_progress(
            jaxals.search,
            problem.machine,
            case.task,
            loaded_prior,
            max_phase=max_phase,
            max_steps=max_steps,
            max_memory=max_memory,
            top_k=1 if top is None else top,
            **problem.search_options,
        )
    result, fields = verify_result(case, result)
    if top is not None:
        fields |= _get_top_fields(case, result)
        if not invocation.as_json and result.solutions:
            print_text(_format_solutions(fields["solutions"]) + "\n")
    invocation.write_file(save, "result", result.save)
    invocation.report_program(case, result.program, fields, plot)
    if result.status == "feasible":
        invocation.signal_number = 0  # A solution is a success, whatever stopped the search.
    return result.status in ("solved", "feasible")


def _get_top_fields(case: Case, result: Result) -> Fields:
    solutions = [
        {
            "program": each.text,
            "kt": each.kt,
            "steps": each.steps,
            "refuted": bool(case.describe_refutation(each.program)),
        }
        for each in result.solutions
    ]
    return {"solutions": solutions} | ({"limits": result.limits} if result.limits else {})


def _format_solutions(solutions: list[Fields]) -> str:
    row = "{kt:8.4f}  {steps:11,}  {program}"
    lines = [row.format_map(each) + "  (refuted)" * each["refuted"] for each in solutions]
    return "\n".join(["      Kt        steps  program", *lines])


def verify_result(case: Case, result: Result) -> tuple[Result, Fields]:
    """Check a result on the held-out data. Returns it with its final status, and its report."""
    refutation = None if result.program is None else case.describe_refutation(result.program)
    if refutation:
        result = replace(result, status="refuted")
    omitted = {"tokens", "reward", "step_cap", "machine_limits", "runners_up"} | (
        {"ruled_out", "message", "limits"} if result.solved else set()
    )
    fields = result.to_json() | {"message": refutation or result.message}
    if result.kt is not None and result.steps:
        fields |= case.get_code_length_fields(result.kt - math.log2(result.steps))
    return result, {name: value for name, value in fields.items() if name not in omitted}
