"""Runs that fill their cells at random, and log what a machine says with no clamping."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxals.engine.policies import hash_counter
from jaxals.engine.rules import Rules
from jaxals.language import OPEN
from jaxals.machine import RUNNING, State, Task
from jaxals.priors.sampling import select_token


class RunLog(NamedTuple):
    """[run, instruction]: what the machine said before each instruction, and how that went."""

    is_alive: Any
    is_executed: Any
    cell: Any
    menu: Any
    role: Any
    needed: Any
    token: Any
    status: Any
    cost: Any
    reward: Any


def log_random_runs(
    rules: Rules, task: Task, programs: NDArray[np.int32], length: int, seed: int = 0
) -> tuple[NDArray[np.int32], RunLog]:
    """Run each program for `length` instructions. Returns the programs as they were filled.

    The draws depend on the seed alone, and not on the version of JAX.
    """
    keys = np.column_stack([np.full(len(programs), seed), np.arange(len(programs))])
    with jax.disable_jit(False):
        return jax.device_get(_log_runs(rules, length, task, programs, keys.astype(np.uint32)))


@partial(jax.jit, static_argnums=(0, 1))
def _log_runs(rules: Rules, length: int, task: Task, programs: Array, keys: Array) -> Any:
    language = rules.language

    def advance(key: Array, carry: tuple[State, Array, Array], index: Array) -> tuple[Any, RunLog]:
        state, program, is_alive = carry
        cell, menu, role = rules.get_cell(state), rules.get_menu(state), rules.get_role(state)
        offered = jnp.asarray(language.legal)[cell] & jnp.asarray(language.menus)[menu]
        counts = offered.astype(jnp.uint32).cumsum(dtype=jnp.uint32)
        draw = hash_counter(key, index) % jnp.maximum(counts[-1], 1)
        drawn = select_token(counts - offered.astype(jnp.uint32), jnp.int32(0), draw)
        token = jnp.where(program[cell] == OPEN, drawn, program[cell])
        is_executed = is_alive & (cell >= 0) & (cell < language.cells)
        is_executed &= (program[cell] != OPEN) | offered.any()
        program = program.at[cell].set(jnp.where(is_executed, token, program[cell]))
        needed = rules.get_steps_needed(state, task)
        state, status, cost = rules.step(state, token, task)
        reward = rules.get_reward(state, task)
        outcome = status, cost, jnp.float32(0) if reward is None else reward
        log = RunLog(is_alive, is_executed, cell, menu, role, needed, token, *outcome)
        return (state, program, is_executed & (status == RUNNING)), log

    def log_run(program: Array, key: Array) -> tuple[Array, RunLog]:
        start = rules.reset(task), program, jnp.bool_(True)
        (_, program, _), log = lax.scan(partial(advance, key), start, lax.iota(np.uint32, length))
        return program, log

    return jax.vmap(log_run)(programs, keys)
