"""`jaxals learn`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import jaxals
from jaxals.cli import options
from jaxals.cli.commands.solve import verify_result
from jaxals.cli.files import is_same_file
from jaxals.cli.invocation import LongInvocation
from jaxals.cli.prior_file import InPlacePriorUpdate
from jaxals.cli.problem import Problem
from jaxals.cli.report import Fields, escape_text, get_timing_fields, print_diagnostic, print_report
from jaxals.machine import MAX_STEPS


def learn_prior(
    problem: Problem,
    invocation: LongInvocation,
    gamma: options.Gamma = 0.1,
    fit: Annotated[
        bool, Option("--fit", help="Fit the prior to all solutions so far, in place of Adapt.")
    ] = False,
    prior_type: options.PriorTypeOption = None,
    order: options.Order = None,
    reuse: Annotated[
        bool, Option("--reuse", help="Make recurring fragments cheap. It implies --fit.")
    ] = False,
    epochs: Annotated[int, Option(help="Passes over the tasks.")] = 1,
    ssa: Annotated[
        bool, Option("--ssa", help="Undo updates that are not followed by faster reward.")
    ] = False,
    share: options.Share = 0.0,
    max_phase: options.MaxPhase = None,
    max_steps: options.MaxSteps = MAX_STEPS,
    prior: options.PriorFile = None,
    save_prior: Annotated[
        Path | None, Option(help="Write the final prior to this JSON file.")
    ] = None,
    plot: options.Plot = None,
    plot_prior: options.Plot = None,
) -> bool:
    """Solve tasks in turn, and adapt the prior to each solution."""
    starting_prior, update = problem.load_learning_prior(prior, prior_type, order, reuse), None
    fit |= reuse
    if invocation.checkpoint and prior and save_prior and is_same_file(prior, save_prior):
        update = InPlacePriorUpdate(problem.machine, invocation.checkpoint, starting_prior)
        update.restore_starting_prior()
        starting_prior = update.starting_prior
    learning = invocation.run_with_progress(
        jaxals.learn,
        problem.machine,
        [case.task for case in problem.cases],
        starting_prior,
        gamma=None if fit else gamma,
        fit=fit,
        epochs=epochs,
        ssa=ssa,
        share=share,
        reward=problem.reward,
        max_phase=max_phase,
        max_steps=max_steps,
    )
    history = _get_history_fields(problem, learning, invocation.as_json)
    statuses = [entry["status"] for entry in history]

    def write_prior(path: Path) -> None:
        # With --ssa, every update may have been undone although tasks were solved.
        unchanged = learning.prior.to_json() == starting_prior.to_json()
        if update and not learning.complete:
            print_diagnostic(f"{path} is unchanged until learning completes: rerun to resume")
        elif path.exists() and (unchanged or "solved" not in statuses):
            print_diagnostic(f"{path} is unchanged: nothing was learned")
        else:
            if update:
                update.save_record(learning.prior)
            learning.prior.save(path, base=prior)

    invocation.write_file(save_prior, "prior", write_prior)
    fields: Fields = {
        "complete": learning.complete,
        "searches": len(history),
        "solved": statuses.count("solved"),
        "epoch_costs": learning.epoch_costs,
        "history": history,
    }
    table = _format_history(history)
    if isinstance(learning.prior, jaxals.ContextPrior):
        fragments = learning.prior.fragments
        fields["fragments"] = [{"text": each.text, "uses": each.uses} for each in fragments]
        lines = [f"{each.uses:5,}  {each.text}" for each in fragments]
        table += "\n".join(["", "", " uses  fragment", *lines]) if lines else ""
    print_report(fields | get_timing_fields(learning), invocation.as_json, table)
    if plot or plot_prior:
        from jaxals import plots

        invocation.write_picture(plot, lambda: plots.learning(learning))
        invocation.write_picture(plot_prior, lambda: plots.prior(learning.prior))
    return learning.complete and "solved" in statuses and "refuted" not in statuses


def _get_history_fields(
    problem: Problem, learning: jaxals.Learning, with_machine_fields: bool
) -> list[Fields]:
    history = []
    for episode in learning.history:
        case = problem.cases[episode.task - 1]
        result, result_fields = verify_result(case, episode.result)
        entry: Fields = {"epoch": episode.epoch, "task": episode.task, "name": case.name}
        entry |= result_fields
        entry |= {"undone": episode.undone_at is not None, "undone_at": episode.undone_at}
        if with_machine_fields and result.program is not None:
            entry |= case.get_report_fields(result.program)
        history.append(entry)
    return history


def _format_history(history: list[Fields]) -> str:
    """A table of the searches, then each distinct message of the unsolved ones."""
    lines = ["epoch  task        Kt     search steps  program"]
    for entry in history:
        kt = "" if entry["kt"] is None else f"{entry['kt']:.4f}"
        status = f"({entry['status']})" if entry["status"] != "solved" else None
        text = "  ".join(filter(None, [entry["program"], status, "(undone)" * entry["undone"]]))
        lines.append(
            f"{entry['epoch']:5}  {entry['task']:4}  {kt:>8}  {entry['search_steps']:15,}  {text}"
        )
    messages = dict.fromkeys(
        escape_text(f"{entry['name']}: {entry['message']}")
        for entry in history
        if "message" in entry
    )
    return "\n".join([*lines, "", *messages]).rstrip()
