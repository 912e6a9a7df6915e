"""`jaxals mine`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxals
from jaxals.cli import options
from jaxals.cli.invocation import LongInvocation
from jaxals.cli.problem import Problem, Program
from jaxals.cli.report import Fields, get_timing_fields, print_report
from jaxals.cli.solutions_file import SolutionsFile
from jaxals.learning.mining import DEFAULT_MAX_PROGRAMS, create_mining_prior
from jaxals.machines import SequenceMachine, SequenceTable


class MiningPriorType(StrEnum):
    UNIFORM = "uniform"
    ADDRESS = "address"
    CONTEXT = "context"


def mine_sequences(
    source: Annotated[str, Argument(metavar="FILE")],
    invocation: LongInvocation,
    save_solutions: Annotated[
        Path | None,
        Option(
            "--save", help="Keep the solutions in this JSON Lines file, and start from its own."
        ),
    ] = None,
    max_programs: Annotated[
        int | None,
        Option(
            help="Stop after the round that reaches this many programs.",
            show_default=f"{DEFAULT_MAX_PROGRAMS:,}, or none with --time-limit",
        ),
    ] = None,
    seed: options.Seed = 0,
    prior_type: Annotated[
        MiningPriorType | None,
        Option(help="The prior to refit; uniform is never refitted.", show_default="context"),
    ] = None,
    vary: Annotated[bool, Option(help="Try variants of the solutions.")] = True,
    max_length: options.MaxLength = SequenceMachine.max_length,
    prior: options.PriorFile = None,
    save_prior: Annotated[
        Path | None, Option(help="Write the final prior to this JSON file.")
    ] = None,
    plot: options.Plot = None,
) -> bool:
    """Find programs for the sequences of an OEIS `stripped` table, plain or gzipped."""
    machine = SequenceMachine(max_length)
    first_prior = _load_first_prior(machine, prior, prior_type)
    table = SequenceTable.read(source)
    solutions = SolutionsFile(machine, table.names, table)
    if save_solutions and save_solutions.exists():
        solutions.load(save_solutions)

    def save_programs(programs: dict[int, Program]) -> None:
        solutions.add_programs(programs)
        invocation.write_file(save_solutions, "list of solutions", solutions.save)

    mining = invocation.run_with_progress(
        jaxals.mine,
        machine,
        table,
        first_prior,
        max_programs=max_programs,
        seed=seed,
        refit=prior_type != MiningPriorType.UNIFORM,
        vary=vary,
        known=[*solutions.programs.values()],
        on_solutions=save_programs,
    )
    save_programs(mining.solutions)
    if mining.solutions:
        invocation.write_file(save_prior, "prior", lambda path: mining.prior.save(path, base=prior))
    fields: Fields = {
        "task_count": len(table),
        "solved_count": len(solutions.programs),
        "programs": mining.history[-1].programs if mining.history else 0,
        "history": [each._asdict() for each in mining.history],
    }
    print_report(fields | get_timing_fields(mining), invocation.as_json)
    if plot:
        from jaxals import plots

        invocation.write_picture(plot, lambda: plots.mining(mining))
    return bool(solutions.programs)


def _load_first_prior(
    machine: SequenceMachine, path: Path | None, prior_type: MiningPriorType | None
) -> jaxals.Prior | jaxals.ContextPrior:
    if path is None:
        is_context = prior_type in (None, MiningPriorType.CONTEXT)
        return create_mining_prior(machine) if is_context else jaxals.Prior.uniform(machine)
    if prior_type == MiningPriorType.UNIFORM:
        raise jaxals.InputError("--prior-type uniform takes no --prior")
    learned_type = options.PriorType(prior_type) if prior_type else None
    return Problem(machine, []).load_learning_prior(path, learned_type, order=None)
