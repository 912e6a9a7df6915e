"""Batch evaluation: whole programs, each run from the start by the same interpreter."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals import xla
from jaxals.bits import lookup, split_vector
from jaxals.engine import tuning
from jaxals.engine.executors import guard_device_calls, jit_on, map_in_threads
from jaxals.engine.interpreter import ILLEGAL, LOOPS, OUT_OF_STEPS, Interpreter, Run, TokenArray
from jaxals.engine.lanes import get_lane_layout
from jaxals.engine.rules import Rules, convert_to_int32, join_state, trace_rules
from jaxals.engine.tile import LANES_PER_MASK, map_lanes, rank_lanes, run_burst
from jaxals.errors import require_between
from jaxals.language import OPEN
from jaxals.machine import MAX_STEPS, RUNNING, SOLVED, Machine, State, Task
from jaxals.tasks import convert_task

DEFAULT_MAX_STEPS = 10**6
_MIN_PROGRAMS_PER_THREAD = 2**11
_NO_LIMIT = np.int32(2**31 - 2**10)
_NEVER = 2**100  # a cost of refills at which a burst runs to its end
_NARROWING = 8  # how much narrower the tile for a block's slow lanes is


class Outcomes(NamedTuple):
    """How each program's run ended. Every array has the programs' batch shape in front.

    Attributes:
        status: A `Status`, as an integer.
        steps: The steps taken; the whole cap for a run that loops or runs out of steps.
        reward: The machine's graded reward, or 1 for a solution if it has none.
        state: The final state; for a run that loops, some state of its cycle.
        instructions: How many instructions were executed.
    """

    status: Array
    steps: Array
    reward: Array
    state: State
    instructions: Array

    @property
    def solved(self) -> Array:
        """Whether each program solved the task."""
        return self.status == SOLVED


def evaluate(
    machine: Machine, task: Task, programs: ArrayLike, max_steps: ArrayLike = DEFAULT_MAX_STEPS
) -> Outcomes:
    """Run an array of programs. It is jitted, and works under the caller's `jit` and `vmap`.

    Args:
        machine: The rules.
        task: What every program is run on.
        programs: Integers [..., cell]. Cells past the last axis, and those that hold `OPEN`, are
            open: reading one ends the run as INCOMPLETE.
        max_steps: The most steps that one run may take.
    """
    task = convert_task(task)
    rules = trace_rules(machine, task)
    if not isinstance(max_steps, jax.Array):
        require_between("max_steps", np.asarray(max_steps).tolist(), 1, MAX_STEPS)
        max_steps = np.int32(max_steps)  # type: ignore[arg-type]
    programs = rules.language.convert_programs(programs)
    arguments, device = (task, programs, max_steps), tuning.get_devices()[0]
    sizes = tuning.get_tuning(device)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        # The caller's `jit` lacks the compiler options that a native loop needs.
        sizes = sizes._replace(evaluates_sequentially=False)
        with jax.numpy_dtype_promotion("standard"):
            return _run_programs_jitted(rules, sizes, *arguments)
    thread_count = 1
    if device.platform == "cpu" and programs.ndim > 1:
        thread_count = len(programs) // _MIN_PROGRAMS_PER_THREAD
        thread_count = thread_count and min(thread_count, tuning.count_cores())
    with guard_device_calls():
        if programs.ndim == 1 and (host := tuning.get_host_for(rules, device)):
            device, sizes = host, tuning.get_tuning(host)
        run = jit_on(device, run_programs, rules, sizes)
        if thread_count <= 1:
            return run(*jax.device_put(arguments, device))
        count, task = len(programs), jax.device_put(task, device)
        padding = [(0, -count % thread_count)] + [(0, 0)] * (programs.ndim - 1)
        parts = np.split(np.pad(np.asarray(programs), padding), thread_count)
        max_steps = np.asarray(max_steps)
        outcomes = map_in_threads(lambda part: jax.device_get(run(task, part, max_steps)), parts)
        return jax.device_put(jax.tree.map(lambda *x: np.concatenate(x)[:count], *outcomes), device)


def run_programs(
    rules: Rules,
    sizes: tuning.Tuning,
    task: Task,
    programs: Array,
    max_steps: ArrayLike,
    summarize: Callable[[State], Any] | None = None,
) -> Outcomes:
    """`evaluate` inside a trace.

    With `summarize`, its result replaces each final state, and holds only for runs that the machine
    ended. That is several times faster if states are large.
    """
    batch_shape, length = programs.shape[:-1], programs.shape[-1]
    count, language = math.prod(batch_shape), rules.language
    block_size = max(1, count)
    is_sequential = sizes.evaluates_sequentially and not tuning.find_lockstep_reason(rules)
    if not is_sequential:
        most = sizes.fit_tile(sizes.evaluation_tile, get_lane_layout(rules).word_count // 4 + 1)
        block_size = -(-block_size // -(-block_size // most) // LANES_PER_MASK) * LANES_PER_MASK
    padding = (0, -count % block_size if count else block_size), (0, language.cells - length)
    rows = jnp.pad(programs.astype(jnp.int32).reshape(count, length), padding, constant_values=OPEN)
    step_cap = lax.min(rules.get_step_cap(task), convert_to_int32(max_steps, "max_steps"))
    if is_sequential:
        outcomes = xla.compile_natively(partial(_run_sequentially, rules, summarize))(
            task, step_cap, rows
        )
    else:
        run_block = partial(_run_block, rules, summarize, sizes, task, step_cap)
        blocks = lax.map(run_block, rows.reshape(-1, block_size, language.cells))
        outcomes = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), blocks)
    return jax.tree.map(lambda leaf: leaf[:count].reshape(batch_shape + leaf.shape[1:]), outcomes)


_run_programs_jitted = jax.jit(run_programs, static_argnums=(0, 1))


def _start_run(interpreter: Interpreter, tokens: Array, program: Any) -> Run:
    is_illegal = interpreter.rules.language.find_illegal_cells(tokens).any()
    return interpreter.start(program)._replace(status=jnp.where(is_illegal, ILLEGAL, RUNNING))


def _finish_run(interpreter: Interpreter, summarize: Any, step_cap: Array, run: Run) -> Outcomes:
    status = interpreter.get_status(run, step_cap)
    steps = jnp.where((status == OUT_OF_STEPS) | (status == LOOPS), step_cap, run.steps)
    reward = interpreter.get_reward(run.state, status == SOLVED)
    state = join_state(interpreter.rules.state_type, run.state)
    return Outcomes(
        status, steps, reward, summarize(state) if summarize else state, run.instructions
    )


def _run_sequentially(
    rules: Rules, summarize: Any, task: Task, step_cap: Array, programs: Array
) -> Outcomes:
    interpreter = Interpreter(rules, task, checks_menus=True, needs_final_state=not summarize)

    def run_program(tokens: Array) -> Outcomes:
        program = TokenArray.create(tokens)
        run = _start_run(interpreter, tokens, program)
        marks, starts = interpreter.create_marks(), interpreter.can_step(run, step_cap)
        run, _ = interpreter.run_alone(program, run, step_cap, _NO_LIMIT, marks, starts)
        return _finish_run(interpreter, summarize, step_cap, run)

    def store_outcome(index: Array, outcomes: Outcomes) -> Outcomes:
        store = partial(
            lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False
        )
        return jax.tree.map(store, outcomes, run_program(lookup(programs, index)))

    if len(programs) == 1:
        return jax.tree.map(lambda leaf: leaf[None], run_program(programs[0]))
    # Unlike `lax.map`, this loop shows `compile_natively` its accesses to the large arrays.
    types = jax.eval_shape(run_program, programs[0])
    outcomes = jax.tree.map(lambda leaf: jnp.zeros((len(programs), *leaf.shape), leaf.dtype), types)
    return lax.fori_loop(np.uint32(0), np.uint32(len(programs)), store_outcome, outcomes)


def _run_block(
    rules: Rules, summarize: Any, sizes: tuning.Tuning, task: Task, step_cap: Array, programs: Array
) -> Outcomes:
    """All lanes run together at first. The slow ones then take turns on a narrower tile."""
    interpreter = Interpreter(rules, task, checks_menus=True, needs_final_state=not summarize)
    fields, count = get_lane_layout(rules).program_fields, len(programs)

    def start(tokens: Array) -> tuple[Any, Run]:
        words = split_vector(fields.pack_array(tokens + 1))
        return words, _start_run(interpreter, tokens, words)

    def run_tile(words: Any, runs: Run, refill_cost: int) -> Run:
        shape = sizes.evaluation_burst._replace(refill_cost=refill_cost)
        limits = jnp.broadcast_to(step_cap, runs.steps.shape)
        return run_burst(interpreter, shape, words, runs, limits, _NO_LIMIT)[0]

    def find_running(runs: Run) -> Array:
        return map_lanes(lambda run: interpreter.can_step(run, step_cap))(runs)

    def run_slow_lanes(runs: Run) -> Run:
        is_running = find_running(runs)
        ranks, _ = rank_lanes((~is_running).astype(jnp.int8), 1)
        lanes = jnp.full(count // _NARROWING, count, jnp.int32)
        lanes = lanes.at[jnp.where(is_running, ranks, count)].set(
            lax.iota(np.int32, count), mode="drop"
        )
        tile = jax.tree.map(lambda leaf: leaf.at[..., lanes].get(mode="clip"), (words, runs))
        idle = tile[1]._replace(status=jnp.where(lanes < count, tile[1].status, ILLEGAL))
        after = run_tile(tile[0], idle, 4 * sizes.evaluation_burst.refill_cost)
        return jax.tree.map(lambda a, b: a.at[..., lanes].set(b, mode="drop"), runs, after)

    words, runs = jax.vmap(start, out_axes=-1)(programs)
    if count * _NARROWING <= sizes.evaluation_tile:
        runs = run_tile(words, runs, _NEVER)
    else:
        runs = run_tile(words, runs, sizes.evaluation_burst.refill_cost)
        runs = lax.while_loop(lambda runs: find_running(runs).any(), run_slow_lanes, runs)
    return jax.vmap(partial(_finish_run, interpreter, summarize, step_cap), in_axes=-1)(runs)
