"""The user's own machine on the command line: `jaxals VERB module:factory [ARGUMENT...]`."""

import sys
import traceback
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from typer import Option

from jaxals import InputError, Machine
from jaxals.cli.problem import Case, MachineCommand, Problem
from jaxals.errors import require_between
from jaxals.machines.conformance import check_methods


def create_user_command(name: str) -> MachineCommand:
    def load_problem(
        sources: list[str],
        task: Annotated[int | None, Option(help="Which of the factory's tasks, from 1.")] = None,
    ) -> Problem:
        """The factory gets the arguments as strings, and returns a machine and its tasks."""
        machine, *tasks = _call_factory(name, sources)
        if task is not None:
            require_between("--task", task, 1, len(tasks))
        numbers = range(1, len(tasks) + 1) if task is None else [task]
        cases = [Case(f"task {number}", machine, tasks[number - 1]) for number in numbers]
        check_methods(machine, cases[0].task)
        return Problem(machine, cases, task_option="--task")

    return MachineCommand("ARGUMENT", load_problem, takes_any_count=True)


def _call_factory(name: str, arguments: list[str]) -> tuple[Any, ...]:
    module, _, factory = name.rpartition(":")
    directory = Path.cwd()
    if module.endswith(".py"):
        directory, module = Path(module).resolve().parent, Path(module).stem
    sys.path.insert(0, str(directory))
    try:
        result = resolve_name(f"{module}:{factory}")(*arguments)
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [each for each in frames if Path(each.filename).is_relative_to(directory)]
        location = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise InputError(f"{name}: {type(error).__name__}: {error}{location}") from error
    if not (isinstance(result, tuple) and len(result) > 1 and isinstance(result[0], Machine)):
        raise InputError(f"{name} must return a tuple of a jaxals.Machine and one or more tasks")
    return result
