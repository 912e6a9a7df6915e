"""The schedule for a CPU core: one program at a time, depth first, in one native function.

Each of its nested loops leaves its rare work to the one around it. From the outside in, they go
over solutions, over the rows of the stack, and over the children of one parent (see `family`).
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals.bits import lookup
from jaxals.engine.blocks import choose_family_type
from jaxals.engine.family import (
    Descent,
    Traversal,
    Visit,
    add_sums_at,
    get_quota,
    write_row,
)
from jaxals.engine.interpreter import ZERO, TokenArray
from jaxals.engine.kernel import (
    FROM_ROOT,
    MAX_PHASE_COUNT,
    NO_STEPS,
    WIDE_PHASE_COUNT,
    Counters,
    Ending,
    Kernel,
    KernelConfig,
)
from jaxals.engine.lanes import encode_row
from jaxals.engine.native import compile_natively
from jaxals.engine.policies import Policy
from jaxals.machine import RUNNING, Task


class _Loop(NamedTuple):
    stack: Array
    row_count: Array
    solutions: Array
    solution_count: Array
    phases_dropped: Array
    counters: Counters


def run_depth_first(
    config: KernelConfig,
    is_optimized: bool,
    stack: Array,
    arguments: Array,
    task: Task,
    policy: Policy,
) -> tuple[Array, Array, Array]:
    """Work until the stack is empty, the quota is spent or the buffer of solutions is full.

    The stack needs room for `count_rows_per_visit` more rows per cell. The optimized form takes
    longer to compile, and accounts for only `WIDE_PHASE_COUNT` phases. Returns the stack, the
    solutions, and the words of a `Summary` and of `Counters`.
    """
    is_search = config.counts_phases
    has_many_solutions = is_optimized and not (config.class_count or is_search)
    solution_capacity = 2**12 if has_many_solutions else 2**6
    phase_count = 2 * WIDE_PHASE_COUNT if is_optimized else MAX_PHASE_COUNT

    def run(stack: Array, arguments: Array, task: Task, policy: Any) -> tuple[Array, Array, Array]:
        kernel, zero = Kernel(config, arguments, task, policy), jnp.int32(0)
        least_cost = policy.table.find_least_cost() if is_optimized and is_search else zero
        is_new = kernel.arguments.row_count == FROM_ROOT
        stack = write_row(
            ZERO, stack, lax.select(is_new, kernel.encode_root(), lookup(stack, ZERO))
        )
        solutions = jnp.zeros((solution_capacity, stack.shape[1]), jnp.uint32)
        counters = Counters.create(phase_count * is_search, config.class_count)

        def can_continue(loop: _Loop) -> Array:
            has_quota = get_quota(kernel, loop.counters) > 0
            return (loop.row_count > 0) & has_quota & (loop.solution_count < solution_capacity)

        def find_solution(loop: _Loop) -> _Loop:
            return _find_solution(
                Traversal(kernel, is_optimized, least_cost, loop.phases_dropped), loop
            )

        start = _Loop(stack, abs(kernel.arguments.row_count), solutions, zero, zero, counters)
        end = lax.while_loop(can_continue, find_solution, start)
        if is_optimized and is_search:
            end = lax.fori_loop(ZERO, end.row_count, partial(_trim_row, kernel), end)
        summary = end.row_count, zero, end.solution_count, end.phases_dropped
        words = encode_row(summary, get_quota(kernel, end.counters), kernel.step_cap, end.counters)
        return end.stack, end.solutions, words

    return compile_natively(run)(stack, arguments, task, policy)


def count_rows_per_visit(config: KernelConfig, is_optimized: bool) -> int:
    """More rows mean fewer visits to a parent. With one, the most probable child goes first."""
    stack_words = config.rules.language.cells * config.layout.word_count
    return max(1, min(16, 2**14 // stack_words)) if is_optimized else 1


def _find_solution(traversal: Traversal, loop: _Loop) -> _Loop:
    kernel, dropped = traversal.kernel, loop.phases_dropped

    def can_continue(descent: Descent) -> Array:
        has_quota = get_quota(kernel, descent.counters) > 0
        return (descent.row_count > 0) & has_quota & (descent.solution_status == RUNNING)

    top_phases = ((jnp.uint32(0),) * 3,) * (WIDE_PHASE_COUNT * traversal.has_groups)
    descent = Descent(loop.stack, loop.row_count, jnp.int32(RUNNING), loop.counters, top_phases)
    descent = lax.while_loop(can_continue, partial(_visit_row, traversal), descent)

    counters, has_solution = descent.counters, descent.solution_status != RUNNING
    for index, sums in enumerate(descent.top_phases):
        counters = counters.with_phases(add_sums_at(dropped + index, counters[:3], sums))
    row_count = descent.row_count - has_solution
    loop = loop._replace(stack=descent.stack, row_count=row_count, counters=counters)
    if kernel.config.class_count:
        return loop
    lane = kernel.layout.decode_row(lookup(descent.stack, row_count))
    ending = Ending(lane, descent.solution_status, kernel.get_limit(lane.tag, dropped))
    spare_phases = lax.select(has_solution, kernel.count_spare_phases(ending), ZERO)
    return loop._replace(
        solutions=write_row(
            loop.solution_count, loop.solutions, encode_row(kernel.describe_solution(ending))
        ),
        solution_count=loop.solution_count + has_solution,
        phases_dropped=lax.max(dropped, spare_phases),
    )


def _visit_row(traversal: Traversal, descent: Descent) -> Descent:
    """Run the top row's children, and push those that have children or are solutions."""
    kernel, top = traversal.kernel, (descent.row_count - 1).astype(jnp.uint32)
    row = lax.optimization_barrier(lookup(descent.stack, top))
    parent, first, end = kernel.decode_stack_row(row)
    words = lax.slice_in_dim(row, 0, kernel.layout.program_fields.words)
    program = TokenArray.unpack(kernel.config.rules.language, words)
    own_token = kernel.interpreter.read_token(program, parent.state)
    family_type = choose_family_type(traversal)
    family = family_type(traversal, parent, kernel.get_row(parent), end, own_token)
    max_rows = count_rows_per_visit(kernel.config, traversal.is_optimized)
    rank, program, _, descent = family.run_children(
        Visit(first, program, jnp.int32(max_rows), descent)
    )

    stays, counters = family.has_child(rank), descent.counters
    unmet_steps = lax.select(~stays & (rank < end), parent.min_total_steps, NO_STEPS)
    first_instructions = (rank - first).astype(jnp.uint32) * traversal.is_optimized
    counters = counters._replace(
        runs=counters.runs + family.count_new(rank - first),
        instructions=counters.instructions + first_instructions,
        min_unmet_steps=lax.min(counters.min_unmet_steps, unmet_steps),
        reached_length=counters.reached_length | (program.tokens[-2] >= 0),
    )
    stack = _write_word(top, -2, descent.stack, lax.select(stays, rank, end))
    # The last child takes the row of a parent that is finished. A solution stays on top.
    stays |= descent.solution_status != RUNNING
    last = (descent.row_count - 1).astype(jnp.uint32)
    last_row = lax.optimization_barrier(lookup(stack, last))
    stack = write_row(lax.select(stays, last, top), stack, last_row)
    return descent._replace(stack=stack, row_count=descent.row_count - ~stays, counters=counters)


def _trim_row(kernel: Kernel, index: Array, loop: _Loop) -> _Loop:
    """Drop the children that a row cannot afford, so that the host can divide the rest evenly."""
    lane, first, end = kernel.decode_stack_row(lax.optimization_barrier(lookup(loop.stack, index)))
    affordable = lax.max(first, kernel.count_affordable(lane, end, loop.phases_dropped))
    is_trimmed = (affordable < end) & (kernel.interpreter.read_token(lane.program, lane.state) < 0)
    unmet_steps = lax.select(is_trimmed, lane.min_total_steps, NO_STEPS)
    least = lax.min(loop.counters.min_unmet_steps, unmet_steps)
    stack = _write_word(index, -1, loop.stack, lax.select(is_trimmed, affordable, end))
    return loop._replace(stack=stack, counters=loop.counters._replace(min_unmet_steps=least))


def _write_word(index: Array, column: int, stack: Array, value: Array) -> Array:
    corner = index.astype(jnp.uint32), np.uint32(column % stack.shape[1])
    return lax.dynamic_update_slice(stack, value.astype(jnp.uint32).reshape(1, 1), corner)
