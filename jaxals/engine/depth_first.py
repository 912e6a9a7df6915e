"""The schedule for a CPU core: one program at a time, depth first, in one native function.

A search takes a block of children from the top rows of the stack (see `blocks`). A census or a
sampling, which has no budgets to account for, takes the children of one row. Either runs them in
turn, and pushes those that have children of their own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals import xla
from jaxals.bits import lookup, read_element, write_row
from jaxals.engine import trace_cache
from jaxals.engine.blocks import MASK_BITS, BlockShape, charge_block, open_block
from jaxals.engine.interpreter import INCOMPLETE, ONE, ZERO, Run, TokenArray
from jaxals.engine.kernel import (
    FROM_ROOT,
    MAX_PHASE_COUNT,
    RANK_WORDS,
    Cost,
    Counters,
    Ending,
    Kernel,
    KernelConfig,
)
from jaxals.engine.lanes import Lane, encode_row
from jaxals.engine.policies import Policy
from jaxals.machine import RUNNING, SOLVED, State, Task

_RAMP_SHIFT = 3  # A block takes one more parent for every 8 programs that the call has run.


class _Solutions(NamedTuple):
    rows: Array
    row_count: Array
    phases_dropped: Array
    longest: Array
    class_counts: Array


class _Loop(NamedTuple):
    stack: Array
    row_count: Array
    solutions: _Solutions
    counters: Counters
    marks: list[State]


def run_depth_first(
    config: KernelConfig,
    shape: BlockShape,
    stack: Array,
    arguments: Array,
    task: Task,
    policy: Policy,
) -> tuple[Array, Array, Array]:
    """Work until the stack is empty or full, the quota is spent or the solutions fill their buffer.

    Returns the stack, the solutions, and the words of a `Summary` and of `Counters`.
    """
    is_search = config.counts_phases
    max_solutions = 1 if config.class_count else 2**6 if is_search else 2**12

    def run(stack: Array, arguments: Array, task: Task, policy: Any) -> tuple[Array, Array, Array]:
        kernel, zero = Kernel(config, arguments, task, policy), jnp.int32(0)
        is_new = kernel.arguments.row_count == FROM_ROOT
        root = lax.select(is_new, kernel.encode_root(), lookup(stack, ZERO))
        rows = jnp.zeros((max_solutions + shape.size, stack.shape[1]), jnp.uint32)

        def can_continue(loop: _Loop) -> Array:
            has_room = loop.row_count + shape.size <= len(stack)
            has_room &= loop.solutions.row_count < max_solutions
            return (loop.row_count > 0) & (_get_quota(kernel, loop.counters) > 0) & has_room

        start = _Loop(
            write_row(ZERO, stack, root),
            abs(kernel.arguments.row_count),
            _Solutions(rows, zero, zero, zero, jnp.zeros(config.class_count, jnp.int32)),
            Counters.create(MAX_PHASE_COUNT * is_search, 0),
            kernel.interpreter.create_marks(),
        )
        visit = partial(_visit_row, kernel)
        if is_search:
            visit = partial(_visit_block, kernel, shape, policy.table.find_least_cost())
        stack, row_count, solutions, counters, _ = lax.while_loop(can_continue, visit, start)
        counters = counters._replace(longest=solutions.longest, class_counts=solutions.class_counts)
        summary = row_count, zero, solutions.row_count, solutions.phases_dropped
        words = encode_row(summary, _get_quota(kernel, counters), kernel.step_cap, counters)
        return stack, solutions.rows, words

    rules, native = config.rules, xla.compile_natively(run)
    # The digest covers neither host code nor a `screen_tokens` from outside jaxals.
    module = getattr(rules.screen_tokens, "__module__", "") if rules.screen_tokens else "jaxals."
    if rules.runtime_operation or not module.startswith("jaxals."):
        return native(stack, arguments, task, policy)
    identity = (
        rules.digest,
        rules.language.digest,
        config[1:],
        shape,
        type(policy),
        type(policy.table),
    )
    return trace_cache.call_cached(native, repr(identity), stack, arguments, task, policy)


def _get_quota(kernel: Kernel, counters: Counters) -> Array:
    return kernel.arguments.step_quota - counters.instructions.astype(jnp.int32)


def _visit_row(kernel: Kernel, loop: _Loop) -> _Loop:
    """Run the next children of the top row."""
    top = (loop.row_count - 1).astype(jnp.uint32)
    parent, first, end = kernel.decode_stack_row(lax.optimization_barrier(lookup(loop.stack, top)))
    program = TokenArray.unpack(kernel.config.rules.language, parent.program)
    own_token, row = kernel.interpreter.read_token(program, parent.state), kernel.get_row(parent)
    cut = lax.min(first + MASK_BITS, end)
    runs = loop.counters.runs + lax.select(own_token < 0, cut - first, ZERO).astype(np.uint32)
    loop = loop._replace(
        stack=_write_first_rank(top, loop.stack, cut),
        row_count=loop.row_count - (cut == end),
        counters=loop.counters._replace(runs=runs),
    )

    def run_child(rank: Array, carry: tuple[TokenArray, _Loop]) -> tuple[TokenArray, _Loop]:
        token, tag = kernel.get_child(parent, row, own_token, rank)
        limit = kernel.get_limit(tag, ZERO)
        program = carry[0].fill(kernel.config.rules.get_cell(parent.state), token)
        run, loop = _run_child(kernel, program, parent, token, limit, carry[1])
        return program, _finish_child(kernel, parent, own_token, token, tag, run, limit, loop)

    return lax.fori_loop(first, cut, run_child, (program, loop))[1]


def _visit_block(kernel: Kernel, shape: BlockShape, least_cost: Array, loop: _Loop) -> _Loop:
    """Run the next children of the top rows, and charge them to each phase."""
    parent_count, dropped = shape.parent_count, loop.solutions.phases_dropped
    start = lax.max(loop.row_count - parent_count, ZERO)
    rows = lax.dynamic_slice_in_dim(loop.stack, start.astype(np.uint32), parent_count)
    rows, stack = lax.optimization_barrier((rows, loop.stack))
    # A call's first blocks are narrow, so that a learned prior leads to its solution at once.
    width = (loop.counters.runs >> _RAMP_SHIFT).astype(np.int32)
    row_count = lax.max(start, loop.row_count - lax.max(width, ONE))
    indices = start + lax.iota(np.int32, parent_count)
    is_used = (row_count <= indices) & (indices < loop.row_count)
    block, counters = open_block(kernel, shape, rows, is_used, least_cost, dropped, loop.counters)

    def keep_parent(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        stack, row_count = carry
        rank = read_element(block.parents.first, index) + shape.child_count
        stack = write_row(row_count.astype(np.uint32), stack, lookup(rows, index))
        return _write_first_rank(row_count, stack, rank), row_count + 1

    def run_child(word_index: Array, bit_index: Array, carry: Any) -> Any:
        (costs, tokens, loop), index = carry, word_index * MASK_BITS + bit_index
        column = index & parent_count - 1
        token, tag, limit = (
            read_element(array, index) for array in (block.tokens, block.tags, block.limits)
        )
        parent = kernel.layout.decode_row(lookup(rows, column))
        program = TokenArray(tokens, column).fill(kernel.config.rules.get_cell(parent.state), token)
        run, loop = _run_child(kernel, program, parent, token, limit, loop)

        def finish_child(loop: _Loop) -> _Loop:
            parent = kernel.layout.decode_row(lookup(rows, column))
            own_token = read_element(block.parents.own_token, column)
            return _finish_child(kernel, parent, own_token, token, tag, run, limit, loop)

        if kernel.config.is_graded:
            loop = finish_child(loop)
        else:
            can_fork = kernel.may_afford(least_cost, tag, run.min_total_steps, dropped)
            goes_on = (run.status == RUNNING) & (can_fork | (run.token >= 0))
            matters = (goes_on | (run.status == SOLVED)) & (run.min_total_steps <= limit)
            matters |= ~kernel.has_short_budget(loop.counters)
            loop = lax.cond(matters, finish_child, lambda loop: loop, loop)
        cost = Cost.of(run.steps, run.min_total_steps, kernel.interpreter.get_status(run, limit))
        return Cost(*map(partial(write_row, index), costs, cost)), program.tokens, loop

    def run_children(offset: Array, carry: Any) -> Any:
        """The last ranks go first, so that the most probable child ends on top of the stack."""
        word_index = len(block.scalar_masks) - 1 - offset
        mask = read_element(block.scalar_masks, word_index)
        return _loop_over_bits(mask, partial(run_child, word_index), carry)

    stack, row_count = _loop_over_bits(block.remaining_mask, keep_parent, (stack, row_count))
    loop = loop._replace(stack=stack, row_count=row_count, counters=counters.with_phases([()] * 3))
    carry = Cost(*map(jnp.ravel, block.costs)), block.programs, loop
    word_count = np.uint32(len(block.scalar_masks))
    costs, _, loop = lax.fori_loop(np.uint32(0), word_count, run_children, carry)
    block = block._replace(costs=Cost(*(array.reshape(block.tags.shape) for array in costs)))
    sums = charge_block(kernel, block, dropped, counters[:3])
    return loop._replace(counters=loop.counters.with_phases(sums))


def _write_first_rank(index: Array, stack: Array, rank: Array) -> Array:
    corner = index.astype(np.uint32), np.uint32(stack.shape[1] - RANK_WORDS)
    return lax.dynamic_update_slice(stack, rank.astype(np.uint32).reshape(1, 1), corner)


def _loop_over_bits(mask: Array, body: Callable[[Array, Any], Any], start: Any) -> Any:
    """`carry = body(index, carry)` for each bit of `mask`, from the lowest up."""

    def advance(pair: tuple[Array, Any]) -> tuple[Array, Any]:
        mask, carry = pair
        return mask & mask - 1, body(lax.population_count(~mask & mask - 1) & MASK_BITS - 1, carry)

    return lax.while_loop(lambda pair: pair[0] != 0, advance, (mask, start))[1]


def _run_child(
    kernel: Kernel, program: TokenArray, parent: Lane, token: Array, limit: Array, loop: _Loop
) -> tuple[Run, _Loop]:
    """Run a child until it ends, reaches an open cell or spends the quota."""
    run, counters = kernel.start_run(parent, token), loop.counters
    interpreter, quota, starts = kernel.interpreter, _get_quota(kernel, counters), jnp.bool_(True)
    if not kernel.config.counts_phases:  # Unscreened, many runs end with their first instruction.
        run = interpreter.step(program, run, limit)
        starts = interpreter.can_step(run, limit)
    run, marks = interpreter.run_alone(program, run, limit, quota, loop.marks, starts)
    instructions = counters.instructions + run.instructions.astype(jnp.uint32)
    return run, loop._replace(counters=counters._replace(instructions=instructions), marks=marks)


def _finish_child(
    kernel: Kernel,
    parent: Lane,
    own_token: Array,
    token: Array,
    tag: Array,
    run: Run,
    limit: Array,
    loop: _Loop,
) -> _Loop:
    """Push a child that has children, or record it if it is a solution."""
    context, counters = kernel.get_child_context(parent, own_token < 0, token), loop.counters
    ending = kernel.finish_run(None, context, tag, run, limit)
    lane, status = ending.lane, ending.status
    can_fork = kernel.can_afford(lane, kernel.get_row(lane), ZERO, loop.solutions.phases_dropped)
    is_kept = (status == RUNNING) | (status == INCOMPLETE) & can_fork
    if kernel.config.counts_phases:
        is_cut = (kernel.count_children(lane, status) > 0) & ~is_kept
        unmet_steps = kernel.get_unmet_steps(parent, ending, is_cut)
        counters = counters._replace(min_unmet_steps=lax.min(counters.min_unmet_steps, unmet_steps))

    def fill_cell() -> Lane:
        return lane._replace(program=kernel.fill_cell(parent, token))

    def push_row(stack: Array) -> Array:
        row = encode_row(fill_cell(), ZERO, kernel.count_children(lane, status))
        return write_row(loop.row_count.astype(jnp.uint32), stack, row)

    def record_solution(solutions: _Solutions) -> _Solutions:
        return _record_solution(kernel, ending._replace(lane=fill_cell()), solutions)

    return _Loop(
        lax.cond(is_kept, push_row, lambda stack: stack, loop.stack),
        loop.row_count + is_kept,
        lax.cond(kernel.is_solution(ending), record_solution, lambda same: same, loop.solutions),
        counters,
        loop.marks,
    )


def _record_solution(kernel: Kernel, ending: Ending, solutions: _Solutions) -> _Solutions:
    if kernel.config.class_count:
        index, counts = kernel.get_class(ending.lane).astype(jnp.uint32), solutions.class_counts
        return solutions._replace(
            class_counts=write_row(index, counts, lookup(counts, index) + 1),
            longest=lax.max(solutions.longest, ending.lane.steps),
        )
    row = encode_row(kernel.describe_solution(ending))
    return solutions._replace(
        rows=write_row(solutions.row_count, solutions.rows, row),
        row_count=solutions.row_count + 1,
        phases_dropped=lax.max(solutions.phases_dropped, kernel.count_spare_phases(ending)),
    )
