"""The user's own machine on the command line: `jaxals VERB module:factory [ARGUMENT...]`."""

import re
import sys
import sysconfig
import traceback
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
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
    module_name, _, factory = name.rpartition(":")
    is_path = module_name.endswith(".py")
    path = Path(module_name if is_path else f"{module_name}.py")
    if is_path and not path.is_file():
        raise InputError(f"{name}: there is no file {path}")
    directory = path.resolve().parent
    try:
        if is_path or (path.is_file() and not Path(module_name, "__init__.py").exists()):
            module = _import_file(path.resolve())
        else:
            _add_import_directory(directory)
            module = import_module(module_name)
        result = attrgetter(factory)(module)(*arguments)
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


def _import_file(path: Path) -> ModuleType:
    """Execute this very file. It keeps its module name unless another module has that name."""
    name = path.stem
    is_importable = name.isidentifier() and name not in sys.modules
    other = find_spec(name) if is_importable else None
    if is_importable and (other is None or Path(other.origin or "").resolve() == path):
        _add_import_directory(path.parent)
    else:
        name = "user_machine_" + re.sub(r"\W", "_", name)
        sys.path.append(str(path.parent))
    spec = spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _add_import_directory(directory: Path) -> None:
    """It follows the standard library, parts of which jaxals has yet to import."""
    library = sysconfig.get_path("stdlib")
    is_standard = [entry.startswith(library) and "-packages" not in entry for entry in sys.path]
    index = max((index for index, flag in enumerate(is_standard, 1) if flag), default=0)
    sys.path.insert(index, str(directory))
