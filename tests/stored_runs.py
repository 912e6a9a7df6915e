"""The runs behind the samples in `stored/`, each with a function that summarizes its result."""

from functools import partial

import jaxals
from jaxals import machines
from jaxals.machines.controller_file import example_woods
from tests.conftest import ROOT

STORED = ROOT / "tests" / "stored" / "v1"
SEVEN_GOALS, TRAIL = machines.Maze.example("seven-goals"), machines.Trail.example().task()
MAZE, TURING = machines.MazeMachine(), machines.TuringMachine(3, 32)
CONTROLLER = machines.ControllerMachine.of(example_woods(), memory=2)
ALL_OF = jaxals.AllOf(MAZE)
SHORT_TRAIL = machines.Trail.parse("7 7\n.##\n..#\n\n..#").task()


def summarize_search(result):
    return [result.text, result.kt, result.phase, result.search_steps, result.programs]


def summarize_searches(results):
    return [summarize_search(result) for result in results]


def summarize_top(result):
    return [*summarize_search(result), [each.text for each in result.solutions[::50]]]


def search_with_context_prior(**options):
    machine, task = SEARCHES["ant"]
    prior = jaxals.load_prior(STORED / "ant_context.prior.json", machine)
    return jaxals.search(machine, task, prior, top_k=400, **options)


def summarize_census(census):
    groups = [[str(key), count] for key, count in census.groups.items()]
    return [census.solutions, census.longest, groups, [kept.text for kept in census.kept]]


def summarize_learning(learning):
    return [[*summarize_search(each.result), each.undone_at] for each in learning.history]


def summarize_sampling(sampling):
    return [sampling.solutions, [[each.run, each.text, each.limit] for each in sampling.samples]]


def summarize_improvement(improvement):
    return [improvement.text, improvement.reward, improvement.evaluations]


SEARCHES = {
    "maze": (MAZE, SEVEN_GOALS.task(7)),
    "turing": (TURING, TURING.task("1011111")),
    "ant": (machines.AntMachine(9), SHORT_TRAIL),
    "controller": (CONTROLLER, CONTROLLER.task(example_woods())),
    "examples": (
        machines.ExamplesMachine(),
        machines.Examples.sequence([1, 1, 2, 6, 24, 120, 720], start=0).hold_out(0).task(),
    ),
    "weights": (machines.WeightsMachine(), machines.WeightsTask.of([[0], [1], [2]], [2, 2, 3])),
    "all_of": (ALL_OF, ALL_OF.task([SEVEN_GOALS.task(6), SEVEN_GOALS.task(6)])),
}
RUNS = {name: (partial(jaxals.search, *pair), summarize_search) for name, pair in SEARCHES.items()}
RUNS |= {
    "maze_census": (
        partial(
            jaxals.census,
            machines.MazeMachine(5),
            SEVEN_GOALS.task(2),
            max_steps=20,
            keep=3,
            group_by=lambda state: state.pose,
        ),
        summarize_census,
    ),
    "turing_census": (partial(machines.halting_census, 4, 20), summarize_census),
    "turing_outputs": (partial(machines.halting_census, 3, 21, outputs=True), summarize_census),
    "ant_census": (partial(machines.count_trees, SHORT_TRAIL, 9, max_steps=60), summarize_census),
    "learn": (
        partial(jaxals.learn, MAZE, SEVEN_GOALS.tasks(), gamma=0.2, epochs=2, ssa=True),
        summarize_learning,
    ),
    "sample": (
        partial(jaxals.sample, MAZE, SEVEN_GOALS.task(3), runs=100_000, keep=5),
        summarize_sampling,
    ),
    "improve": (
        partial(jaxals.improve, machines.AntMachine(), TRAIL, max_steps=300, target=40),
        summarize_improvement,
    ),
    "hill_climb": (
        partial(
            jaxals.hill_climb, machines.AntMachine(), TRAIL, max_steps=300, max_evaluations=1280
        ),
        summarize_improvement,
    ),
    # The first sample whose fingerprint has the machine's trace, attributes, runs and code.
    "search_many": (partial(jaxals.search_many, MAZE, SEVEN_GOALS.tasks()), summarize_searches),
    "ant_context": (search_with_context_prior, summarize_top),
}
