"""The command line: `jaxals VERB MACHINE ...`."""

import gc
import sys

import typer

from jaxals import InputError, MachineError
from jaxals.cli.app import build_app
from jaxals.cli.invocation import EXIT_ERROR
from jaxals.cli.report import print_diagnostic


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit. `arguments` defaults to those of the process."""
    if arguments is None:
        # The imported modules live until exit, so no garbage collection needs to traverse them.
        gc.freeze()
    try:
        exit_code = build_app()(args=arguments, prog_name="jaxals", standalone_mode=False)
    except (InputError, MachineError) as error:
        print_diagnostic(f"error: {error}")
        exit_code = EXIT_ERROR
    except typer.TyperException as error:
        # Typer's usage errors quote the arguments, which may contain control characters.
        if message := error.format_message():
            print_diagnostic(f"error: {message} (see --help)")
        exit_code = EXIT_ERROR
    sys.exit(exit_code)
