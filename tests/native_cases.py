"""Machines and tasks that could make XLA refuse to compile a loop as one native function.

`test_native` calls `compile_cases` in a process of its own, in which XLA logs each refusal.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxals
from jaxals import machines, xla
from jaxals.engine import tuning
from jaxals.engine.executors import DepthFirstExecutor
from jaxals.engine.kernel import KernelArguments, KernelConfig
from jaxals.engine.policies import CensusPolicy, LevinPolicy
from jaxals.engine.rules import trace_rules
from jaxals.tasks import convert_task

TABLE = np.random.default_rng(0).integers(0, 1000, (300, 300), np.int32)
TARGET = np.int32(5)


class Mixer(jaxals.Machine):
    """Three tokens each change a vector, and add a number to a total that must end as the task."""

    language = jaxals.Language("mixer", list("012"), 3)

    def __init__(self, mix, size=16):
        self.mix, self.size = mix, size

    def reset(self, task):
        return 0, 0, jnp.arange(self.size, dtype=jnp.int32)

    def cell(self, state):
        return state[0]

    def step(self, state, token, task):
        address, total, vector = state
        vector, number = self.mix(vector, token + total)
        total = (total + token + jnp.asarray(number).astype(jnp.int32)) % 7
        status = jnp.where((address == 2) & (total == task), jaxals.SOLVED, jaxals.RUNNING)
        return (address + 1, total, vector), status, 1


def read_table(vector, index):
    table = jnp.asarray(TABLE)
    return vector, table[index, vector[index]] + table[index + 1][index] + table[2, index]


def count_halvings(vector, index):
    def halve(carry):
        return carry[0] // 2, carry[1] + 1

    return vector, lax.while_loop(lambda carry: carry[0] > 0, halve, (index * 9, 0))[1]


def draw_number(vector, index):
    first, second = jax.random.split(jax.random.fold_in(jax.random.key(1), index))
    return vector, jax.random.randint(first, (), 0, 7) + 3 * jax.random.uniform(second)


def switch_on_table(vector, index):
    return lax.switch(index % 2, [read_table, lambda *inputs: read_table(*inputs)], vector, index)


def write_element(vector, index):
    return vector.at[index].set(vector[index + 1]), vector[index] + vector[3]


USER_MACHINES = {
    "large table": Mixer(read_table),
    "large table in a switch": Mixer(switch_on_table),
    "large table, whole": Mixer(lambda vector, index: (vector, (index < TABLE).sum())),
    "large table, several rows": Mixer(
        lambda vector, n: (vector, jnp.asarray(TABLE)[vector[:4] + n].sum())
    ),
    "state of 4 kB": Mixer(lambda vector, index: (jnp.roll(vector, 1) + index, vector.sum()), 1000),
    "state of 32 kB": Mixer(lambda vector, index: (vector + index, vector[index]), 8000),
    "state of 80 kB": Mixer(
        lambda vector, n: (lax.dynamic_update_index_in_dim(vector, n, n, 0), vector[3]), 20_000
    ),
    "set": Mixer(write_element),
    "add": Mixer(lambda vector, index: (vector.at[vector[:4]].add(index), vector[1])),
    "sort": Mixer(lambda vector, index: (jnp.sort(vector * index % 11), vector[5])),
    "sort of four": Mixer(lambda vector, n: (jnp.sort((vector + n) * 5 % 11), vector[1]), 4),
    "argsort": Mixer(lambda vector, n: (jnp.argsort(jnp.sin(vector + n)), vector[2])),
    "top k": Mixer(lambda vector, n: (vector + n, lax.top_k(vector * n % 11, 3)[1][2])),
    "long sort": Mixer(lambda vector, n: (jnp.sort(vector * n % 11), vector[150]), 300),
    "convolution": Mixer(lambda vector, n: (vector + n, jnp.convolve(vector, vector[:3])[4])),
    "dot": Mixer(lambda vector, index: (TABLE[:16, :16] @ vector % 9 + index, vector @ vector)),
    "cumsum": Mixer(lambda vector, index: (jnp.cumsum(vector + index) % 9, vector.argmax())),
    "random": Mixer(draw_number),
    "while": Mixer(count_halvings),
    "floats": Mixer(
        lambda vector, index: (vector, 9.3 * jax.nn.softmax(jnp.sin(vector + index))[1])
    ),
    "float sum": Mixer(lambda vector, index: (vector, jnp.sum((vector + index) * 0.5)), 5000),
}


def create_built_in_cases():
    rows = ["." * 300] * 298
    maze = machines.Maze.parse("\n".join([">" + "." * 299, *rows, "." * 299 + "G"])).task()
    all_of, numbers = jaxals.AllOf(machines.MazeMachine()), range(30_000)
    return {
        "maze": (machines.MazeMachine(), maze),
        "all of": (all_of, all_of.task([maze] * 3)),
        "examples": (
            machines.ExamplesMachine(),
            machines.Examples.of([n, n % 7, n * 3] for n in numbers).task(),
        ),
        "weights": (
            machines.WeightsMachine(),
            machines.WeightsTask.of([[n] * 10 for n in range(31)], [*range(31)]),
        ),
    }


def compile_job(job, machine, task):
    """Compile, without running it, what this kind of job runs on a CPU."""
    assert not trace_rules(machine, convert_task(task)).runtime_operation
    if job == "evaluate":
        jaxals.evaluate(machine, task, np.zeros((5000, 3), np.int32), 1)
        return
    task, is_search = convert_task(task), job == "search"
    config = KernelConfig(trace_rules(machine, task), counts_phases=is_search)
    table = jaxals.Prior.uniform(machine).ranked_tokens
    policy = LevinPolicy(table) if is_search else CensusPolicy(table)
    executor = DepthFirstExecutor(config, tuning.get_host())
    executor.run(None, KernelArguments(0, 0, 1, 0, 1, 1, 1, 0), (task, policy))


def compile_cases(names, jobs):
    """Write a heading to standard error before each compilation, to go with XLA's log."""
    announce = partial(print, "\nCASE", file=sys.stderr, flush=True)
    announce("control")

    def sort_repeatedly(vector):
        return xla._mark_call(
            lambda: lax.fori_loop(0, vector[0], lambda _, y: jnp.sort(-y), vector), True
        )

    jax.jit(sort_repeatedly)(np.arange(99, dtype=np.int32))
    cases = create_built_in_cases() | {name: (m, TARGET) for name, m in USER_MACHINES.items()}
    for name in names:
        machine, task = cases[name]
        for job in jobs:
            announce(f"{name}: {job}")
            compile_job(job, machine, task)
