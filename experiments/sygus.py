"""SyGuS files solved by jaxals and by cvc5. cvc5 checks every answer of jaxals against its file."""

import json
import math
import os
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

import jaxals
from experiments.common import RESULTS_DIRECTORY, OutOption, ReportWriter, format_table
from experiments.cvc5_solver import run_script
from jaxals.machines import Sygus
from jaxals.machines.sygus.syntax import Node, parse_nodes
from jaxals.storage import read_text


class Solver(StrEnum):
    COMMAND = "command"  # `jaxals solve sygus --first`, one process per file
    LIBRARY = "library"  # `jaxals.search(first=True)`, all files in this process
    CVC5 = "cvc5"  # one process per file


class Outcome(NamedTuple):
    program: str | None
    cpu_seconds: float  # of all threads, with start-up and compilation
    wall_seconds: float  # likewise
    search_seconds: float | None  # without start-up and compilation; cvc5 does not report it


def start_clocks(scope: int) -> Callable[[], tuple[float, float]]:
    """A function that returns the CPU seconds of a `resource` scope, and wall seconds, from now."""

    def read_clocks() -> tuple[float, float]:
        usage = resource.getrusage(scope)
        return usage.ru_utime + usage.ru_stime, time.perf_counter()

    start_cpu, start_wall = read_clocks()

    def measure_seconds() -> tuple[float, float]:
        cpu, wall = read_clocks()
        return cpu - start_cpu, wall - start_wall

    return measure_seconds


def convert_to_version_2(text: str) -> list[Node]:
    """The commands of a file. cvc5 no longer reads version 1."""
    commands = parse_nodes(re.sub(r"\(\s*BitVec\b", "(_ BitVec", text))
    for index, command in enumerate(commands):
        if command.head == "synth-fun" and len(command.items) == 5:
            *signature, grammar = command.items
            declarations = tuple(rule._replace(items=rule.items[:2]) for rule in grammar.items)
            items = *signature, grammar._replace(items=declarations), grammar
            commands[index] = command._replace(items=items)
    return commands


def confirm_solution(text: str, program: str) -> bool:
    """Whether cvc5 proves every constraint of a file, with `program` as its function's body."""
    lines, constraints = ["(set-logic ALL)"], []
    for command in convert_to_version_2(text):
        if command.head == "define-fun":
            lines.append(str(command))
        elif command.head == "synth-fun":
            lines.append(f"(define-fun {' '.join(map(str, command.items[1:4]))} {program})")
        elif command.head == "constraint":
            constraints.append(str(command.items[1]))
    lines += [f"(assert (not (and true {' '.join(constraints)})))", "(check-sat)"]
    return run_script("\n".join(lines), is_sygus=False).strip() == "unsat"


def solve_with_command(file: Path, time_limit: float, cache_directory: str) -> Outcome:
    options = ["--first", "--json", "--time-limit", str(time_limit)]
    measure_seconds = start_clocks(resource.RUSAGE_CHILDREN)
    process = subprocess.run(
        [sys.executable, "-m", "jaxals", "solve", "sygus", file, *options],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache_directory},
        stdout=subprocess.PIPE,
        check=False,
    )
    if not process.stdout:
        raise RuntimeError(f"jaxals ended with exit code {process.returncode} on {file}")
    report = json.loads(process.stdout)
    return Outcome(report["program"], *measure_seconds(), report["seconds"])


def solve_with_library(file: Path, time_limit: float) -> Outcome:
    measure_seconds, sygus = start_clocks(resource.RUSAGE_SELF), Sygus.read(file)
    result = jaxals.search(sygus.machine, sygus.task(), first=True, time_limit=time_limit)
    return Outcome(result.text, *measure_seconds(), result.seconds)


def solve_with_cvc5(file: Path, time_limit: float) -> Outcome:
    """cvc5 has one thread. Its limit is in CPU seconds, so that other load takes none of it."""
    text = "\n".join(map(str, convert_to_version_2(read_text(file))))
    script = f'ulimit -c 0; ulimit -S -t {math.ceil(time_limit)}; exec "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, "-m", "experiments.cvc5_solver"]
    measure_seconds = start_clocks(resource.RUSAGE_CHILDREN)
    process = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=False)
    seconds, output = measure_seconds(), process.stdout
    if process.returncode != -signal.SIGXCPU:
        process.check_returncode()
    # The answer is a list with one define-fun, or a word such as `infeasible`.
    answers = [node.items[0].items[-1] for node in parse_nodes(output) if node.items]
    return Outcome(str(answers[0]) if answers else None, *seconds, None)


def summarize_outcomes(solver: Solver, outcomes: Sequence[Outcome]) -> list[list[object]]:
    solved = [each for each in outcomes if each.program]
    rows: list[list[object]] = [
        ["solved, and confirmed by cvc5", f"{len(solved)} of {len(outcomes)}"],
        ["CPU seconds, solved files", f"{sum(outcome.cpu_seconds for outcome in solved):.2f}"],
        ["wall seconds, solved files", f"{sum(each.wall_seconds for each in solved):.2f}"],
    ]
    if solver != Solver.CVC5:
        total = sum(each.search_seconds or 0 for each in solved)
        overheads = [each.wall_seconds - (each.search_seconds or 0) for each in outcomes]
        rows.append(["search seconds, solved files", f"{total:.2f}"])
        rows.append(["start-up seconds, first file", f"{overheads[0]:.2f}"])
        if later := overheads[1:]:
            figures = f"{later[0]:.2f}, {statistics.median(later):.2f}, {max(later):.2f}"
            rows.append(["start-up seconds, later files: second, median, most", figures])
    scope = resource.RUSAGE_SELF if solver == Solver.LIBRARY else resource.RUSAGE_CHILDREN
    peak_bytes = resource.getrusage(scope).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [*rows, ["peak memory, GB", f"{peak_bytes / 1e9:.2f}"]]


def main(
    files: list[Path],
    solver: Solver = Solver.COMMAND,
    time_limit: Annotated[float, typer.Option(help="Seconds for each file.")] = 10,
    out: OutOption = RESULTS_DIRECTORY,
) -> None:
    """Solve each file in turn, starting with an empty compilation cache."""
    writer, outcomes, rows = ReportWriter(f"sygus_{solver}", out), [], []
    with tempfile.TemporaryDirectory() as cache_directory:
        for file in files:
            match solver:
                case Solver.COMMAND:
                    outcome = solve_with_command(file, time_limit, cache_directory)
                case Solver.LIBRARY:
                    outcome = solve_with_library(file, time_limit)
                case Solver.CVC5:
                    outcome = solve_with_cvc5(file, time_limit)
            if outcome.program and not confirm_solution(read_text(file), outcome.program):
                raise RuntimeError(f"cvc5 rejects {outcome.program} for {file}")
            outcomes.append(outcome)
            times = ["" if each is None else f"{each:.3f}" for each in outcome[1:]]
            rows.append([file.name, *times, outcome.program or "unsolved"])
            typer.echo(" ".join(rows[-1][:3]), err=True)
    header = "file", "CPU seconds", "wall seconds", "search seconds", "program"
    details = format_table(header, rows)
    writer.write(details + "\n" + format_table(["", solver], summarize_outcomes(solver, outcomes)))


if __name__ == "__main__":
    typer.run(main)
