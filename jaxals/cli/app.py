"""Assembles the typer application from the verbs and the machines."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from typer import Argument, Option
from typer.core import TyperGroup
from typer.main import get_command

import jaxals
from jaxals.cli.commands import census, demo, improve, learn, mine, run, sample, solve
from jaxals.cli.files import check_output_paths
from jaxals.cli.jax_setup import configure_compilation_cache, initialize_hosts
from jaxals.cli.machines import list_machine_names, load_machine_command
from jaxals.cli.problem import MachineCommand
from jaxals.cli.user_machine import create_user_command

# A command takes an `invocation` and its typer options, and returns whether it succeeded.
Command = Callable[..., bool]

_VERBS: dict[str, Command] = {
    "solve": solve.solve_task,
    "run": run.run_program,
    "learn": learn.learn_prior,
    "improve": improve.improve_reward,
    "sample": sample.sample_programs,
    "census": census.count_solutions,
}
_EPILOG = "In place of a built-in machine, name your own as module:factory."
_HOSTS_PANEL = "Several hosts"


def build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_apply_global_options)
    app.command("demo")(_create_callback(demo.run_demo, reads_files=False))
    for name, verb in _VERBS.items():
        group = typer.Typer(
            cls=_LazyMachineGroup, help=verb.__doc__, epilog=_EPILOG, no_args_is_help=True
        )
        app.add_typer(group, name=name)
    group = typer.Typer(
        help="Solve many tasks, and learn from each solution.", no_args_is_help=True
    )
    group.command("sequence")(_create_callback(mine.mine_sequences, reads_files=True))
    app.add_typer(group, name="mine")
    return app


def _print_version(requested: bool) -> None:
    if requested:
        typer.echo(f"jaxals {jaxals.__version__}, jax {jax.__version__}")
        raise typer.Exit


def _apply_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(help="HOST:PORT of process 0.", rich_help_panel=_HOSTS_PANEL)
    ] = None,
    processes: Annotated[
        int, Option(help="The number of processes.", rich_help_panel=_HOSTS_PANEL)
    ] = 1,
    process_id: Annotated[
        int, Option(help="The index of this process, from 0.", rich_help_panel=_HOSTS_PANEL)
    ] = 0,
) -> None:
    """Levin search and adaptive Levin search on accelerators."""
    if (coordinator, processes, process_id) != (None, 1, 0):
        initialize_hosts(coordinator, processes, process_id)
    configure_compilation_cache()


class _LazyMachineGroup(TyperGroup):
    """The subcommands of a verb, one per machine. Building all of them would slow start-up."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list_machine_names()

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if ":" in cmd_name:
            machine = create_user_command(cmd_name)
        elif cmd_name in list_machine_names():
            machine = load_machine_command(cmd_name)
        else:
            return None
        if self.name == "census" and machine.census:
            command = machine.census
        else:
            command = _bind_machine(_VERBS[str(self.name)], machine, self.name == "learn")
        app = typer.Typer(add_completion=False)
        app.command(cmd_name)(_create_callback(command, reads_files=machine.metavar == "FILE"))
        return get_command(app)


def _bind_machine(verb: Command, machine: MachineCommand, variadic: bool) -> Command:
    """Combine the options of a verb and a machine. An option of both is passed to both."""
    variadic |= machine.takes_any_count
    source_type = list[str] if variadic else str
    annotation: Any = Annotated[source_type, Argument(metavar=machine.metavar + "..." * variadic)]
    source = inspect.Parameter("source", inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
    if machine.takes_any_count:
        source = source.replace(default=())
    machine_options = _get_parameters(machine.load_problem, skip="sources")
    verb_options = _get_parameters(verb, skip="problem")

    def run_verb(source: Any, **values: Any) -> bool:
        sources = list(source or ()) if variadic else [source]
        problem = machine.load_problem(sources, **{name: values[name] for name in machine_options})
        for case in problem.cases:
            case.max_steps = values["max_steps"]
        return verb(problem, **{name: values[name] for name in verb_options})

    parameters = {"source": source} | verb_options | machine_options
    _set_interface(run_verb, parameters, machine.load_problem.__doc__)
    return run_verb


def _create_callback(command: Command, reads_files: bool) -> Callable[..., None]:
    """Expand the `invocation` parameter into options, check the paths and set the exit code."""
    invocation_type = _get_parameters(command)["invocation"].annotation
    invocation_options = _get_parameters(invocation_type)
    command_options = _get_parameters(command, skip="invocation")

    def run_command(**values: Any) -> None:
        sources = values["source"] if reads_files else []
        task_files = [sources] if isinstance(sources, str) else sources
        check_output_paths(values, list(map(Path, task_files)))
        invocation = invocation_type(**{name: values.pop(name) for name in invocation_options})
        succeeded = command(invocation=invocation, **values)
        raise typer.Exit(invocation.get_exit_code(succeeded))

    _set_interface(run_command, command_options | invocation_options, command.__doc__)
    return run_command


def _get_parameters(function: Callable[..., Any], skip: str = "") -> dict[str, inspect.Parameter]:
    return {
        name: parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != skip
    }


def _set_interface(
    function: Any, parameters: dict[str, inspect.Parameter], help_text: str | None
) -> None:
    """Typer reads a command's options from its signature, and its help from its docstring."""
    function.__signature__ = inspect.Signature(list(parameters.values()))
    function.__annotations__ = {name: value.annotation for name, value in parameters.items()}
    function.__doc__ = help_text
