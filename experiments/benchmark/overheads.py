"""Costs that do not grow with the search: adapted searches, start-up, file parsing and memory."""

import math
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

import jaxals
from experiments.benchmark import large_language
from experiments.benchmark.comparison import check_agreement
from experiments.benchmark.timing import BenchmarkError, get_fastest_run, time_module
from experiments.benchmark.workloads import DATA, SEVEN_GOALS
from experiments.random_mazes import generate_scattered_maze
from jaxals import machines
from jaxals.priors.interface import AnyPrior

GAMMA, TRAINING_EPOCHS, TIMED_EPOCHS, LEARNER_COUNT = 0.1, 20, 100, 16

Problem = tuple[jaxals.Machine, Sequence[Any]]
Measurements = dict[str, Callable[[], str]]


def build_maze_problem() -> Problem:
    return machines.MazeMachine(), machines.Maze.read(SEVEN_GOALS).tasks()


def build_turing_problem() -> Problem:
    machine = machines.TuringMachine()
    return machine, [machine.task("0110")]


def build_ant_problem() -> Problem:
    # The whole trail is beyond a search under the uniform prior.
    return machines.AntMachine(), [machines.Trail(machines.Trail.example().food[:5, :12]).task()]


def build_controller_problem() -> Problem:
    world = machines.read_woods(DATA / "woods.txt")
    machine = machines.ControllerMachine.of([world], 2)
    return machine, [machine.task(world)]


def build_examples_problem() -> Problem:
    task = machines.Examples.read(DATA / "clear-lowest-bit.csv").task()
    return machines.ExamplesMachine(), [task]


def build_weights_problem() -> Problem:
    return machines.WeightsMachine(), [machines.WeightsTask.named("counting")]


PROBLEMS = {
    "maze seven-goals": build_maze_problem,
    "turing 0110": build_turing_problem,
    "ant, start of meander": build_ant_problem,
    "controller woods": build_controller_problem,
    "examples clear-lowest-bit": build_examples_problem,
    "weights counting": build_weights_problem,
}


def train_prior(machine: jaxals.Machine, tasks: Sequence[Any]) -> AnyPrior:
    training = jaxals.learn(machine, tasks, gamma=GAMMA, epochs=TRAINING_EPOCHS)
    if not all(episode.result.solved for episode in training.history):
        raise BenchmarkError("a training search found no solution")
    return training.prior


def time_adapted_search(build_problem: Callable[[], Problem]) -> str:
    machine, tasks = build_problem()
    prior = train_prior(machine, tasks)
    learn = partial(jaxals.learn, machine, tasks, prior, gamma=GAMMA, epochs=TIMED_EPOCHS)
    learning = get_fastest_run(learn, attrgetter("seconds"))
    return f"{1000 * learning.seconds / len(learning.history):.3f} ms"


def time_learn_many() -> str:
    machine, tasks = build_maze_problem()
    task_lists, priors = [tasks] * LEARNER_COUNT, [train_prior(machine, tasks)] * LEARNER_COUNT
    gammas, epochs = np.linspace(0.05, 0.3, LEARNER_COUNT).tolist(), TRAINING_EPOCHS
    learn = partial(jaxals.learn_many, machine, task_lists, priors, gammas=gammas, epochs=epochs)
    seconds = min(timeit.repeat(learn, number=1, repeat=3))  # only the first run compiles
    return f"{1000 * seconds / (LEARNER_COUNT * epochs * len(tasks)):.3f} ms"


def time_maze_parsing(side: int) -> str:
    text = generate_scattered_maze(0, side, side).draw()
    seconds = min(timeit.repeat(lambda: machines.Maze.parse(text).task(), number=1, repeat=3))
    return f"{seconds:.3f} s"


def time_large_language(build_directory: Path) -> str:
    report = time_module(large_language.__name__, build_directory / "large-language-cache")
    check_agreement({"library": report, "expected": {"kt": math.log2(large_language.TOKEN_COUNT)}})
    return "{seconds:.2f} s (cold wall {wall_seconds:.2f} s, peak {peak_megabytes:.0f} MB)".format(
        **report
    )


def measure_peak_memory(build_directory: Path, max_phase: int) -> str:
    path = build_directory / "unsolved.txt"
    path.write_text(generate_scattered_maze(0, 301, 301).draw(), encoding="utf-8")
    arguments = "solve", "maze", path, "--no-bound", "--max-phase", max_phase, "--json"
    report = time_module("jaxals", build_directory / f"phase-{max_phase}-cache", *arguments)
    check_agreement({"command": report, "expected": {"phase": max_phase}}, "phase")
    return f"{report['peak_megabytes']:.0f} MB"


def list_overheads(build_directory: Path, commands: bool) -> Measurements:
    measurements: Measurements = {
        f"adapted search and Adapt: {name}": partial(time_adapted_search, build_problem)
        for name, build_problem in PROBLEMS.items()
    }
    name = f"adapted search and Adapt: maze seven-goals, `learn_many` with {LEARNER_COUNT} learners"
    measurements[name] = time_learn_many
    for side in 100, 316, 1000:
        measurements[f"reading a maze of {side**2:,} fields"] = partial(time_maze_parsing, side)
    if commands:
        name = "start-up of a language of 4,096 tokens and 1,024 cells"
        measurements[name] = partial(time_large_language, build_directory)
        for phase in 30, 35, 40:
            name = f"peak memory of a search to phase {phase}"
            measurements[name] = partial(measure_peak_memory, build_directory, phase)
    return measurements
