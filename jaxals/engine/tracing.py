"""One program, one instruction at a time: for pictures, traces and code lengths."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals.engine import tuning
from jaxals.engine.evaluation import DEFAULT_MAX_STEPS
from jaxals.engine.executors import guard_device_calls, jit_on
from jaxals.engine.interpreter import OUT_OF_STEPS, Interpreter, Run, TokenArray, select_tree
from jaxals.engine.rules import Rules, join_state, trace_rules
from jaxals.errors import require_between
from jaxals.language import OPEN
from jaxals.machine import MAX_STEPS, Machine, State, Status, Task
from jaxals.priors.derivation import Derivation
from jaxals.priors.interface import AnyPrior, get_prior_for
from jaxals.priors.roles import TreeRoles
from jaxals.tasks import convert_task

_CHUNK_LENGTH = 256


class Step(NamedTuple):
    """One executed instruction, and the run as it left it.

    Attributes:
        cell: The cell that was read.
        menu: The menu that applied.
        token: The token in that cell.
        steps: The steps of the run so far.
        status: RUNNING, or how this instruction ended the run.
        state: The machine's state after the instruction.
    """

    cell: int
    menu: int
    token: int
    steps: int
    status: Status
    state: State


def trace(
    machine: Machine, task: Task, program: ArrayLike, max_steps: int = DEFAULT_MAX_STEPS
) -> Iterator[Step]:
    """Yield the instructions of one run.

    Args:
        machine: The rules.
        task: What the program is run on.
        program: One token or `OPEN` per cell.
        max_steps: The most steps that the run may take. A run that loops goes on to it.
    """
    for (cell, menu, _, token, steps, status, index), states in _trace_rows(
        machine, task, program, max_steps
    ):
        yield Step(
            cell, menu, token, steps, Status(status), jax.tree.map(itemgetter(index), states)
        )


def _trace_rows(
    machine: Machine, task: Task, program: ArrayLike, max_steps: int
) -> Iterator[tuple[list[int], State]]:
    """Each instruction's cell, menu, role, token, steps, status and index into the states."""
    require_between("max_steps", max_steps, 1, MAX_STEPS)
    task = convert_task(task)
    rules = trace_rules(machine, task)
    tokens, device = rules.language.validate_program(program), tuning.get_devices()[0]
    device = tuning.get_host_for(rules, device) or device
    task, executed_count = jax.device_put(task, device), 0
    # The first chunk replaces this placeholder, which gives both calls one signature.
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), rules.reset.result_type)
    run = Run._make([state, *[np.int32(0)] * 5])
    while True:
        with guard_device_calls():
            run_chunk = jit_on(device, _run_chunk, rules)
            run, log = jax.device_get(run_chunk(task, tokens, run, np.int32(max_steps)))
        count, executed_count = int(run.instructions) - executed_count, int(run.instructions)
        *columns, states = log
        for row in np.transpose([*columns, np.arange(_CHUNK_LENGTH)])[:count].tolist():
            yield row, states
        if count < _CHUNK_LENGTH:
            return


def trace_derivation(
    machine: Machine, task: Task, program: ArrayLike, max_steps: int = DEFAULT_MAX_STEPS
) -> Derivation:
    """The cells that a program's run reads, in order. Priors are fitted and adapted to these.

    Args:
        machine: The rules.
        task: What the program is run on.
        program: One token or `OPEN` per cell.
        max_steps: The most steps that the run may take.
    """
    filled_count, choices = (np.asarray(program) != OPEN).sum(), dict[int, tuple[int, ...]]()
    for (cell, menu, role, token, *_), _ in _trace_rows(machine, task, program, max_steps):
        choices.setdefault(cell, (cell, menu, role, token))
        if len(choices) == filled_count:
            break
    derivation = Derivation(*np.array([*choices.values()], np.int32).reshape(-1, 4).T)
    if tree := TreeRoles.create(machine):
        tokens = np.pad(derivation.tokens, (0, tree.cell_count - len(choices)))
        return derivation._replace(roles=np.asarray(tree.compute_roles(tokens))[: len(choices)])
    return derivation


def code_length(
    machine: Machine,
    task: Task,
    program: ArrayLike,
    prior: AnyPrior | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> float:
    """-log2 D(q): the bits that a prior charges for the cells that a program's run reads.

    Args:
        machine: The rules.
        task: What the program is run on.
        program: One token or `OPEN` per cell.
        prior: By default the uniform one.
        max_steps: The most steps that the run may take.
    """
    prior = get_prior_for(machine, prior)
    return prior.compute_code_length(trace_derivation(machine, task, program, max_steps))


def _run_chunk(
    rules: Rules, task: Task, tokens: Array, run: Run, max_steps: Array
) -> tuple[Run, tuple[Any, ...]]:
    interpreter, program = Interpreter(rules, task, checks_menus=True), TokenArray.create(tokens)
    step_cap = lax.min(rules.get_step_cap(task), max_steps)

    def advance(run: Run, _: None) -> tuple[Run, tuple[Any, ...]]:
        after = interpreter.step_if_running(program, run, step_cap)
        status = lax.select(after.min_total_steps > step_cap, OUT_OF_STEPS, after.status)
        location = (get(run.state) for get in (rules.get_cell, rules.get_menu, rules.get_role))
        state = join_state(rules.state_type, after.state)
        return after, (*location, run.token, after.steps, status, state)

    run = select_tree(run.instructions == 0, interpreter.start(program), run)
    return lax.scan(advance, run, length=_CHUNK_LENGTH)
