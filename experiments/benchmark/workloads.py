"""The rows of the benchmark's main table: each machine and learner, on small and large inputs."""

import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import jaxals
from experiments.baselines import run_baseline
from experiments.benchmark.sorting_machine import SortingMachine, sort_by_network
from experiments.random_mazes import generate_corridor_maze, generate_scattered_maze
from experiments.stack_machine import counting_ones
from jaxals import machines

DATA = Path(jaxals.__file__).parent / "data"
SEVEN_GOALS = DATA / "seven-goals.txt"
MAX_BASELINE_PHASE = 44
GENERATORS: dict[str, Callable[..., machines.Maze]] = {
    "scattered": generate_scattered_maze,
    "corridors": generate_corridor_maze,
}
MAZE_SIDE = 39
# These two do not depend on --seed, so their times can be compared between releases.
REFERENCE_SEEDS = {"scattered": 116, "corridors": 104}
FRESH_MAZES_PER_GENERATOR, FRESH_MIN_KT, FRESH_MAX_KT = 3, 33, 36
LONG_SEEDS = 147, 127  # scattered mazes on which maze_pruned.c tries 3.4e8 and 1.4e9 programs
LARGE_MAZE, LOCKSTEP_LARGE_MAZE = "maze large", "maze large, lockstep (batch size 1024)"
BUSY_BEAVER, BUSY_BEAVER_STEPS = "1RB1LC_1RC1RB_1RD0LE_1LA1LD_1RZ0LA", 47_176_870

Arguments = tuple[object, ...]


@dataclass(frozen=True)
class Workload:
    """One job, in each of the forms in which it can run."""

    library_call: Callable[[], Any] | None = None
    command: Arguments = ()  # of `jaxals`
    c_baseline: Arguments = ()  # a file in baselines/, and its arguments
    cuda_baseline: Arguments = ()
    expected: Mapping[str, object] = field(default_factory=dict)
    name_suffix: str = ""  # for what is known only after set-up
    in_maze_mean: bool = False


WorkloadFactories = dict[str, Callable[[], Workload]]
"""By row name. Set-up is deferred, so a row that is not selected costs nothing."""


class Evaluation(NamedTuple):
    seconds: float
    programs: int
    instructions: int
    solutions: int


def build_maze_search(
    path: Path, *, in_maze_mean: bool = False, batch_size: int | None = None
) -> Workload:
    task = machines.Maze.read(path).task()
    return Workload(
        partial(jaxals.search, machines.MazeMachine(), task, batch_size=batch_size),
        ("solve", "maze", path, *(("--batch-size", batch_size) if batch_size else ())),
        ("maze_pruned.c", path, MAX_BASELINE_PHASE),
        in_maze_mean=in_maze_mean,
    )


def build_long_maze_search(path: Path) -> Workload:
    task, phase = machines.Maze.read(path).task(), MAX_BASELINE_PHASE
    return Workload(
        partial(jaxals.search, machines.MazeMachine(), task, max_phase=phase),
        ("solve", "maze", path, "--max-phase", phase),
        ("maze_pruned.c", path, phase),
        ("maze_pruned.cu", path, phase),
    )


def write_random_maze(generator: str, seed: int, build_directory: Path) -> Path:
    path = build_directory / f"{generator}-{seed}.txt"
    path.write_text(GENERATORS[generator](seed, MAZE_SIDE, MAZE_SIDE).draw(), encoding="utf-8")
    return path


class FreshMazes:
    """Random mazes from `first_seed` on, selected by the C baseline's Kt and not by jaxals."""

    def __init__(self, generator: str, first_seed: int, build_directory: Path) -> None:
        self.generator, self.build_directory = generator, build_directory
        self.candidates = (
            s for s in itertools.count(first_seed) if s != REFERENCE_SEEDS[generator]
        )
        self.selected: list[tuple[int, Path]] = []

    def build_search(self, index: int) -> Workload:
        while len(self.selected) <= index:
            seed = next(self.candidates)
            path = write_random_maze(self.generator, seed, self.build_directory)
            report = run_baseline(self.build_directory, "maze_pruned.c", path, FRESH_MAX_KT)
            if report["kt"] >= FRESH_MIN_KT:
                self.selected.append((seed, path))
        seed, path = self.selected[index]
        return replace(build_maze_search(path, in_maze_mean=True), name_suffix=f" (seed {seed})")


def build_turing_census(state_count: int, max_steps: int) -> Workload:
    return Workload(
        partial(machines.halting_census, state_count, max_steps),
        ("census", "turing", "--states", state_count, "--max-steps", max_steps),
        ("turing_pruned.c", state_count, max_steps),
    )


def build_ant_census(path: Path, size: int, max_steps: int) -> Workload:
    return Workload(
        partial(machines.count_trees, machines.Trail.read(path).task(), size, max_steps=max_steps),
        ("census", "ant", path, "--size", size, "--max-steps", max_steps),
        ("ant_pruned.c", path, size, max_steps),
    )


def build_controller_search(path: Path, memory: int) -> Workload:
    world = machines.read_woods(path)
    machine = machines.ControllerMachine.of([world], memory)
    return Workload(
        partial(jaxals.search, machine, machine.task(world)),
        ("solve", "controller", path, "--memory", memory),
    )


def build_examples_search(path: Path) -> Workload:
    search = partial(jaxals.search, machines.ExamplesMachine(), machines.Examples.read(path).task())
    return Workload(search, ("solve", "examples", path))


def build_weights_search(name: str) -> Workload:
    search = partial(jaxals.search, machines.WeightsMachine(), machines.WeightsTask.named(name))
    return Workload(search, ("solve", "weights", name))


def build_turing_search(string: str) -> Workload:
    machine = machines.TuringMachine()
    search = partial(jaxals.search, machine, machine.task(string))
    return Workload(search, ("solve", "turing", string))


def build_sorting_search(sort: Callable[[jax.Array], jax.Array]) -> Workload:
    """No program reaches the target, so both sorts search the same phases."""
    return Workload(partial(jaxals.search, SortingMachine(sort), np.int32(-1), max_phase=29))


def build_busy_beaver_run() -> Workload:
    options = "--states", 5, "--max-steps", 10**8, "--program", BUSY_BEAVER
    return Workload(
        command=("run", "turing", "any", *options),
        expected={"status": "solved", "steps": BUSY_BEAVER_STEPS},
    )


def build_evaluation(
    machine: jaxals.Machine, task: Any, programs: NDArray[np.int32], max_steps: int
) -> Workload:
    device_programs = jax.device_put(programs)

    def evaluate_programs() -> Evaluation:
        start_time = time.perf_counter()
        outcomes = jax.block_until_ready(jaxals.evaluate(machine, task, device_programs, max_steps))
        seconds = time.perf_counter() - start_time
        instruction_count = int(np.asarray(outcomes.instructions).sum(dtype=np.int64))
        solution_count = int(np.asarray(outcomes.solved).sum())
        return Evaluation(seconds, len(programs), instruction_count, solution_count)

    evaluate_programs()  # `evaluate` does not report its compilation time
    return Workload(evaluate_programs)


def get_evaluation_batch_size() -> int:
    return 2**18 if jax.default_backend() == "cpu" else 2**23


def build_random_evaluation(machine: jaxals.Machine, task: Any, max_steps: int) -> Workload:
    token_counts = machine.language.legal.sum(axis=1)
    shape = get_evaluation_batch_size(), len(token_counts)
    programs = np.random.default_rng(0).integers(0, token_counts, shape, "i4")
    return build_evaluation(machine, task, programs, max_steps)


def draw_cuda_tables(program_count: int) -> NDArray[np.int32]:
    """The tables of turing_evaluate.cu: std::mt19937(0) modulo 20, from the last cell down."""
    words = np.random.RandomState(0).randint(0, 2**32, (program_count, 8), np.uint32)
    return (words[:, ::-1] % 20).astype(np.int32)


def build_turing_evaluation(max_steps: int, *, cuda_tables: bool = False) -> Workload:
    machine, program_count = machines.TuringMachine(), get_evaluation_batch_size()
    task = machine.halting(max_steps)
    if not cuda_tables:
        return build_random_evaluation(machine, task, max_steps)
    workload = build_evaluation(machine, task, draw_cuda_tables(program_count), max_steps)
    return replace(workload, cuda_baseline=("turing_evaluate.cu", program_count, max_steps))


def build_maze_learning() -> Workload:
    tasks = machines.Maze.read(SEVEN_GOALS).tasks()
    return Workload(
        partial(jaxals.learn, machines.MazeMachine(), tasks, gamma=0.1, epochs=100),
        ("learn", "maze", SEVEN_GOALS, "--gamma", 0.1, "--epochs", 100),
    )


def build_maze_sampling() -> Workload:
    task = machines.Maze.read(SEVEN_GOALS).tasks()[-1]
    return Workload(
        partial(jaxals.sample, machines.MazeMachine(), task, runs=10**7, keep=20),
        ("sample", "maze", SEVEN_GOALS, "--goal", 7, "--runs", 10**7),
    )


def build_ant_improvement(path: Path, method: str) -> Workload:
    learner: Any = jaxals.improve if method == "als" else jaxals.hill_climb
    return Workload(
        partial(learner, machines.AntMachine(), machines.Trail.read(path).task(), max_steps=600),
        ("improve", "ant", path, "--max-steps", 600, "--method", method),
    )


def list_small_workloads() -> WorkloadFactories:
    meander = DATA / "meander.trl"
    return {
        "maze small": partial(build_maze_search, DATA / "small.txt"),
        "turing census, 3 states, cap 21": partial(build_turing_census, 3, 21),
        "ant census, meander, size 8, cap 300": partial(build_ant_census, meander, 8, 300),
        "controller woods, memory 2": partial(build_controller_search, DATA / "woods.txt", 2),
        "examples clear-lowest-bit": partial(build_examples_search, DATA / "clear-lowest-bit.csv"),
        "weights counting": partial(build_weights_search, "counting"),
    }


def list_maze_workloads(seed: int, build_directory: Path, long_mazes: bool) -> WorkloadFactories:
    large = DATA / "large.txt"

    def build_large_search() -> Workload:
        cuda_baseline = "maze_pruned.cu", large, MAX_BASELINE_PHASE
        return replace(build_maze_search(large, in_maze_mean=True), cuda_baseline=cuda_baseline)

    def build_reference_search(generator: str) -> Workload:
        path = write_random_maze(generator, REFERENCE_SEEDS[generator], build_directory)
        return build_maze_search(path, in_maze_mean=True)

    def build_long_search(seed: int) -> Workload:
        return build_long_maze_search(write_random_maze("scattered", seed, build_directory))

    factories: WorkloadFactories = {
        "maze medium": partial(build_maze_search, DATA / "medium.txt"),
        LARGE_MAZE: build_large_search,
    }
    if jax.default_backend() == "cpu":
        factories[LOCKSTEP_LARGE_MAZE] = partial(build_maze_search, large, batch_size=1024)
    for long_seed in LONG_SEEDS if long_mazes else ():
        factories[f"maze long, seed {long_seed}"] = partial(build_long_search, long_seed)
    for generator, reference_seed in REFERENCE_SEEDS.items():
        factories[f"maze {generator}, seed {reference_seed}"] = partial(
            build_reference_search, generator
        )
        mazes = FreshMazes(generator, seed, build_directory)
        for index in range(FRESH_MAZES_PER_GENERATOR):
            factories[f"maze {generator}, fresh {index + 1}"] = partial(mazes.build_search, index)
    return factories


def list_evaluation_workloads() -> WorkloadFactories:
    factories: WorkloadFactories = {
        "tutorial, evaluate": lambda: build_random_evaluation(*counting_ones(), 1000),
        "turing, evaluate": partial(build_turing_evaluation, 107),
    }
    if jax.default_backend() == "gpu":
        factories["turing, evaluate, tables of the CUDA baseline"] = partial(
            build_turing_evaluation, 107, cuda_tables=True
        )
    return factories


def list_census_workloads(seed: int, public_directory: Path | None) -> WorkloadFactories:
    factories: WorkloadFactories = {
        f"turing census, {states} states, cap {cap}": partial(build_turing_census, states, cap)
        for states, cap in [(4, 107), (4, 40 + seed % 40), (5, 14), (5, 40)]
    }
    trails = [(DATA / "meander.trl", 11, 300 + seed % 200)]
    if public_directory:
        trails += [(public_directory / "santafe.trl", size, 600) for size in (11, 12)]
    for path, size, cap in trails:
        name = f"ant census, {path.stem}, size {size}, cap {cap}"
        factories[name] = partial(build_ant_census, path, size, cap)
    return factories


def list_other_workloads(public_directory: Path | None) -> WorkloadFactories:
    factories: WorkloadFactories = {}
    if public_directory:
        woods = public_directory / "woods101.txt"
        factories["controller woods101, memory 2"] = partial(build_controller_search, woods, 2)
    factories |= {
        "examples fibonacci": partial(build_examples_search, DATA / "fibonacci.txt"),
        "weights positions": partial(build_weights_search, "positions"),
        "turing 01101001": partial(build_turing_search, "01101001"),
        "turing run, 5-state busy beaver": build_busy_beaver_run,
        "tutorial, search": lambda: Workload(partial(jaxals.search, *counting_ones())),
        "sorting machine, jnp.sort": partial(build_sorting_search, jnp.sort),
        "sorting machine, network": partial(build_sorting_search, sort_by_network),
        "learn seven-goals, 100 epochs": build_maze_learning,
        "sample seven-goals, 10^7 runs": build_maze_sampling,
    }
    trail = public_directory / "santafe.trl" if public_directory else DATA / "meander.trl"
    for method in "als", "hill-climb":
        name = f"improve ant {trail.stem}, {method}"
        factories[name] = partial(build_ant_improvement, trail, method)
    return factories


def list_large_workloads(
    seed: int, build_directory: Path, public_directory: Path | None, long_mazes: bool
) -> WorkloadFactories:
    """The rows with a CUDA baseline come first, since a run on a GPU may be cut short."""
    return (
        list_evaluation_workloads()
        | list_maze_workloads(seed, build_directory, long_mazes)
        | list_census_workloads(seed, public_directory)
        | list_other_workloads(public_directory)
    )
