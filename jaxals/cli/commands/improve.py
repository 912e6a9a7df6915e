"""`jaxals improve`."""

from enum import StrEnum
from typing import Annotated, Any

import numpy as np
from typer import Option

import jaxals
from jaxals.cli import options
from jaxals.cli.invocation import LongInvocation
from jaxals.cli.problem import Problem
from jaxals.cli.report import Fields, get_timing_fields

_GAMMA = options.get_default(jaxals.improve, "gamma")
_CLIMBERS = options.get_default(jaxals.hill_climb, "climbers")
_MUTANTS = options.get_default(jaxals.hill_climb, "mutants")
_RESTART_THRESHOLD = options.get_default(jaxals.hill_climb, "patience")
_MAX_EVALUATIONS = options.get_default(jaxals.hill_climb, "max_evaluations")


class Method(StrEnum):
    ALS = "als"
    HILL_CLIMB = "hill-climb"


class Mutation(StrEnum):
    RANDOM = "random"
    SYSTEMATIC = "systematic"


def _create_option(help_text: str) -> Any:
    return Option(help=help_text, rich_help_panel="Hill-climbing")


def improve_reward(
    problem: Problem,
    invocation: LongInvocation,
    method: Annotated[Method, Option(help="How to search for a better program.")] = Method.ALS,
    max_steps: options.MaxSteps = options.RUN_MAX_STEPS,
    target: Annotated[float | None, Option(help="Stop at this reward.")] = None,
    gamma: options.Gamma = _GAMMA,
    share: options.Share = 0.0,
    max_phase: options.MaxPhase = None,
    seed: options.Seed = 0,
    mutation: Annotated[Mutation, _create_option("How mutants are chosen.")] = Mutation.RANDOM,
    climbers: Annotated[int, _create_option("Independent climbers.")] = _CLIMBERS,
    mutants: Annotated[int, _create_option("Mutants per climber and round.")] = _MUTANTS,
    patience: Annotated[
        int, _create_option("Restart a climber after this many mutants without a gain.")
    ] = _RESTART_THRESHOLD,
    max_evaluations: Annotated[
        int, _create_option("Stop after this many runs.")
    ] = _MAX_EVALUATIONS,
    prior: options.PriorFile = None,
    prior_type: options.PriorTypeOption = None,
    order: options.Order = None,
    plot: options.Plot = None,
) -> bool:
    """Raise a graded reward, one better program after another."""
    case = problem.get_single_case(plot)
    arguments = problem.machine, case.task, problem.load_learning_prior(prior, prior_type, order)
    settings: dict[str, Any] = {"max_steps": max_steps, "target": target}
    if method == Method.ALS:
        settings |= {"gamma": gamma, "share": share, "max_phase": max_phase}
        best = invocation.run_with_progress(jaxals.improve, *arguments, **settings)
    elif invocation.batch_size is not None:
        raise jaxals.InputError(
            "hill-climbing's batch is --climbers times --mutants, not --batch-size"
        )
    else:
        settings |= {"seed": seed, "mutation": mutation.value, "max_evaluations": max_evaluations}
        settings |= {"climbers": climbers, "mutants": mutants, "patience": patience}
        best = invocation.run_with_progress(jaxals.hill_climb, *arguments, **settings)
    history = [
        {
            "program": problem.machine.format(np.array(tokens, np.int32)),
            "reward": reward,
            "evaluations": evaluations,
        }
        for tokens, reward, evaluations, _ in best.history
    ]
    fields: Fields = {"reached": best.reached, "program": best.text, "reward": best.reward}
    fields |= {"evaluations": best.evaluations, "history": history} | get_timing_fields(best)
    refutation = None
    if best.program is None:
        fields["message"] = "No program within the limits earned more than the initial reward."
    elif best.reached and (refutation := case.describe_refutation(best.program)):
        fields |= {"status": "refuted", "message": refutation}
    invocation.report_program(case, best.program, fields, plot)
    return best.reached and not refutation
