"""The families of tasks, each divided several times into training, validation and test tasks."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jaxals
from experiments import bit_tricks, maze_learning
from experiments.random_mazes import (
    generate_corridor_maze,
    generate_scattered_maze,
    randomize_start,
)
from experiments.transfer import lists
from jaxals.machine import Task

MAZE_SHAPE, MAZE_PHASE_LIMIT = (19, 21), 28
LIST_PHASE_LIMIT = 28  # The uniform prior solves every list task by phase 27.
_SEEDS_PER_SPLIT = 10_000  # so that no maze is in two splits
_FOUR_OPERATIONS = ("P14", "P15", "P17", "majority")  # too slow to search under every prior


class Split(NamedTuple):
    training: Sequence[Task]
    validation: Sequence[Task]
    test: Sequence[Task]

    @classmethod
    def create(cls, tasks: Sequence[Task], sizes: Sequence[int]) -> "Split":
        ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return cls(*(tasks[start:end] for start, end in ends))


class Family(NamedTuple):
    machine: jaxals.Machine
    splits: list[Split]
    max_phase: int | None = None  # of every search


def create_maze_family(quick: bool) -> Family:
    """Mazes that the uniform prior solves, which gives each a cost to compare with."""
    sizes, max_phase = ((4, 2, 3), 16) if quick else ((100, 60, 100), MAZE_PHASE_LIMIT)
    splits = []
    for index in range(1 if quick else 3):
        mazes = _generate_mazes((index + 1) * _SEEDS_PER_SPLIT)
        solvable = maze_learning.select_solvable_tasks(mazes, sum(sizes), max_phase)
        splits.append(Split.create(solvable.tasks, sizes))
    return Family(maze_learning.MACHINE, splits)


def _generate_mazes(first_seed: int) -> Iterator[Task]:
    """Rooms and corridors in turn. The start is random, so no first move is worth memorising."""
    for seed in itertools.count(first_seed):
        maze = (generate_corridor_maze if seed % 2 else generate_scattered_maze)(seed, *MAZE_SHAPE)
        yield randomize_start(maze, seed).task()


def create_trick_family(quick: bool) -> Family:
    names = [name for name in bit_tricks.TRICKS if not name.startswith(_FOUR_OPERATIONS)]
    tasks = []
    for name in names[:4] if quick else names:
        pool, _ = bit_tricks.build_trick_dataset(bit_tricks.TRICKS[name])
        tasks.append(bit_tricks.search_with_counterexamples(pool)[0].task())
    sizes = (2, 1, 1) if quick else (11, 4, 7)
    orders = (random.Random(seed).sample(tasks, len(tasks)) for seed in range(1 if quick else 6))
    return Family(bit_tricks.MACHINE, [Split.create(order, sizes) for order in orders])


def create_list_family(quick: bool) -> Family:
    """Each split has motifs of its own."""
    sizes = (2, 1, 1) if quick else (30, 10, 20)
    task_lists = (lists.generate_tasks(seed, sum(sizes)) for seed in range(1 if quick else 3))
    return Family(
        lists.ListMachine(), [Split.create(tasks, sizes) for tasks in task_lists], LIST_PHASE_LIMIT
    )


FAMILIES: dict[str, Callable[[bool], Family]] = {
    "mazes": create_maze_family,
    "bit tricks": create_trick_family,
    "lists": create_list_family,
}
