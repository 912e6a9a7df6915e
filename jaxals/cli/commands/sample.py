"""`jaxals sample`."""

from typing import Annotated

from typer import Option

import jaxals
from jaxals.cli import options
from jaxals.cli.invocation import LongInvocation
from jaxals.cli.problem import Problem
from jaxals.cli.report import Fields, get_schedule_fields, get_timing_fields, print_report


def sample_programs(
    problem: Problem,
    invocation: LongInvocation,
    runs: Annotated[int, Option(help="The number of programs to draw.")] = 10**6,
    seed: options.Seed = 0,
    min_steps: Annotated[int, Option(help="The lowest and most probable step limit.")] = 1024,
    max_steps: options.MaxSteps = 2**20,
    keep: options.Keep = 20,
    prior: options.PriorFile = None,
) -> bool:
    """Draw programs from the prior, and list those that solve the task."""
    case = problem.get_single_case()
    sampling = invocation.run_with_progress(
        jaxals.sample,
        problem.machine,
        case.task,
        problem.load_prior(prior),
        runs=runs,
        seed=seed,
        min_steps=min_steps,
        max_steps=max_steps,
        keep=keep,
    )
    samples = []
    for sample in sampling.samples:
        entry = {name: value for name, value in sample._asdict().items() if name != "text"}
        status = "refuted" if case.describe_refutation(sample.program) else "solved"
        entry |= {"program": sample.text, "status": status}
        samples.append(entry | case.get_report_fields(sample.program))
    fields = {"runs": sampling.runs, "solutions": sampling.solutions, "samples": samples}
    fields |= get_schedule_fields(sampling)
    table = _format_samples(samples) if samples else None
    print_report(fields | get_timing_fields(sampling), invocation.as_json, table)
    return sampling.solutions > 0 and {entry["status"] for entry in samples} != {"refuted"}


def _format_samples(samples: list[Fields]) -> str:
    row = "{run:11,}  {probability:11.3e}  {limit:9,}  {limit_probability:15.3g}  {program}"
    lines = ["        run  probability      limit  its probability  program"]
    lines += [
        row.format_map(entry) + "  (refuted)" * (entry["status"] == "refuted") for entry in samples
    ]
    return "\n".join(lines)
