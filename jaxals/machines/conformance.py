"""Checks a machine against the protocol, and says what to change."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxals.engine.random_runs import RunLog, log_random_runs
from jaxals.engine.rules import (
    convert_to_int32,
    create_initial_state,
    get_step_cap,
    run_checked_step,
    trace_rules,
)
from jaxals.errors import InputError, MachineError, require_between
from jaxals.language import OPEN, Language
from jaxals.machine import FAILED, RUNNING, SOLVED, Machine, Task
from jaxals.tasks import convert_task

_MAX_LOGGED_INSTRUCTIONS = 2**24
_MAX_CHECKED_TEXTS = 200


class Coverage(NamedTuple):
    """What a check saw. Only runs that solve the task put `steps_needed` to the test.

    Attributes:
        runs: The runs that were made.
        instructions: The instructions that they executed.
        solved: How many of them solved the task.
    """

    runs: int
    instructions: int
    solved: int


def check_machine(
    machine: Machine,
    task: Task,
    *,
    programs: Sequence[str] = (),
    runs: int = 1024,
    length: int = 2048,
    seed: int = 0,
) -> Coverage:
    """Raise a `MachineError` that explains the first fault found, or say what was covered.

    Every method is traced, and then random programs are run.

    Args:
        machine: The machine to check.
        task: A task for it.
        programs: The texts of known solutions to run too: random ones rarely solve a hard task.
        runs: The number of random programs.
        length: The most instructions that are followed in each run.
        seed: Chooses the random programs.
    """
    require_between("runs", runs, 1, _MAX_LOGGED_INSTRUCTIONS)
    require_between("length", length, 1, _MAX_LOGGED_INSTRUCTIONS // runs)
    task = convert_task(task)
    check_methods(machine, task)
    with _wrap_method_errors("max_steps"):
        cap = int(get_step_cap(machine, task))
    if cap < 1:
        raise MachineError(f"max_steps is {cap}: it must be at least 1")

    given = [machine.parse(text) for text in programs]
    for program in given:
        _check_program(machine, program)
    blank = np.full((runs, machine.language.cells), OPEN)
    starts = np.vstack([*given, blank]).astype(np.int32)
    filled, log = log_random_runs(trace_rules(machine, task), task, starts, length, seed)
    solved = _check_log(machine, filled, log, cap)
    # A run that stops amid free bookkeeping steps may hold half an instruction, which has no text.
    last = np.arange(len(starts)), log.is_executed.sum(axis=1) - 1
    is_complete = (log.cost[last] > 0) | (log.status[last] != RUNNING)
    for program in filled[is_complete][: len(given) + _MAX_CHECKED_TEXTS]:
        _check_text(machine, program)
    return Coverage(len(starts), int(log.is_executed.sum()), solved)


def check_methods(machine: Machine, task: Task) -> None:
    """The part of `check_machine` that only traces, and so compiles nothing."""
    _check_object(machine)
    jax.eval_shape(partial(_trace_methods, machine), convert_task(task))


@contextmanager
def _wrap_method_errors(method: str) -> Iterator[None]:
    try:
        yield
    except MachineError:
        raise
    except jax.errors.TracerBoolConversionError as error:
        raise MachineError(
            f"{method} branches in Python on a traced value: replace if, and, or, not, min and "
            "max with jnp.where, &, |, ~, jnp.minimum and jnp.maximum"
        ) from error
    except jax.errors.JAXTypeError as error:
        raise MachineError(
            f"{method} hands a traced value to Python or NumPy: use jnp functions, and index "
            "jnp.asarray(table) instead of a list or a NumPy array"
        ) from error
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        raise MachineError(f"{method} raised {type(error).__name__}: {first_line}") from error


def _check_object(machine: Machine) -> None:
    if not isinstance(machine, Machine):
        raise MachineError(f"{machine!r} is not an instance of a subclass of jaxals.Machine")
    with _wrap_method_errors("language"):
        language = machine.language
    if not isinstance(language, Language):
        raise MachineError(
            f"language is a {type(language).__name__}: make it a class attribute or a "
            "cached_property that holds a Language"
        )


def _trace_methods(machine: Machine, task: Task) -> None:
    with _wrap_method_errors("reset"):
        state = create_initial_state(machine, task)
    if not jax.tree.leaves(state):
        raise MachineError(
            "reset returns no arrays: the state must at least say which cell is next"
        )
    with _wrap_method_errors("cell"):
        convert_to_int32(machine.cell(state), "cell")
    with _wrap_method_errors("menu"):
        convert_to_int32(machine.menu(state), "menu")
    with _wrap_method_errors("role"):
        if len(machine.list_roles()) > 1:
            convert_to_int32(machine.role(state), "role")
    with _wrap_method_errors("step"):
        run_checked_step(machine, state, jnp.int32(0), task)
    with _wrap_method_errors("steps_needed"):
        convert_to_int32(machine.steps_needed(state, task), "steps_needed")
    with _wrap_method_errors("max_steps"):
        get_step_cap(machine, task)
    with _wrap_method_errors("reward"):
        reward = machine.reward(state, task)
        if reward is not None and jnp.asarray(reward).shape:
            raise MachineError(f"reward must be one number, not {list(jnp.asarray(reward).shape)}")


def _check_log(machine: Machine, programs: NDArray[np.int32], log: RunLog, cap: int) -> int:
    """Returns how many runs solved the task."""
    language, role_count = machine.language, len(machine.list_roles())
    if not 0 <= log.cell[0, 0] < language.cells:
        raise MachineError(
            f"the first cell is {log.cell[0, 0]}, but cells run from 0 to {language.cells - 1}"
        )
    costs = np.where(log.is_executed, log.cost, 0).astype(np.int64)
    spent = costs.cumsum(axis=1)
    in_time = spent - costs < cap
    executed = log.is_executed & in_time
    solves = executed & (log.status == SOLVED) & (spent <= cap)
    solved = solves.any(axis=1)
    left = spent[:, -1:] - spent + costs
    reads_menu = log.is_alive & in_time & (log.cell >= 0) & (log.cell < language.cells)
    faults = {
        f"menu returns {{menu}}, but menus run from 0 to {len(language.menus) - 1}": reads_menu
        & ((log.menu < 0) | (log.menu >= len(language.menus))),
        f"role returns {{role}}, but list_roles names {role_count}": reads_menu
        & ((log.role < 0) | (log.role >= role_count)),
        "step returns the status {status}, not RUNNING, SOLVED or FAILED": executed
        & ~np.isin(log.status, [RUNNING, SOLVED, FAILED]),
        "step returns the cost {cost}, but a cost is never negative": executed & (log.cost < 0),
        "step solves the task at cost 0, but that step must cost at least 1": solves
        & (log.cost == 0),
        "reward returns {reward}, which is not finite": executed & ~np.isfinite(log.reward),
        "steps_needed returns {needed}, but the task is solved {left} steps later: it must never "
        "be too high": executed & solved[:, None] & (log.needed > left),
    }
    for message, found in faults.items():
        if found.any():
            index, run = np.argwhere(found.T)[0]
            values = {name: column[run, index] for name, column in log._asdict().items()}
            where = f"{language.names[values['token']]!r} in cell {values['cell']}"
            raise MachineError(
                f"{message.format(left=left[run, index], **values)} (at {where}, instruction "
                f"{index + 1} of a run of {language.format(programs[run])!r})"
            )
    return int(solved.sum())


def _check_program(machine: Machine, program: Any) -> None:
    cells = machine.language.cells
    try:
        machine.language.validate_program(program)
        if len(program) != cells:
            raise InputError(f"it has {len(program)} cells")
    except InputError as error:
        raise MachineError(
            f"parse must return {cells} integers, each a token or OPEN, not {program!r}: {error}"
        ) from error


def _check_text(machine: Machine, program: NDArray[np.int32]) -> None:
    with _wrap_method_errors("format"):
        text = machine.format(program)
    if not isinstance(text, str):
        raise MachineError(f"format must return a string, not a {type(text).__name__}")
    with _wrap_method_errors(f"parse, given {text!r} from format,"):
        parsed = machine.parse(text)
    _check_program(machine, parsed)
    # The text may say what stands in cells that the run never read.
    if ((parsed != program) & (program != OPEN)).any():
        raise MachineError(
            f"parse does not invert format: {program.tolist()} is written {text!r}, "
            f"which reads as {np.asarray(parsed).tolist()}"
        )
