"""A machine that sorts four numbers in every step, to compare two ways of writing the sort."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxals import RUNNING, SOLVED, Language, Machine
from jaxals.machine import State, Task


def sort_by_network(vector: Array) -> Array:
    values = [*jnp.unstack(vector)]
    for low, high in (0, 1), (2, 3), (0, 2), (1, 3), (1, 2):
        pair = values[low], values[high]
        values[low], values[high] = jnp.minimum(*pair), jnp.maximum(*pair)
    return jnp.stack(values)


@dataclass(frozen=True)
class SortingMachine(Machine):
    sort: Callable[[Array], Array]
    language = Language("sorting", list("012345"), cells=12)

    def reset(self, task: Task) -> State:
        return 0, np.int32([3, 14, 15, 92])

    def cell(self, state: State) -> Array:
        return state[0]

    def step(self, state: State, token: Array, task: Task) -> tuple[State, Array, int]:
        values = self.sort(state[1] * (2 * token + 3) + np.int32([1, 2, 3, 4]) & 1023)
        return (state[0] + 1, values), jnp.where(values[1] == task, SOLVED, RUNNING), 1
