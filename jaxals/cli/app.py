"""Assembles the typer application from the verbs and the machines."""

__lazy_modules__ = ["jaxals.cli.user_machine"]

import inspect
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from typer import Argument, Option
from typer.core import TyperGroup
from typer.main import get_command

import jaxals
from jaxals import InputError, MachineError
from jaxals.cli.files import check_output_paths
from jaxals.cli.invocation import EXIT_ERROR
from jaxals.cli.jax_setup import configure_compilation_cache, initialize_hosts
from jaxals.cli.machines import list_machine_names, load_machine_command
from jaxals.cli.problem import MachineCommand
from jaxals.cli.report import print_diagnostic, reserve_standard_output
from jaxals.cli.user_machine import create_user_command
from jaxals.runtime.driver import lock_output

# A command takes an `invocation` and its typer options, and returns whether it succeeded.
Command = Callable[..., bool]

# The function of each verb, in the module of that name in `jaxals.cli.commands`.
_VERBS = {
    "demo": "run_demo",
    "solve": "solve_task",
    "run": "run_program",
    "learn": "learn_prior",
    "improve": "improve_reward",
    "sample": "sample_programs",
    "census": "count_solutions",
    "mine": "mine_sequences",
}
_EPILOG = "In place of a built-in machine, name your own as module:factory."
_HOSTS_PANEL = "Several hosts"


def run_app(arguments: list[str] | None) -> int:
    """Run a command, and return its exit code."""
    app = typer.Typer(
        cls=_LazyVerbGroup,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    app.callback()(_apply_global_options)
    try:
        return app(args=arguments, prog_name="jaxals", standalone_mode=False)
    except (InputError, MachineError) as error:
        print_diagnostic(f"error: {error}")
    except typer.TyperException as error:
        # Typer's usage errors quote the arguments, which may contain control characters.
        if message := error.format_message():
            print_diagnostic(f"error: {message} (see --help)")
    return EXIT_ERROR


def _load_verb(name: str) -> Command:
    return getattr(import_module(f"jaxals.cli.commands.{name}"), _VERBS[name])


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


class _LazyVerbGroup(TyperGroup):
    """The verbs. Only the one that runs is imported."""

    def __init__(self, **settings: Any) -> None:
        # Typer lists the keys in the help, and suggests them after a typing error.
        settings["commands"] = dict.fromkeys(_VERBS)
        super().__init__(**settings)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _VERBS:
            return None
        verb = _load_verb(cmd_name)
        if cmd_name == "demo":
            return _create_command(cmd_name, verb, reads_files=False)
        if cmd_name == "mine":
            commands = {"sequence": _create_command("sequence", verb, reads_files=True)}
            help_text = "Solve many tasks, and learn from each solution."
            return TyperGroup(
                name=cmd_name, commands=commands, help=help_text, no_args_is_help=True
            )
        return _LazyMachineGroup(
            name=cmd_name, help=verb.__doc__, epilog=_EPILOG, no_args_is_help=True
        )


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
            command = _bind_machine(_load_verb(str(self.name)), machine, self.name == "learn")
        return _create_command(cmd_name, command, machine.metavar == "FILE", ":" in cmd_name)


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


def _create_command(
    name: str, command: Command, reads_files: bool, runs_user_code: bool = False
) -> Any:
    """Expand the `invocation` parameter into options, check the paths and set the exit code."""
    invocation_type = _get_parameters(command)["invocation"].annotation
    invocation_options = _get_parameters(invocation_type)
    command_options = _get_parameters(command, skip="invocation")

    def run_command(**values: Any) -> None:
        sources = values["source"] if reads_files else []
        task_files = [sources] if isinstance(sources, str) else sources
        check_output_paths(values, list(map(Path, task_files)))
        invocation = invocation_type(**{name: values.pop(name) for name in invocation_options})
        if runs_user_code and invocation.as_json:
            reserve_standard_output()
        # A prior may be read at the start and rewritten at the end.
        with lock_output(values.get("save_prior")):
            succeeded = command(invocation=invocation, **values)
        raise typer.Exit(invocation.get_exit_code(succeeded))

    _set_interface(run_command, command_options | invocation_options, command.__doc__)
    app = typer.Typer(add_completion=False)
    app.command(name)(run_command)
    return get_command(app)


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
