"""A pipeline language on lists of integers, and tasks that share motifs."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals import RUNNING, SOLVED, Language, Machine
from jaxals.machine import State, Task

LIST_LENGTH, LIST_COUNT, MAX_LENGTH = 6, 2, 10
MOTIF_LENGTHS, TASK_LENGTHS = (2, 2, 3, 3, 3, 3, 4, 4), range(5, 7)
_SWAPPED = np.arange(LIST_LENGTH) ^ 1

# Each takes the array module and lists [list, item], so that it runs on the host too.
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "reverse": lambda xp, x: x[:, ::-1],
    "rotate": lambda xp, x: xp.roll(x, 1, axis=1),
    "swap-pairs": lambda xp, x: x[:, _SWAPPED],
    "drop-first": lambda xp, x: xp.pad(x[:, 1:], [(0, 0), (0, 1)]),
    "increment": lambda xp, x: x + 1,
    "triple": lambda xp, x: 3 * x,
    "halve": lambda xp, x: x >> 1,
    "negate": lambda xp, x: -x,
    "square": lambda xp, x: x * x,
    "add-index": lambda xp, x: x + np.arange(LIST_LENGTH, dtype=np.int32)[None],
    "subtract-first": lambda xp, x: x - x[:, :1],
    "add-reversed": lambda xp, x: x + x[:, ::-1],
    "differences": lambda xp, x: x - xp.pad(x[:, :-1], [(0, 0), (1, 0)]),
    "pairwise-max": lambda xp, x: xp.maximum(x, xp.roll(x, 1, axis=1)),
    "negate-odd": lambda xp, x: xp.where(x & 1, -x, x),
    "absolute": lambda xp, x: abs(x),
}


@dataclass(frozen=True)
class ListMachine(Machine):
    """Applies one operation per cell to every example, until all equal their outputs."""

    language = Language("lists", list(OPERATIONS), cells=MAX_LENGTH)

    def reset(self, task: Task) -> State:
        return 0, task[0]

    def cell(self, state: State) -> Array:
        return state[0]

    def step(self, state: State, token: Array, task: Task) -> tuple[State, Array, int]:
        branches = [lambda x, apply=apply: apply(jnp, x) for apply in OPERATIONS.values()]
        lists = lax.switch(token, branches, state[1])
        return (state[0] + 1, lists), jnp.where((lists == task[1]).all(), SOLVED, RUNNING), 1


def generate_tasks(seed: int, count: int) -> list[Task]:
    """Tasks with distinct programs: two of the seed's motifs and at most one more operation."""
    rng, operations = random.Random(seed), list(OPERATIONS.values())
    motifs = [rng.choices(operations, k=length) for length in MOTIF_LENGTHS]
    tasks: dict[tuple[Any, ...], Task] = {}
    while len(tasks) < count:
        parts = rng.choices(motifs, k=2)
        parts.insert(rng.randrange(3), rng.choices(operations, k=rng.randrange(2)))
        program = tuple(operation for part in parts for operation in part)
        items = rng.choices(range(-20, 21), k=LIST_COUNT * LIST_LENGTH)
        inputs = np.array(items, np.int32).reshape(LIST_COUNT, LIST_LENGTH)
        if len(program) in TASK_LENGTHS:
            outputs = reduce(lambda lists, apply: apply(np, lists), program, inputs)
            tasks.setdefault(program, (inputs, outputs.astype(np.int32)))
    # The most probable programs are drawn first, and must not all go to the training set.
    return rng.sample(list(tasks.values()), count)
