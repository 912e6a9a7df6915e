"""Times jaxals beside one-core C, and on a GPU beside CUDA, that takes the same shortcuts.

Each row goes to standard error as soon as it is measured. A row whose sources give different
answers is left out of the tables, and the exit status is then 1.
"""

import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import jax
import typer

from experiments.benchmark import comparison, contexts, overheads, shortcuts, workloads
from experiments.benchmark.timing import BenchmarkError
from experiments.common import (
    RESULTS_DIRECTORY,
    OutOption,
    QuickOption,
    ReportWriter,
    format_row,
    format_table,
)


@dataclass
class TableRunner:
    """Measures the rows whose names match `pattern`, and collects the report's sections."""

    pattern: str
    sections: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add_table[T](
        self, header: list[str], entries: Mapping[str, T], measure: Callable[[str, T], list[str]]
    ) -> None:
        names, rows = [name for name in entries if re.search(self.pattern, name)], []
        if names:
            typer.echo(format_table(header, []), err=True, nl=False)
        for name in names:
            try:
                rows.append(measure(name, entries[name]))
                typer.echo(format_row(rows[-1]), err=True, nl=False)
            except (BenchmarkError, subprocess.CalledProcessError) as error:
                self.failures.append(f"FAILED {name}: {error}\n")
                typer.echo(self.failures[-1], err=True, nl=False)
        if rows:
            self.sections.append(format_table(header, rows))


def add_workload_table(
    runner: TableRunner, factories: workloads.WorkloadFactories, directory: Path, commands: bool
) -> None:
    cuda = jax.default_backend() == "gpu" and shutil.which("nvcc") is not None
    if jax.default_backend() == "gpu" and not cuda:
        runner.sections.append("The CUDA baselines did not run: nvcc is not on PATH.\n")
    columns = comparison.COLUMNS + (comparison.CUDA_COLUMNS if cuda else [])
    maze_ratios: list[float] = []
    library_seconds: dict[str, float] = {}

    def measure_row(name: str, build_workload: Callable[[], workloads.Workload]) -> list[str]:
        workload = build_workload()
        measured = comparison.measure_workload(workload, directory, commands=commands, cuda=cuda)
        if workload.in_maze_mean:
            maze_ratios.append(measured.get_ratio(measured.c_baseline))
        if measured.library:
            library_seconds[name] = measured.library["seconds"]
        cells = measured.format_cells()
        return [name + workload.name_suffix, *(cells.get(column, "") for column in columns)]

    runner.add_table(["work", *columns], factories, measure_row)
    if maze_ratios:
        runner.sections.append(
            f"Geometric mean of the ratios for mazes of Kt {workloads.FRESH_MIN_KT} or more: "
            f"{statistics.geometric_mean(maze_ratios):.2f} over {len(maze_ratios)}, "
            f"from {min(maze_ratios):.2f} to {max(maze_ratios):.2f}.\n"
        )
    default, lockstep = workloads.LARGE_MAZE, workloads.LOCKSTEP_LARGE_MAZE
    if {default, lockstep} <= library_seconds.keys():
        speed_up = library_seconds[lockstep] / library_seconds[default]
        runner.sections.append(
            f"On `{default}` the default schedule is {speed_up:.2f} times as fast as lockstep. "
            "Below 1, check that XLA still compiles its loop to one native function.\n"
        )


def main(
    quick: QuickOption = False,
    out: OutOption = RESULTS_DIRECTORY,
    only: Annotated[str, typer.Option(help="Time only rows that match this pattern.")] = "",
    seed: Annotated[int, typer.Option(help="For the fresh mazes and caps.")] = 100,
    public: Annotated[Path | None, typer.Option(help="Has santafe.trl and woods101.txt.")] = None,
    commands: Annotated[bool, typer.Option(help="Time the command line too.")] = True,
    long_mazes: Annotated[
        bool, typer.Option("--long-mazes", help="On a CPU too, add the two mazes meant for a GPU.")
    ] = False,
) -> None:
    writer, runner = ReportWriter("benchmark", out), TableRunner(only)
    with tempfile.TemporaryDirectory() as name:
        directory, factories = Path(name), workloads.list_small_workloads()
        if not quick:
            long_mazes |= jax.default_backend() == "gpu"
            factories |= workloads.list_large_workloads(seed, directory, public, long_mazes)
        add_workload_table(runner, factories, directory, commands)
        if not quick:
            runner.add_table(
                ["overhead", "measured"],
                overheads.list_overheads(directory, commands),
                lambda name, measure: [name, measure()],
            )
            runner.add_table(
                ["work", *contexts.COLUMNS],
                contexts.PROBLEMS,
                lambda name, build_problem: [name, *contexts.compare_rates(build_problem)],
            )
            runner.add_table(
                ["work", *shortcuts.COLUMNS],
                shortcuts.list_shortcut_comparisons(directory),
                lambda name, measure: [name, *measure()],
            )
    if not runner.sections and not runner.failures:
        raise typer.BadParameter(f"no row matches {only!r}", param_hint="--only")
    devices = f"Devices: {jax.device_count()} x {jax.devices()[0].device_kind}."
    writer.write("\n".join([*runner.sections, *runner.failures, devices]))
    if runner.failures:
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
