"""Programs per second under a context prior, beside an address prior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jaxals
from experiments import bit_tricks
from experiments.benchmark.workloads import SEVEN_GOALS
from experiments.random_mazes import generate_scattered_maze
from jaxals import machines
from jaxals.machine import Task
from jaxals.priors.interface import AnyPrior

SECONDS, RUN_COUNT = 0.5, 3
COLUMNS = [
    f"{stage}: {column}"
    for stage in ("uniform", "fitted")
    for column in ("address, M programs/s", "context / address")
]


class Problem(NamedTuple):
    machine: jaxals.Machine
    training_tasks: Sequence[Task]
    hard_task: Task  # that no prior solves within `SECONDS`


def build_maze_problem() -> Problem:
    tasks, hard = machines.Maze.read(SEVEN_GOALS).tasks(), generate_scattered_maze(0, 101, 101)
    return Problem(machines.MazeMachine(bound=False), tasks, hard.task())


def build_ant_problem() -> Problem:
    trail = machines.Trail.example()
    tasks = [machines.Trail(trail.food[:5, :width]).task() for width in (4, 8, 12)]
    return Problem(machines.AntMachine(), tasks, trail.task())


def build_turing_problem() -> Problem:
    machine = machines.TuringMachine()
    tasks = [machine.task(text) for text in ("01", "111", "0110", "1011")]
    return Problem(machine, tasks, machine.task("110100100010111011"))


def build_examples_problem() -> Problem:
    functions = [*list(bit_tricks.TRICKS.values())[:8], lambda x: x.bit_count() * x % 1009]
    pools = [bit_tricks.build_trick_dataset(function).pool for function in functions]
    *tasks, hard = (replace(pool, rows=pool.rows[:16]).task() for pool in pools)
    return Problem(machines.ExamplesMachine(), tasks, hard)


PROBLEMS = {
    "context prior: maze": build_maze_problem,
    "context prior: ant": build_ant_problem,
    "context prior: turing": build_turing_problem,
    "context prior: examples": build_examples_problem,
}


def compare_rates(build_problem: Callable[[], Problem]) -> list[str]:
    """The uniform priors run the same programs. The fitted ones have seen the same solutions."""
    machine, tasks, hard_task = build_problem()
    results = jaxals.search_many(machine, tasks)
    derivations = [
        jaxals.trace_derivation(machine, task, result.solutions[0].program)
        for task, result in zip(tasks, results, strict=True)
    ]

    def measure_rate(prior: AnyPrior) -> float:
        result = jaxals.search(machine, hard_task, prior, max_phase=200, time_limit=SECONDS)
        return result.runs / result.seconds

    uniform = jaxals.Prior.uniform(machine), jaxals.ContextPrior.uniform(machine)
    cells = []
    for priors in uniform, [prior.fit(derivations) for prior in uniform]:
        rounds = [[*map(measure_rate, priors)] for _ in range(RUN_COUNT)]
        address, context = map(max, zip(*rounds, strict=True))
        cells += [f"{address / 1e6:.1f}", f"{context / address:.2f}"]
    return cells
